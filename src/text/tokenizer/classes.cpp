#include "text/tokenizer/classes.h"

#include <algorithm>
#include <array>
#include <utility>

#include "text/tokenizer/byte_spelling.h"
#include "text/tokenizer/unicode.h"
#include "text/tokenizer/word_patterns.h"

namespace pintpot::tokenizing {
namespace {

using enum Class;
using Matches = PreTokenizer::Matches;
using Prepend = PreTokenizer::Prepend;

struct Named {
  std::string_view name;
  Class type;
};

constexpr std::array kClasses = std::to_array<Named>({{"TokenizersBackend", kGeneric},
                                                      {"PreTrainedTokenizer", kGeneric},
                                                      {"LlamaTokenizer", kLlama},
                                                      {"GemmaTokenizer", kGemma},
                                                      {"Qwen2Tokenizer", kQwen2},
                                                      {"Qwen3_5Tokenizer", kQwen35},
                                                      {"GPT2Tokenizer", kGpt2},
                                                      {"CodeGenTokenizer", kGpt2},
                                                      {"BertTokenizer", kBert},
                                                      {"DistilBertTokenizer", kBert},
                                                      {"RobertaTokenizer", kRoberta},
                                                      {"XLMRobertaTokenizer", kXlmRoberta},
                                                      {"BartTokenizer", kRoberta},
                                                      {"T5Tokenizer", kT5},
                                                      {"NllbTokenizer", kNllb},
                                                      {"M2M100Tokenizer", kM2M100},
                                                      {"ChatGLMTokenizer", kChatGlm},
                                                      {"ChatGLM4Tokenizer", kChatGlm4}});

std::optional<Class> find_class(std::string_view name) {
  const auto found = std::ranges::find(kClasses, name, &Named::name);
  return found == kClasses.end() ? std::nullopt : std::optional(found->type);
}

void add_sentencepiece_decoder(Decoder& decoder) {
  decoder.add_replace(kSpaceMark, " ");
  decoder.add_byte_fallback();
  decoder.add_fuse();
}

Stages llama_stages(const Settings& settings) {
  Stages stages{.model = {.byte_fallback = true}};
  const bool add_prefix_space = settings.flag("add_prefix_space", true);
  const Prepend prepend = settings.flag("legacy") ? Prepend::kAlways : Prepend::kFirst;
  stages.pre_tokenizer.add_metaspace(kSpaceMark, add_prefix_space ? prepend : Prepend::kNever, false);
  add_sentencepiece_decoder(stages.decoder);
  if (add_prefix_space) stages.decoder.add_strip(" ", 1);
  return stages;
}

Stages gemma_stages(const Settings& settings) {
  Stages stages{.model = {.unknown_token = settings.token("unk_token"), .byte_fallback = true, .fuse_unknown = true}};
  stages.normalizer.steps.emplace_back(Normalizer::Replace{Pattern::literal(" "), std::string(kSpaceMark)});
  add_sentencepiece_decoder(stages.decoder);
  return stages;
}

Stages byte_level_stages(Class type, const Settings& settings) {
  Stages stages;
  const bool is_qwen = type == kQwen2 || type == kQwen35;
  if (is_qwen) {
    stages.normalizer.steps.emplace_back(NormalForm::kNfc);
    stages.pre_tokenizer.add_split(Pattern::regex(type == kQwen2 ? kQwen2Words : kQwen35Words), Matches::kIsolated);
  }
  stages.pre_tokenizer.add_byte_level(settings.flag("add_prefix_space"), !is_qwen);
  stages.decoder.add_byte_level();
  return stages;
}

Stages bert_stages(const Settings& settings) {
  Stages stages{.model = {.kind = ModelOptions::Kind::kWordPiece, .unknown_token = settings.token("unk_token")}};
  const bool lowercase = settings.flag("do_lower_case", true);
  stages.normalizer.add_bert(true, settings.flag("tokenize_chinese_chars", true),
                             settings.flag("strip_accents", lowercase), lowercase);
  stages.pre_tokenizer.add_bert_split();
  stages.decoder.add_word_piece(stages.model.subword_prefix, true);
  return stages;
}

Stages metaspace_stages(Class type, const Settings& settings, std::optional<CharacterMap> character_map,
                        const Vocabulary& vocabulary) {
  Stages stages;
  if (character_map) stages.normalizer.steps.emplace_back(std::move(*character_map));
  if (type != kNllb) {
    stages.model.kind = ModelOptions::Kind::kUnigram;
    stages.model.unknown_token = vocabulary.token(type == kT5 ? 2 : 3);
    stages.pre_tokenizer.add_whitespace_split();
    // SentencePiece makes tokens for bytes only if it falls back on them, as mT5 does.
    stages.model.byte_fallback = !settings.is_format_1() && vocabulary.find(byte_token(0)) != kNoToken;
    if (stages.model.byte_fallback) stages.decoder.add_byte_fallback();
  } else {
    stages.model = {.unknown_token = settings.token("unk_token"), .fuse_unknown = true};
    if (character_map) stages.normalizer.steps.emplace_back(Normalizer::Replace{Pattern::regex(" {2,}"), " "});
  }
  const bool adds_space = type != kXlmRoberta || settings.flag("add_prefix_space", true);
  stages.pre_tokenizer.add_metaspace(kSpaceMark, adds_space ? Prepend::kAlways : Prepend::kNever, true);
  stages.decoder.add_metaspace(kSpaceMark, adds_space);
  return stages;
}

}  // namespace

Class choose_class(const Settings& settings, bool is_byte_level) {
  const bool is_ignored = settings.family.ignores_named_class && !settings.values.contains("auto_map");
  if (settings.tokenizer_class.empty() || is_ignored) return find_class(settings.family.usual_class).value();
  const Class named = find_class(settings.tokenizer_class).value_or(kOther);
  // Many checkpoints of Llama 3's kind wrongly name Llama 2's class.
  return named == kLlama && is_byte_level ? kGeneric : named;
}

Json default_tokens(Class type) {
  const char* end = "<|endoftext|>";
  Json tokens{{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}};
  switch (type) {
    case kLlama:
      return tokens;
    case kGemma:
      return {{"bos_token", "<bos>"},
              {"eos_token", "<eos>"},
              {"unk_token", "<unk>"},
              {"pad_token", "<pad>"},
              {"mask_token", "<mask>"}};
    case kQwen2:
    case kQwen35:
      return {{"eos_token", end}, {"unk_token", end}, {"pad_token", end}};
    case kGpt2:
      return {{"bos_token", end}, {"eos_token", end}, {"unk_token", end}};
    case kChatGlm4:
      return {{"eos_token", end}, {"pad_token", end}};
    case kChatGlm:
      return {{"eos_token", "</s>"}, {"unk_token", "<unk>"}, {"pad_token", "<unk>"}};
    case kT5:
      return {{"eos_token", "</s>"}, {"unk_token", "<unk>"}, {"pad_token", "<pad>"}};
    case kBert:
      return {{"unk_token", "[UNK]"},
              {"sep_token", "[SEP]"},
              {"pad_token", "[PAD]"},
              {"cls_token", "[CLS]"},
              {"mask_token", "[MASK]"}};
    case kRoberta:
    case kXlmRoberta:
    case kNllb:
      tokens.update({{"cls_token", "<s>"}, {"mask_token", "<mask>"}});
      [[fallthrough]];
    case kM2M100:
      tokens.update({{"sep_token", "</s>"}, {"pad_token", "<pad>"}});
      return tokens;
    default:
      return Json::object();
  }
}

Stages class_stages(Class type, const Settings& settings, std::optional<CharacterMap> character_map,
                    const Vocabulary& vocabulary) {
  if (type == kLlama) return llama_stages(settings);
  if (type == kGemma) return gemma_stages(settings);
  if (type == kBert) return bert_stages(settings);
  if (has_character_map(type)) return metaspace_stages(type, settings, std::move(character_map), vocabulary);
  return byte_level_stages(type, settings);
}

}  // namespace pintpot::tokenizing
