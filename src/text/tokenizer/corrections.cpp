#include "text/tokenizer/corrections.h"

#include "text/tokenizer/json_stages.h"
#include "text/tokenizer/word_patterns.h"

namespace pintpot::tokenizing {
namespace {

/// The expression that cuts a byte-level tokenizer's text into words, or null.
Json* word_pattern(Json& root) {
  const Json::json_pointer place("/pre_tokenizer/pretokenizers/0/pattern/Regex");
  return is_byte_level(root) && root.contains(place) ? &root.at(place) : nullptr;
}

/// A converter gave several of Mistral's files Llama 3's expression. Their tekken.json has the right one.
bool needs_tekken_words(const Settings& settings, const Vocabulary& vocabulary) {
  constexpr size_t kLeastTekkenTokens = 100'001;
  if (!settings.family.may_be_tekken) return false;
  const bool is_tekken = !settings.is_format_1() && vocabulary.token(1) == "<s>" && vocabulary.token(3) == "[INST]";
  return (is_tekken || vocabulary.count() >= kLeastTekkenTokens) && settings.flag("fix_mistral_regex", is_tekken);
}

}  // namespace

bool class_outranks_file(Class type, const Settings& settings, const Json& root) {
  if (type == Class::kGeneric || type == Class::kOther) return false;
  if (settings.is_format_1()) return true;
  if (member(root, "normalizer").is_null() && member(root, "pre_tokenizer").is_null()) return true;
  // SentencePiece drops the spaces at a text's ends, and flan-t5's file keeps them.
  if (type == Class::kT5 || type == Class::kXlmRoberta) return parse_character_map(root).has_value();
  // Converters wrote a leading space into the files of models that have none, such as Yi.
  return type == Class::kLlama && !settings.flag("add_prefix_space", true);
}

void correct_stages(Class type, const Settings& settings, const Vocabulary& vocabulary, Json& root) {
  if (Json* pattern = word_pattern(root)) {
    if (needs_tekken_words(settings, vocabulary)) *pattern = kTekkenWords;
    const auto [wrong, right] = settings.family.pattern_fix;
    if (!wrong.empty() && !settings.is_format_1() && *pattern == wrong) *pattern = right;
  }
  // transformers has always let this setting override the file, so a model tuned with it saw the prefix space.
  const bool obeys_setting = type == Class::kGpt2 || type == Class::kRoberta;
  if (obeys_setting && member(member(root, "pre_tokenizer"), "type") == "ByteLevel") {
    Json& adds_space = root["pre_tokenizer"].at("add_prefix_space");
    adds_space = settings.flag("add_prefix_space", adds_space);
  }
  // These BERT settings also override the file.
  if (type == Class::kBert && member(member(root, "normalizer"), "type") == "BertNormalizer") {
    for (const auto& [key, setting] : {std::pair("lowercase", "do_lower_case"),
                                       {"strip_accents", "strip_accents"},
                                       {"handle_chinese_chars", "tokenize_chinese_chars"}}) {
      if (!member(settings.values, setting).is_null()) root["normalizer"][key] = settings.flag(setting);
    }
  }
}

}  // namespace pintpot::tokenizing
