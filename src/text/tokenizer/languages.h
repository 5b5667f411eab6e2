#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer.h"

namespace pintpot::tokenizing {

/// NLLB-200's tags, in the order of their ids.
std::vector<std::string> nllb_languages();
/// M2M100's codes, in the order of their ids; `family` is "m2m100" or "wmt21".
std::vector<std::string> m2m100_languages(std::string_view family);

/// The special tokens that go around an encoded text.
struct Frame {
  std::vector<TokenId> before, after;
};

/// A translation model's language tags, and which of them marks the text being encoded.
class Languages {
 public:
  void add(std::string tag, TokenId token);

  std::span<const std::string> tags() const { return tags_; }
  /// Throws InputError, naming the nearest tags, if there is no such tag.
  TokenId id(std::string_view tag) const;

  void choose_source(std::string_view tag) { source_ = id(tag); }
  /// Does nothing if there is no such tag.
  void choose_default_source(std::string_view tag);

  /// Adds the source's tag, if there are tags.
  Frame tagged(Frame frame) const;

  uint64_t memory_bytes() const;

  bool tag_comes_last = false;

 private:
  std::string nearest(std::string_view wanted) const;

  std::vector<std::string> tags_;
  std::vector<TokenId> ids_;
  std::optional<TokenId> source_;
};

}  // namespace pintpot::tokenizing
