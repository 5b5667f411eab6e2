#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "util/function_ref.h"

namespace pintpot::tokenizing {

/// Turns tokens into text, a token at a time. It holds the state of one text, so each text takes its own copy.
class Decoder {
 public:
  // The steps, in the order of their calls. They throw InputError for a use that is not implemented.
  void add_byte_level();
  void add_byte_fallback();
  void add_metaspace(std::string_view mark, bool drops_first);
  void add_replace(std::string_view pattern, std::string_view content);
  void add_strip(std::string_view character, size_t count);
  void add_join_with_spaces();
  void add_word_piece(std::string_view subword_prefix, bool cleans_up);
  /// Removes the space before punctuation and contractions (clean_up_tokenization_spaces).
  void add_clean_up();
  /// Later steps see one text in place of tokens.
  void add_fuse() { fused_ = true; }

  /// Appends to `text` what no later token can change.
  void push(std::string_view token, std::string& text);
  /// Appends the rest.
  void finish(std::string& text);
  /// Drops the buffered text, except the start of an unfinished character.
  void forget();

 private:
  using Emit = FunctionRef<void(std::string_view)>;

  struct Stateless {
    void finish(Emit) {}
    void forget(Emit) {}
  };
  struct ByteLevel {
    std::string unfinished;
    void push(std::string_view token, Emit emit);
    void finish(Emit emit);
    void forget(Emit) {}
  };
  /// Holds a run of byte tokens to its end, because one bad byte turns every byte of it into U+FFFD.
  struct ByteFallback {
    std::string run;
    void push(std::string_view token, Emit emit);
    void finish(Emit emit);
    void forget(Emit emit);
  };
  struct Replace {
    std::string pattern, content;
    bool across_tokens = false;
    bool erases_next = false;
    std::string held;
    void push(std::string_view token, Emit emit);
    void finish(Emit emit);
    void forget(Emit emit) { finish(emit); }
  };
  struct Strip : Stateless {
    std::string character;
    size_t count;
    bool across_tokens;
    void push(std::string_view token, Emit emit);
  };
  struct Join : Stateless {
    std::optional<std::string> subword_prefix;  // A token with this joins the one before it.
    bool started = false;
    void push(std::string_view token, Emit emit);
  };

  void require_tokens(std::string_view step) const;
  void run(size_t step, std::string_view token, std::string& text);

  std::vector<std::variant<ByteLevel, ByteFallback, Replace, Strip, Join>> steps_;
  bool fused_ = false;
};

}  // namespace pintpot::tokenizing
