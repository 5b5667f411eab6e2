#include "checkpoint/gguf/pre_tokenizers.h"

#include <array>
#include <ranges>

#include "text/tokenizer/word_patterns.h"

namespace pintpot::gguf {
namespace {

template <class... Texts>
constexpr auto patterns(const Texts&... texts) {
  return std::array{std::string_view(texts)...};
}

// The patterns are those of the models' own tokenizer.json.
constexpr auto kDigit = patterns(R"(\p{N})");
constexpr auto kLlama3 = patterns(tokenizing::kLlama3Words);
constexpr auto kQwen2Pattern = patterns(tokenizing::kQwen2Words);
constexpr auto kQwen35 = patterns(tokenizing::kQwen35Words);
constexpr auto kTekken = patterns(tokenizing::kTekkenWords);
constexpr auto kGpt4o = patterns(
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|)"
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|)"
    R"(\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)");
constexpr auto kDeepSeekCoder =
    patterns(R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", "[\u4E00-\u9FA5\u0800-\u4E00\uAC00-\uD7FF]+", R"(\p{N})");
constexpr auto kDeepSeek3 =
    patterns(R"(\p{N}{1,3})", "[\u4E00-\u9FA5\u3040-\u309F\u30A0-\u30FF]+",
             R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|)"
             R"(\s+(?!\S)|\s+)");

constexpr auto kPreTokenizers = std::to_array<PreTokenizer>({
    {.names = "gpt-2 phi-2 mpt olmo jais mellum gigachat trillion exaone4", .ends_as_gpt2 = true},
    {.names = "smollm starcoder refact command-r codeshell exaone minerva-7b",
     .patterns = kDigit,
     .ends_as_gpt2 = true},
    {.names = "llama-bpe llama3 llama-v3 falcon3", .patterns = kLlama3, .ignores_merges = true, .adds_bos = true},
    {.names = "dbrx smaug-bpe chatglm-bpe", .patterns = kLlama3},
    {.names = "qwen2 deepseek-r1-qwen", .patterns = kQwen2Pattern, .composes = true},
    {.names = "stablelm2 megrez", .patterns = kQwen2Pattern},
    {.names = "qwen35", .patterns = kQwen35, .composes = true},
    {.names = "tekken pixtral", .patterns = kTekken, .ignores_merges = true, .adds_bos = true},
    {.names = "gpt-4o llama4", .patterns = kGpt4o},
    {.names = "deepseek-coder", .patterns = kDeepSeekCoder},
    {.names = "deepseek-v3", .patterns = kDeepSeek3},
});

}  // namespace

Json PreTokenizer::stage() const {
  Json steps = Json::array();
  for (const std::string_view pattern : patterns) {
    steps.push_back(
        {{"type", "Split"}, {"pattern", {{"Regex", pattern}}}, {"behavior", "Isolated"}, {"invert", false}});
  }
  steps.push_back(
      {{"type", "ByteLevel"}, {"add_prefix_space", false}, {"trim_offsets", true}, {"use_regex", ends_as_gpt2}});
  return {{"type", "Sequence"}, {"pretokenizers", steps}};
}

std::span<const PreTokenizer> pre_tokenizers() { return kPreTokenizers; }

const PreTokenizer* find_pre_tokenizer(std::string_view name) {
  for (const PreTokenizer& candidate : kPreTokenizers) {
    for (const auto known : std::views::split(candidate.names, ' ')) {
      if (std::string_view(known.begin(), known.end()) == name) return &candidate;
    }
  }
  return nullptr;
}

}  // namespace pintpot::gguf
