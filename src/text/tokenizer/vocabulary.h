#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer.h"
#include "text/tokenizer/hash_index.h"

namespace pintpot::tokenizing {

constexpr TokenId kNoToken = -1;
constexpr int64_t kMaxTokens = 1 << 22;
constexpr size_t kMaxTokenBytes = 4096;

/// Throws InputError beyond kMaxTokenBytes.
void check_token_size(std::string_view token);

/// Distinct strings, stored end to end and numbered in the order they came.
class StringTable {
 public:
  /// The number of `text`, which is added if new.
  uint32_t intern(std::string_view text);
  std::optional<uint32_t> find(std::string_view text) const;

  std::string_view operator[](uint32_t entry) const {
    return {text_.data() + starts_[entry], starts_[entry + 1] - starts_[entry]};
  }
  size_t size() const { return starts_.size() - 1; }

  void shrink_to_fit();
  uint64_t memory_bytes() const { return heap_bytes(text_, starts_) + index_.memory_bytes(); }

 private:
  size_t locate(std::string_view text) const;

  std::string text_;
  std::vector<uint32_t> starts_{0};
  HashIndex index_;
};

/// A model's tokens and their ids.
class Vocabulary {
 public:
  /// Throws InputError beyond the limits above. Of two ids for one token, find() gives the later.
  void add(std::string_view token, int64_t id);

  /// A handle on a token that may get its id later, as when a file lists the merges first.
  uint32_t mention(std::string_view token);
  std::string_view mentioned(uint32_t handle) const { return tokens_[handle]; }
  TokenId id_of_mentioned(uint32_t handle) const { return ids_[handle]; }

  /// kNoToken if absent.
  TokenId find(std::string_view token) const;
  std::optional<std::string_view> token(TokenId id) const;

  /// Less than end() if some ids are unused.
  size_t count() const { return count_; }
  TokenId end() const { return handles_.size(); }

  void shrink_to_fit();
  uint64_t memory_bytes() const { return tokens_.memory_bytes() + heap_bytes(ids_, handles_); }

 private:
  StringTable tokens_;
  std::vector<TokenId> ids_;       // by handle
  std::vector<uint32_t> handles_;  // by id
  size_t count_ = 0;
};

}  // namespace pintpot::tokenizing
