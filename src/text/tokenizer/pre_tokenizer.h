#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/pattern.h"
#include "util/function_ref.h"

namespace pintpot::tokenizing {

/// Cuts text into words, which no token crosses, and spells them as the vocabulary does.
class PreTokenizer {
 public:
  /// What becomes of the text that a pattern matches.
  enum class Matches { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };
  /// Which pieces get a leading space if they lack one. With kStart the first gets one in any case.
  enum class Prepend { kAlways, kFirst, kNever, kStart };

  void add_split(Pattern pattern, Matches matches, bool invert = false);
  void add_whitespace_split();
  /// BertPreTokenizer: drops white space, and makes each punctuation mark a word.
  void add_bert_split() { steps_.emplace_back(BertSplit{}); }
  void add_byte_level(bool add_prefix_space, bool use_regex);
  void add_metaspace(std::string_view mark, Prepend prepend, bool split);

  void for_each_word(Piece piece, FunctionRef<void(std::string_view)> found) const { run(0, piece, found); }

  uint64_t memory_bytes() const;

 private:
  using Emit = FunctionRef<void(Piece)>;

  struct Split {
    Pattern pattern;
    Matches matches;
    bool invert;
    void operator()(Piece piece, Emit emit) const;
  };
  struct BertSplit {
    void operator()(Piece piece, Emit emit) const;
  };
  struct MarkSpaces {
    std::string mark;
    Prepend prepend;
    void operator()(Piece piece, Emit emit) const;
  };
  struct SpellBytes {
    void operator()(Piece piece, Emit emit) const;
  };

  void note_respelling();
  void run(size_t step, Piece piece, FunctionRef<void(std::string_view)> found) const;

  std::vector<std::variant<Split, BertSplit, MarkSpaces, SpellBytes>> steps_;
  bool respells_ = false;
};

}  // namespace pintpot::tokenizing
