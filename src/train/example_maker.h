#pragma once

#include <string>
#include <vector>

#include "pintpot/training.h"
#include "runtime/trainer.h"
#include "setup/row_encoder.h"
#include "train/settings.h"
#include "train/taught_tokens.h"

namespace pintpot {

/// Turns a data set's rows into examples within the length limits, and counts the rows that are cut or dropped.
class ExampleMaker {
 public:
  ExampleMaker(RowEncoder& encoder, TaughtTokens& taught, const ModelFacts& facts, const TrainingOptions& options,
               const TrainingSettings& settings, size_t context);

  /// Returns one example, two for a pair, or none for a row that is dropped. Throws InputError, naming the row.
  std::vector<Example> make(const Row& row);

  /// The largest counts that a row can have if each of its sides has up to this many tokens.
  RowCounts most_counts(size_t tokens) const;

  /// Reports the rows that were cut or dropped since the last call. Throws InputError if none is left.
  void report(const Message& option, Progress& progress);

  RowPreview preview(const Example& example, std::string origin, const Tokenizer* tokenizer) const;

 private:
  struct Tally {
    size_t rows = 0;
    std::string first_origin;

    void add(const Row& row) {
      if (rows++ == 0) first_origin = row.origin;
    }
  };

  void check_kind(const Row& row) const;
  EncodedRow encode(const Row& side);
  /// Truncates an example, and returns whether a source or target token was lost.
  bool cut(EncodedRow& encoded, const Row& side) const;

  RowEncoder& encoder_;
  TaughtTokens& taught_;
  const ModelFacts& facts_;
  const TrainingOptions& options_;
  const TrainingSettings& settings_;
  size_t max_length_;
  size_t max_target_length_;
  size_t kept_ = 0;
  Tally cut_;
  Tally dropped_;
};

}  // namespace pintpot
