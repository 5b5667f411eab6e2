#include "text/tokenizer/special_tokens.h"

#include <algorithm>
#include <format>
#include <set>
#include <utility>

namespace pintpot::tokenizing {
namespace {

using enum Class;

constexpr int kMaxSentinels = 100'000;

std::vector<std::string> m2m100_codes(const Settings& settings) {
  return m2m100_languages(member_or<std::string>(settings.values, "language_codes", "m2m100"));
}

std::string m2m100_token(std::string_view code) { return std::format("__{}__", code); }

/// The special tokens without a role.
std::vector<AddedToken> extra_tokens(Class type, const Settings& settings, const FileTokens& file) {
  if (auto listed = settings.extra_tokens()) return std::move(*listed);
  std::vector<AddedToken> tokens = type == kT5 ? sentinel_tokens(settings) : std::vector<AddedToken>();
  if (type == kNllb) {
    for (std::string& tag : nllb_languages()) tokens.push_back({std::move(tag), true});
  }
  tokens.insert(tokens.end(), file.reserved.begin(), file.reserved.end());
  return tokens;
}

void add_listed_tokens(const Settings& settings, const FileTokens& file, Pipeline& pipeline) {
  AddedTokens& added = pipeline.added_tokens;
  std::set<std::string> has_role;
  for (const AddedToken& token : settings.named_tokens()) has_role.insert(token.content);
  const auto add = [&](AddedToken token) {
    token.normalized &= !file.match_raw_text && !(token.special && file.match_special_raw);
    added.add(token, pipeline.vocabulary);
  };
  file.added.for_each([&](int64_t, const AddedToken& token) { add(token); });
  settings.added_tokens.for_each([&](int64_t, AddedToken token) {
    const AddedTokens::Entry* known = added.find(token.content);
    if (known != nullptr && known->token == token) return;
    token.special |= has_role.contains(token.content);
    add(std::move(token));
  });
}

void add_missing_tokens(std::vector<AddedToken> tokens, Pipeline& pipeline) {
  std::erase_if(tokens, [&](const AddedToken& token) { return pipeline.added_tokens.find(token.content) != nullptr; });
  for (const AddedToken& token : tokens) pipeline.added_tokens.add(token, pipeline.vocabulary);
}

/// These follow SentencePiece's ids. Two of them are also substrings of words, where they must not match.
void add_chatglm_tokens(Pipeline& pipeline) {
  for (const std::string name :
       {"[MASK]", "[gMASK]", "[sMASK]", "sop", "eop", "<|system|>", "<|user|>", "<|assistant|>", "<|observation|>"}) {
    pipeline.added_tokens.add_apart({.content = name, .special = true, .only_follows = name.ends_with("op")},
                                    pipeline.vocabulary);
  }
}

void list_languages(Class type, const Settings& settings, Pipeline& pipeline) {
  Languages& languages = pipeline.languages;
  if (type == kM2M100) {
    for (const std::string& code : m2m100_codes(settings)) languages.add(code, pipeline.find(m2m100_token(code)));
  } else {
    for (const auto& [token, id, spelling] : pipeline.added_tokens.entries()) {
      if (token.special && !token.content.starts_with('<')) languages.add(token.content, id);
    }
    languages.tag_comes_last = settings.flag("legacy_behaviour");
  }
  languages.choose_default_source(
      member_or<std::string>(settings.values, "src_lang", type == kNllb ? "eng_Latn" : "en"));
}

/// The ids of a token with a role: one, or none if the files name none.
std::vector<TokenId> role_ids(std::string_view key, const Settings& settings, const Pipeline& pipeline) {
  const auto token = settings.token(key);
  return token && !token->empty() ? std::vector{pipeline.find(*token)} : std::vector<TokenId>();
}

void apply_frame_settings(Class type, const Settings& settings, bool has_tokenizer_json, Pipeline& pipeline) {
  if (has_tokenizer_json && settings.is_format_1()) return;
  const bool needs_bos = settings.has_bos(settings.family.required_bos) ||
                         (!has_tokenizer_json && (type == kLlama || type == kGemma || type == kGeneric));
  // transformers 4 rebuilt these classes' post-processors from the settings. R1's distillations rely on it.
  const bool has_final_say = !has_tokenizer_json || settings.tokenizer_class == "LlamaTokenizer" ||
                             settings.tokenizer_class == "GemmaTokenizer";
  const auto set = [&](std::vector<TokenId>& side, bool is_wanted, std::string_view role) {
    if (is_wanted && side.empty()) side = role_ids(role, settings, pipeline);
    if (!is_wanted && has_final_say) side.clear();
  };
  auto& [before, after] = pipeline.frame;
  set(before, settings.flag("add_bos_token", !before.empty() || (needs_bos && !settings.is_format_1())), "bos_token");
  if (has_final_say) set(after, settings.flag("add_eos_token", !after.empty()), "eos_token");
}

}  // namespace

std::vector<AddedToken> sentinel_tokens(const Settings& settings) {
  const int count = whole_number(member_or<Json>(settings.values, "extra_ids", 100));
  if (count < 0 || count > kMaxSentinels) throw InputError("extra_ids is not between 0 and {}", kMaxSentinels);
  std::vector<AddedToken> tokens(count, {.special = true});
  for (int i = 0; i < count; ++i) tokens[i].content = std::format("<extra_id_{}>", i);
  return tokens;
}

void add_tokens(Class type, const Settings& settings, const FileTokens& file, Pipeline& pipeline) {
  const auto add_plain = [&](const std::string& content) {
    pipeline.added_tokens.add({content, true}, pipeline.vocabulary);
  };
  if (type == kM2M100) {
    for (const std::string& code : m2m100_codes(settings)) add_plain(m2m100_token(code));
  }
  if (type == kChatGlm) add_chatglm_tokens(pipeline);
  add_listed_tokens(settings, file, pipeline);
  if (type == kChatGlm) add_chatglm_tokens(pipeline);  // The list has some of them again, with other flags.

  const std::vector<AddedToken> extra = extra_tokens(type, settings, file);
  if (type == kNllb || type == kXlmRoberta) {
    // In fairseq's vocabularies <mask> comes last, after any languages, and swallows the space before it.
    add_missing_tokens(extra, pipeline);
    if (const Json& mask = member(settings.values, "mask_token"); mask.is_string()) {
      add_missing_tokens({{.content = mask, .special = true, .normalized = true, .lstrip = true}}, pipeline);
    }
  }
  std::vector<AddedToken> special = settings.named_tokens();
  special.insert(special.end(), extra.begin(), extra.end());
  add_missing_tokens(special, pipeline);
  if (type == kQwen2 && settings.is_format_1()) {
    // This class resets their flags.
    for (const AddedToken& token : special) add_plain(token.content);
  }
  pipeline.added_tokens.prepare(pipeline.stages.normalizer, !settings.flag("split_special_tokens"));
}

void choose_frame(Class type, const Settings& settings, bool has_tokenizer_json, Pipeline& pipeline) {
  const auto role = [&](std::string_view key) { return role_ids(key, settings, pipeline); };
  Frame& frame = pipeline.frame;
  if (type == kBert || type == kRoberta || type == kXlmRoberta) {
    frame = {role("cls_token"), role("sep_token")};
  } else if (type == kT5 || type == kNllb || type == kM2M100) {
    frame = {{}, role("eos_token")};
    if (type != kT5) list_languages(type, settings, pipeline);
  } else if (type == kChatGlm || type == kChatGlm4) {
    frame = {{pipeline.find("[gMASK]"), pipeline.find(type == kChatGlm ? "sop" : "<sop>")}, {}};
    if (std::ranges::count(frame.before, kNoToken) > 0) throw InputError("added_tokens_decoder lacks [gMASK] or <sop>");
  } else {
    apply_frame_settings(type, settings, has_tokenizer_json, pipeline);
  }
}

}  // namespace pintpot::tokenizing
