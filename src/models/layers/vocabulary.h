#pragma once

#include "checkpoint/config.h"
#include "graph/builder.h"

// The token embedding and the output head. The tie flag can be stale, so a stored matrix always serves its own use.
namespace pintpot {

/// A decoder's embedding and head.
struct Vocabulary {
  size_t size;
  Scope table;
  Scope head;
  bool tied;

  Value embed(size_t width) const;
  Value logits(Value x) const;
};

/// The module whose weight serves each use in an encoder-decoder. Files hold any subset of these three and `shared`.
struct SharedTables {
  SharedTables(const Config& config, const Scope& root, const Scope& model);

  Scope encoder;
  Scope decoder;
  Scope head;
};

}  // namespace pintpot
