#include "text/tokenizer/json_stages.h"

#include <algorithm>
#include <string>

#include "text/tokenizer/byte_spelling.h"
#include "text/tokenizer/document.h"
#include "text/tokenizer/unicode.h"

namespace pintpot::tokenizing {
namespace {

constexpr size_t kMaxSteps = 64;

using Matches = PreTokenizer::Matches;
using Prepend = PreTokenizer::Prepend;

const std::string& text_at(const Json& object, std::string_view key) {
  return object.at(key).get_ref<const std::string&>();
}

[[noreturn]] void refuse(std::string_view kind, std::string_view name) {
  throw InputError("the {} {:.80} is not implemented", kind, name);
}

void collect_steps(const Json& stage, std::string_view list, std::vector<const Json*>& steps) {
  if (stage.is_null()) return;
  if (text_at(stage, "type") == "Sequence") {
    for (const Json& step : stage.at(list)) collect_steps(step, list, steps);
  } else {
    steps.push_back(&stage);
  }
  if (steps.size() > kMaxSteps) throw InputError("there are more than {} {}", kMaxSteps, list);
}

/// Calls visit(type, step) for the steps of root[stage], whose sequences keep their members under `list`.
void for_each_step(const Json& root, std::string_view stage, std::string_view list,
                   FunctionRef<void(const std::string&, const Json&)> visit) {
  std::vector<const Json*> steps;
  collect_steps(member(root, stage), list, steps);
  for (const Json* step : steps) visit(text_at(*step, "type"), *step);
}

/// The value of an enumeration whose members are spelled `names`, in order.
template <class Enum>
std::optional<Enum> parse_name(std::string_view name, std::initializer_list<std::string_view> names) {
  const auto found = std::ranges::find(names, name);
  return found == names.end() ? std::nullopt : std::optional(static_cast<Enum>(found - names.begin()));
}

CharacterMap parse_precompiled(const Json& step) {
  return CharacterMap(decode_base64(text_at(step, "precompiled_charsmap"), "precompiled_charsmap"));
}

Pattern parse_pattern(const Json& step) {
  const Json& pattern = step.at("pattern");
  return pattern.contains("Regex") ? Pattern::regex(text_at(pattern, "Regex"))
                                   : Pattern::literal(text_at(pattern, "String"));
}

const std::string& parse_character(const Json& step, std::string_view key) {
  const std::string& text = text_at(step, key);
  if (text.empty() || character_at(text, 0).size != text.size()) throw InputError("{} must be one character", key);
  return text;
}

Prepend parse_prepend(const Json& metaspace) {
  if (!member_or(metaspace, "add_prefix_space", true)) return Prepend::kNever;
  const auto name = member_or<std::string>(metaspace, "prepend_scheme", "always");
  const auto scheme = parse_name<Prepend>(name, {"always", "first", "never"});
  if (!scheme) refuse("prepend_scheme", name);
  return *scheme;
}

Normalizer::Step parse_normalizer(const std::string& type, const Json& step) {
  if (const auto form = parse_name<NormalForm>(type, {"NFC", "NFD", "NFKC", "NFKD"})) return *form;
  if (type == "Precompiled") return parse_precompiled(step);
  if (type == "Lowercase") return CharacterRule::kLowercase;
  if (type == "Prepend") return Normalizer::Prepend{text_at(step, "prepend")};
  if (type == "Replace") return Normalizer::Replace{parse_pattern(step), text_at(step, "content")};
  if (type == "Strip") return Normalizer::Strip{step.at("strip_left"), step.at("strip_right")};
  refuse("normalizer", type);
}

void add_normalizer(const std::string& type, const Json& step, Normalizer& result) {
  if (type == "BertNormalizer") {
    const bool lowercase = step.at("lowercase");
    result.add_bert(step.at("clean_text"), step.at("handle_chinese_chars"), member_or(step, "strip_accents", lowercase),
                    lowercase);
  } else {
    result.steps.push_back(parse_normalizer(type, step));
  }
}

void add_pre_tokenizer(const std::string& type, const Json& step, PreTokenizer& result) {
  if (type == "ByteLevel") {
    result.add_byte_level(step.at("add_prefix_space"), member_or(step, "use_regex", true));
  } else if (type == "Metaspace") {
    result.add_metaspace(parse_character(step, "replacement"), parse_prepend(step), member_or(step, "split", true));
  } else if (type == "Split") {
    const std::string& name = text_at(step, "behavior");
    const auto matches =
        parse_name<Matches>(name, {"Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"});
    if (!matches) refuse("Split behavior", name);
    result.add_split(parse_pattern(step), *matches, member_or(step, "invert", false));
  } else if (type == "Digits") {
    result.add_split(Pattern::regex(step.at("individual_digits") ? R"(\p{N})" : R"(\p{N}+)"), Matches::kIsolated);
  } else if (type == "BertPreTokenizer") {
    result.add_bert_split();
  } else if (type == "WhitespaceSplit") {
    result.add_whitespace_split();
  } else if (type == "Whitespace") {
    result.add_split(Pattern::regex(R"([\w\x{200C}\x{200D}]+|[^\w\x{200C}\x{200D}\s]+)"), Matches::kRemoved, true);
  } else {
    refuse("pre-tokenizer", type);
  }
}

void add_decoder(const std::string& type, const Json& step, Decoder& result) {
  if (type == "ByteLevel") {
    result.add_byte_level();
  } else if (type == "ByteFallback") {
    result.add_byte_fallback();
  } else if (type == "WordPiece") {
    result.add_word_piece(text_at(step, "prefix"), step.at("cleanup"));
  } else if (type == "Fuse") {
    result.add_fuse();
  } else if (type == "Metaspace") {
    result.add_metaspace(parse_character(step, "replacement"), parse_prepend(step) != Prepend::kNever);
  } else if (type == "Replace") {
    if (step.at("pattern").contains("Regex")) refuse("decoder", "Replace with a regular expression");
    result.add_replace(text_at(step.at("pattern"), "String"), text_at(step, "content"));
  } else if (type == "Strip") {
    if (step.at("stop") != 0) refuse("decoder", "Strip at the end");
    result.add_strip(parse_character(step, "content"), whole_number(step.at("start")));
  } else {
    refuse("decoder", type);
  }
}

ModelOptions parse_model(const Json& model, const ModelTables& tables) {
  // Older files do not name the type.
  const char* likely = model.contains("max_input_chars_per_word") ? "WordPiece"
                       : tables.scores.empty()                    ? "BPE"
                                                                  : "Unigram";
  const auto type = member_or<std::string>(model, "type", likely);
  ModelOptions options{.byte_fallback = member_or(model, "byte_fallback", false),
                       .fuse_unknown = member_or(model, "fuse_unk", false),
                       .ignore_merges = member_or(model, "ignore_merges", false)};
  if (type == "Unigram") {
    options.kind = ModelOptions::Kind::kUnigram;
    if (const Json& id = member(model, "unk_id"); !id.is_null()) {
      options.unknown_token = tables.vocabulary.token(whole_number(id));
      if (!options.unknown_token) throw InputError("unk_id is not in the vocabulary");
    }
    return options;
  }
  if (type == "WordPiece") {
    return {
        .kind = ModelOptions::Kind::kWordPiece,
        .unknown_token = text_at(model, "unk_token"),
        .subword_prefix = text_at(model, "continuing_subword_prefix"),
        .max_word_characters = static_cast<size_t>(std::max(0, whole_number(model.at("max_input_chars_per_word"))))};
  }
  if (type != "BPE") refuse("model", type);
  if (member_or(model, "dropout", 0.0) != 0) refuse("BPE option", "dropout");
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!member_or(model, affix, std::string()).empty()) refuse("BPE option", affix);
  }
  if (const Json& unknown = member(model, "unk_token"); !unknown.is_null()) {
    options.unknown_token = unknown.get<std::string>();
  }
  return options;
}

TokenId parse_id(const Json& id) {
  if (!id.is_number_unsigned() || id >= kMaxTokens) throw InputError("the post-processor has a token id out of range");
  return id;
}

Frame parse_template(const Json& step) {
  Frame frame;
  int texts = 0;
  for (const Json& part : step.at("single")) {
    if (part.contains("Sequence")) {
      ++texts;
      continue;
    }
    std::vector<TokenId>& side = texts == 0 ? frame.before : frame.after;
    for (const Json& id : step.at("special_tokens").at(text_at(part.at("SpecialToken"), "id")).at("ids")) {
      if (side.size() == kMaxSteps) throw InputError("the post-processor adds more than {} tokens", kMaxSteps);
      side.push_back(parse_id(id));
    }
  }
  if (texts != 1) refuse("post-processor", "TemplateProcessing that does not hold the text once");
  return frame;
}

}  // namespace

Stages parse_stages(const Json& root, const ModelTables& tables) {
  Stages stages{.model = parse_model(root.at("model"), tables)};
  for_each_step(root, "normalizer", "normalizers",
                [&](const std::string& type, const Json& step) { add_normalizer(type, step, stages.normalizer); });
  for_each_step(root, "pre_tokenizer", "pretokenizers", [&](const std::string& type, const Json& step) {
    add_pre_tokenizer(type, step, stages.pre_tokenizer);
  });
  for_each_step(root, "decoder", "decoders",
                [&](const std::string& type, const Json& step) { add_decoder(type, step, stages.decoder); });
  if (member(root, "decoder").is_null()) stages.decoder.add_join_with_spaces();
  return stages;
}

Frame parse_frame(const Json& root) {
  Frame frame;
  for_each_step(root, "post_processor", "processors", [&](const std::string& type, const Json& step) {
    if (type == "ByteLevel") return;  // It only moves offsets.
    if (!frame.before.empty() || !frame.after.empty()) {
      refuse("post-processor", type + " after another that adds tokens");
    }
    if (type == "TemplateProcessing") {
      frame = parse_template(step);
    } else if (type == "RobertaProcessing" || type == "BertProcessing") {
      frame = {{parse_id(step.at("cls").at(1))}, {parse_id(step.at("sep").at(1))}};
    } else {
      refuse("post-processor", type);
    }
  });
  return frame;
}

std::optional<CharacterMap> parse_character_map(const Json& root) {
  std::optional<CharacterMap> map;
  for_each_step(root, "normalizer", "normalizers", [&](const std::string& type, const Json& step) {
    if (type == "Precompiled" && !map) map = parse_precompiled(step);
  });
  return map;
}

bool is_byte_level(const Json& root) {
  bool found = false;
  const auto look = [&](const std::string& type, const Json&) { found |= type == "ByteLevel"; };
  for_each_step(root, "pre_tokenizer", "pretokenizers", look);
  for_each_step(root, "decoder", "decoders", look);
  return found;
}

}  // namespace pintpot::tokenizing
