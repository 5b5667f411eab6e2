#include "checkpoint/gguf/write_tokenizer.h"

#include <algorithm>
#include <map>

#include "checkpoint/gguf/architecture.h"
#include "checkpoint/gguf/pre_tokenizers.h"
#include "checkpoint/gguf/read_tokenizer.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/json_stages.h"
#include "text/tokenizer/unicode.h"

namespace pintpot::gguf {
namespace {

using tokenizing::kNoToken;
using tokenizing::kSpaceMark;

/// Each known pre-tokenizer splits this text differently.
constexpr std::string_view kProbe =
    "Hello,  World!\n\n it's WE'LL camelCaseHTTP 1234567 x86 3.14 (a/b)/\n/ --flag=\"é\" \t\r\n   e\u0301a हिन्दी "
    "中文かな한글 Ünï ½² $100+€ 🙂🙂 _a #b end.  ";

std::vector<std::string> words_of(const tokenizing::PreTokenizer& stage) {
  std::vector<std::string> words;
  stage.for_each_word({kProbe, true}, [&](std::string_view word) { words.emplace_back(word); });
  return words;
}

/// Files spell one pattern in many ways, so a pre-tokenizer is recognized by its behavior.
const PreTokenizer* recognize(const tokenizing::Stages& stages) {
  const auto& steps = stages.normalizer.steps;
  const auto* form = steps.size() == 1 ? std::get_if<tokenizing::NormalForm>(steps.data()) : nullptr;
  const bool composes = form != nullptr && *form == tokenizing::NormalForm::kNfc;
  if (!steps.empty() && !composes) return nullptr;
  const std::vector<std::string> words = words_of(stages.pre_tokenizer);
  const PreTokenizer* found = nullptr;
  for (const PreTokenizer& known : pre_tokenizers()) {
    if (known.ignores_merges != stages.model.ignore_merges || (found && known.composes != composes)) continue;
    const Json root = {{"model", Json::object()}, {"pre_tokenizer", known.stage()}};
    if (words_of(tokenizing::parse_stages(root, {}).pre_tokenizer) == words) found = &known;
  }
  return found;
}

class TokenizerWriter {
 public:
  TokenizerWriter(const Tokenizer& tokenizer, size_t rows, Metadata& metadata)
      : pipeline_(tokenizer.pipeline()),
        bpe_(dynamic_cast<const tokenizing::Bpe*>(pipeline_.model.get())),
        rows_(rows),
        metadata_(metadata) {
    if (!bpe_) throw InputError("only BPE tokenizers can be written as GGUF, and this model has another kind");
    // An added token with no row, as Gemma 3 1B has for images, is left out.
    for (TokenId id = static_cast<TokenId>(rows); id < pipeline_.vocabulary.end(); ++id) {
      if (pipeline_.added_tokens.find(id)) continue;
      throw InputError("the tokenizer has {} tokens, but the embedding only {} rows", pipeline_.vocabulary.end(), rows);
    }
  }

  WrittenTokenizer write(const ChatTemplateFiles& chat, const Config& generation, std::vector<TokenId> stops) {
    is_sentencepiece() ? write_sentencepiece() : write_byte_level();
    metadata_.add_texts(kTokens, rows_, [&](size_t id) { return text_of(id); });
    std::vector<int32_t> types(rows_);
    for (size_t id = 0; id < rows_; ++id) types[id] = static_cast<int32_t>(type_of(id));
    metadata_.add_array<int32_t>(kTokenTypes, ValueType::kI32, types);
    if (chat.standard) metadata_.add_text("tokenizer.chat_template", chat.standard->text);
    if (chat.tool_use) {
      metadata_.add_text("tokenizer.chat_template.tool_use", chat.tool_use->text);
      metadata_.add_texts("tokenizer.chat_templates", 1, [](size_t) { return std::string("tool_use"); });
    }
    if (is_phi3()) metadata_.add_text("general.name", "phi3");  // not a model type
    return write_roles(chat, generation, std::move(stops));
  }

 private:
  bool is_sentencepiece() const { return pipeline_.stages.model.byte_fallback; }

  /// llama.cpp strips the space after special tokens only for a model named Phi-3, which must have these tokens.
  bool is_phi3() const {
    const auto* end = pipeline_.added_tokens.find("<|end|>");
    const auto has = [&](const char* token) { return pipeline_.find(token) != kNoToken; };
    return end != nullptr && end->token.rstrip && has("<unk>") && has("<s>") && has("</s>") && has("<|endoftext|>");
  }

  /// llama.cpp matches added tokens before it turns spaces into "▁", and prints them as they are stored.
  std::string text_of(size_t id) const {
    if (const auto* added = pipeline_.added_tokens.find(static_cast<TokenId>(id))) {
      std::string text = added->token.content;
      if (!is_sentencepiece() || added->token.special) return text;
      for (size_t at = 0; (at = text.find(kSpaceMark, at)) != text.npos;) text.replace(at, kSpaceMark.size(), " ");
      // llama.cpp fails on a vocabulary that has one text twice.
      return pipeline_.find(text) == kNoToken ? text : added->token.content;
    }
    const auto token = pipeline_.vocabulary.token(id);
    return token ? std::string(*token) : std::format("[PAD{}]", id);
  }

  TokenType type_of(size_t id) const {
    const std::string text = text_of(id);
    if (is_sentencepiece() && text == pipeline_.stages.model.unknown_token.value_or("<unk>"))
      return TokenType::kUnknown;
    if (is_sentencepiece() && text.size() == 6 && text.starts_with("<0x") && text.ends_with('>'))
      return TokenType::kByte;
    if (const auto* added = pipeline_.added_tokens.find(static_cast<TokenId>(id))) {
      return added->token.special ? TokenType::kControl : TokenType::kUserDefined;
    }
    return pipeline_.vocabulary.token(id) ? TokenType::kNormal : TokenType::kUnused;
  }

  void write_byte_level() {
    const PreTokenizer* known = recognize(pipeline_.stages);
    if (!known) throw InputError("GGUF has no name that pintpot knows for the way this tokenizer cuts text into words");
    metadata_.add_text("tokenizer.ggml.model", kByteLevelModel);
    metadata_.add_text("tokenizer.ggml.pre", known->name());
    const auto merges = bpe_->merges();
    metadata_.add_texts(kMerges, merges.size(), [&](size_t rank) {
      return std::format("{} {}", *pipeline_.vocabulary.token(merges[rank].left),
                         *pipeline_.vocabulary.token(merges[rank].right));
    });
  }

  /// The first merge that makes a token gives its score.
  void write_sentencepiece() {
    const auto spelled = [&](std::string_view text) {
      std::string storage;
      std::string words;
      pipeline_.stages.pre_tokenizer.for_each_word(pipeline_.stages.normalizer.apply({text, true}, kMiB, storage),
                                                   [&](std::string_view word) { words += word; });
      return words;
    };
    const std::string sample = spelled("A  ﬁ\n");
    if (sample != "▁A▁▁ﬁ\n" && sample != "A▁▁ﬁ\n") {
      throw InputError("this tokenizer normalizes text before splitting it, which GGUF cannot store");
    }
    metadata_.add_text("tokenizer.ggml.model", kSentencePieceModel);
    metadata_.add_text("tokenizer.ggml.pre", "default");
    metadata_.add_flag("tokenizer.ggml.add_space_prefix", sample.starts_with("▁"));
    const auto merges = bpe_->merges();
    std::vector<float> scores(rows_, -static_cast<float>(merges.size()));
    for (size_t rank = merges.size(); rank-- > 0;) {
      if (is_row(merges[rank].result)) scores[merges[rank].result] = -static_cast<float>(rank);
    }
    metadata_.add_array<float>(kScores, ValueType::kF32, scores);
  }

  bool is_row(int64_t id) const { return id >= 0 && id < static_cast<int64_t>(rows_); }

  WrittenTokenizer write_roles(const ChatTemplateFiles& chat, const Config& generation, std::vector<TokenId> stops) {
    std::map<std::string, int64_t, std::less<>> ids;
    ids["bos_token"] = generation.get<int64_t>("bos_token_id", kNoToken);
    ids["eos_token"] = stops.empty() ? kNoToken : stops.front();
    for (const auto& [role, text] : chat.special_tokens) {
      if (text) ids[role] = pipeline_.find(*text);
    }
    const auto& [before, after] = pipeline_.frame;
    if (before.size() > 1 || after.size() > 1 || (!after.empty() && after.front() != ids["eos_token"])) {
      throw InputError("this tokenizer puts more around a text than a BOS and an EOS, which GGUF cannot store");
    }
    if (!before.empty()) ids["bos_token"] = before.front();
    metadata_.add_flag("tokenizer.ggml.add_bos_token", !before.empty());
    metadata_.add_flag("tokenizer.ggml.add_eos_token", !after.empty());
    for (const Names& role : token_roles()) {
      const auto id = ids.find(role.transformers);
      if (id != ids.end() && is_row(id->second)) metadata_.add_count(role.gguf, id->second);
    }

    WrittenTokenizer written{before.empty() ? "" : text_of(before.front())};
    write_stops(std::move(stops), static_cast<TokenId>(ids["eos_token"]), written);
    return written;
  }

  void write_stops(std::vector<TokenId> stops, TokenId eos, WrittenTokenizer& written) {
    std::erase_if(stops, [&](TokenId id) { return !is_row(id) || id == eos; });
    // llama.cpp has two more keys for stop tokens. Tokens that it would not recognize by their text get them first,
    // starting with the last, which fine-tuning added.
    std::vector<TokenId> keyed(stops.rbegin(), stops.rend());
    std::ranges::stable_partition(keyed, [&](TokenId id) { return !is_known_turn_end(text_of(id)); });
    for (size_t i = 0; i < keyed.size(); ++i) {
      if (i < 2) {
        metadata_.add_count(i == 0 ? "tokenizer.ggml.eot_token_id" : "tokenizer.ggml.eom_token_id", keyed[i]);
      } else if (!is_known_turn_end(text_of(keyed[i]))) {
        written.notes.push_back(
            std::format("llama.cpp has no key left for the stop token {}", dump_json(text_of(keyed[i]))));
      }
    }
    if (is_row(eos)) stops.insert(stops.begin(), eos);
    if (stops.size() > 1) metadata_.add_array<int32_t>(kStopIds, ValueType::kI32, stops);
    for (const TokenId id : stops) {
      if (pipeline_.added_tokens.find(id)) written.stops.push_back(text_of(id));
    }
  }

  const tokenizing::Pipeline& pipeline_;
  const tokenizing::Bpe* bpe_;
  size_t rows_;
  Metadata& metadata_;
};

}  // namespace

WrittenTokenizer write_tokenizer(const Tokenizer& tokenizer, const ChatTemplateFiles& chat, const Config& generation,
                                 std::vector<TokenId> stops, size_t rows, Metadata& metadata) {
  return TokenizerWriter(tokenizer, rows, metadata).write(chat, generation, std::move(stops));
}

}  // namespace pintpot::gguf
