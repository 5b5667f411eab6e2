#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "os/file.h"
#include "text/family_facts.h"
#include "text/tokenizer/decoder.h"
#include "util/function_ref.h"

namespace pintpot {

namespace tokenizing {
struct Literals;
struct Pipeline;
}  // namespace tokenizing

using TokenId = int32_t;

/// Gives the local path of one of a checkpoint's files, or nothing if it has no such file.
using FileFinder = FunctionRef<std::optional<Path>(const std::string& name)>;

/// Gives the tokenizer facts of the `model_type` in a checkpoint's config.json.
using FamilyLookup = const TokenizerFacts& (*)(std::string_view model_type);

/// How text becomes ids. A training run hashes its tokens, so it resumes under the rules that it began with.
enum class TokenRules {
  kAsTrained,
  /// Those of checkpoint format 1: transformers 5's classes, special tokens parsed in every message, and BOS added
  /// to text that has one.
  kFormat1
};

/// Text to the token ids that the model was trained on, and back. Const methods are for one thread at a time.
class Tokenizer {
 public:
  /// Nothing if the checkpoint has no tokenizer. Throws InputError for one that is damaged or not implemented.
  static std::optional<Tokenizer> load(FileFinder find, FamilyLookup family, TokenRules rules = TokenRules::kAsTrained);

  Tokenizer(Tokenizer&&) noexcept;
  Tokenizer& operator=(Tokenizer&&) noexcept;
  ~Tokenizer();

  /// Throws InputError if `text` is not UTF-8.
  std::vector<TokenId> encode(std::string_view text, bool add_special_tokens,
                              const tokenizing::Literals* literals = nullptr) const;
  /// Adds the special tokens that go before a text and, if it `is_whole`, after it, unless the text spells them itself.
  std::vector<TokenId> encode_framed(std::string_view text, bool is_whole) const;
  /// Always UTF-8. Ids that the tokenizer does not know give no text, as in tokenizers.
  std::string decode(std::span<const TokenId> ids, bool skip_special_tokens) const;

  std::optional<TokenId> find(std::string_view token) const;
  /// Its eos_token, if it names one.
  std::optional<TokenId> end_of_text() const;
  /// One more than the largest id, added tokens included.
  size_t size() const;

  TokenRules rules() const;

  /// For writing it in another format.
  const tokenizing::Pipeline& pipeline() const { return *pipeline_; }

  /// A translation model's language tags, such as "eng_Latn"; empty for other models.
  std::span<const std::string> languages() const;
  /// Throws InputError, naming the nearest tags, for one that is not among languages().
  TokenId language_id(std::string_view tag) const;
  /// The tag that encode() adds with the special tokens; until this is called, the one in the checkpoint's settings.
  /// Throws as language_id() does.
  void set_source_language(std::string_view tag);

  // These bounds depend only on the files, so they are the same on every run. This one covers what the object holds,
  // including caches.
  /// Held for as long as this object lives, caches included.
  uint64_t memory_bytes() const;
  /// The peak during load(), memory_bytes() included.
  uint64_t loading_bytes() const;
  /// The peak of encode(), beyond memory_bytes().
  static uint64_t encoding_bytes(uint64_t text_bytes);

 private:
  friend class TextStream;

  explicit Tokenizer(std::unique_ptr<tokenizing::Pipeline> pipeline);

  std::unique_ptr<tokenizing::Pipeline> pipeline_;
};

/// Decodes a token at a time, in time that does not grow with the length. Special tokens are skipped.
/// The pieces, joined, are the text that follows `context`, and each is whole UTF-8.
class TextStream {
 public:
  /// `context` is the text's earlier tokens, if it continues some: they decide whether it starts with a space.
  TextStream(const Tokenizer& tokenizer, std::span<const TokenId> context);

  /// The text that `id` completes; empty while a character, or a run of byte-fallback tokens, is unfinished.
  std::string push(TokenId id);
  /// Whatever is still held back.
  std::string finish();

 private:
  const tokenizing::Pipeline* pipeline_;
  tokenizing::Decoder decoder_;
};

}  // namespace pintpot
