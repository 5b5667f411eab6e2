#include "text/tokenizer.h"

#include <algorithm>
#include <utility>

#include "os/memory.h"
#include "pintpot/error.h"
#include "text/tokenizer/loader.h"
#include "text/tokenizer/unicode.h"

namespace pintpot {
namespace {

constexpr uint64_t kMaxTextBytes = 256 * kMiB;

// The pages of this code and of PCRE2 and utf8proc, with the allocator's slack and the scratch of short texts.
constexpr uint64_t kFixedBytes = 2 * kMiB;

// Per byte of normalized text: three copies of it, 16 bytes of the model's scratch, and an id.
constexpr uint64_t kBytesPerNormalizedByte = 24;

// Above this, encoding leaves more freed memory behind than kFixedBytes allows for.
constexpr uint64_t kShortTextBytes = 4 * kKiB;

}  // namespace

std::optional<Tokenizer> Tokenizer::load(FileFinder find, FamilyLookup family, TokenRules rules) {
  auto pipeline = tokenizing::load_pipeline(find, family, rules);
  release_freed_memory();
  return pipeline ? std::optional(Tokenizer(std::move(pipeline))) : std::nullopt;
}

Tokenizer::Tokenizer(std::unique_ptr<tokenizing::Pipeline> pipeline) : pipeline_(std::move(pipeline)) {}
Tokenizer::Tokenizer(Tokenizer&&) noexcept = default;
Tokenizer& Tokenizer::operator=(Tokenizer&&) noexcept = default;
Tokenizer::~Tokenizer() = default;

std::vector<TokenId> Tokenizer::encode(std::string_view text, bool add_special_tokens,
                                       const tokenizing::Literals* literals) const {
  if (text.size() > kMaxTextBytes) throw InputError("the text is longer than {}", format_size(kMaxTextBytes));
  tokenizing::require_utf8(text);
  const tokenizing::Frame frame =
      add_special_tokens ? pipeline_->languages.tagged(pipeline_->frame) : tokenizing::Frame();
  std::vector<TokenId> ids = frame.before;
  pipeline_->encode(text, literals, ids);
  ids.insert(ids.end(), frame.after.begin(), frame.after.end());
  ids.shrink_to_fit();
  if (text.size() > kShortTextBytes) release_freed_memory();
  return ids;
}

std::vector<TokenId> Tokenizer::encode_framed(std::string_view text, bool is_whole) const {
  if (rules() == TokenRules::kFormat1) return encode(text, true);
  std::vector<TokenId> ids = encode(text, false);
  const auto [before, after] = pipeline_->languages.tagged(pipeline_->frame);
  const bool is_opened = std::ranges::mismatch(before, ids).in1 == before.end();
  const bool is_closed = ids.size() >= after.size() && std::equal(after.rbegin(), after.rend(), ids.rbegin());
  ids.reserve(before.size() + ids.size() + after.size());
  if (!is_opened) ids.insert(ids.begin(), before.begin(), before.end());
  if (is_whole && !is_closed) ids.insert(ids.end(), after.begin(), after.end());
  return ids;
}

TokenRules Tokenizer::rules() const { return pipeline_->rules; }

std::string Tokenizer::decode(std::span<const TokenId> ids, bool skip_special_tokens) const {
  tokenizing::Decoder decoder = pipeline_->stages.decoder;
  std::string text;
  for (const TokenId id : ids) pipeline_->decode(id, skip_special_tokens, decoder, text);
  decoder.finish(text);
  return text;
}

std::optional<TokenId> Tokenizer::find(std::string_view token) const {
  const TokenId id = pipeline_->find(token);
  return id == tokenizing::kNoToken ? std::nullopt : std::optional(id);
}

std::optional<TokenId> Tokenizer::end_of_text() const {
  return pipeline_->eos_token ? find(*pipeline_->eos_token) : std::nullopt;
}

size_t Tokenizer::size() const { return std::max(pipeline_->vocabulary.end(), pipeline_->added_tokens.end()); }

std::span<const std::string> Tokenizer::languages() const { return pipeline_->languages.tags(); }

TokenId Tokenizer::language_id(std::string_view tag) const { return pipeline_->languages.id(tag); }

void Tokenizer::set_source_language(std::string_view tag) { pipeline_->languages.choose_source(tag); }

uint64_t Tokenizer::memory_bytes() const { return kFixedBytes + pipeline_->memory_bytes(); }

uint64_t Tokenizer::loading_bytes() const { return kFixedBytes + pipeline_->loading_bytes; }

uint64_t Tokenizer::encoding_bytes(uint64_t text_bytes) {
  using tokenizing::Normalizer;
  return kBytesPerNormalizedByte * (Normalizer::kMaxGrowth * text_bytes + Normalizer::kGrowthAllowance);
}

TextStream::TextStream(const Tokenizer& tokenizer, std::span<const TokenId> context)
    : pipeline_(tokenizer.pipeline_.get()), decoder_(pipeline_->stages.decoder) {
  for (const TokenId id : context) push(id);
  decoder_.forget();
}

std::string TextStream::push(TokenId id) {
  std::string text;
  pipeline_->decode(id, true, decoder_, text);
  return text;
}

std::string TextStream::finish() {
  std::string text;
  decoder_.finish(text);
  return text;
}

}  // namespace pintpot
