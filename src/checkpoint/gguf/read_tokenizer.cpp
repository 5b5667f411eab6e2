#include "checkpoint/gguf/read_tokenizer.h"

#include <algorithm>
#include <functional>

#include "checkpoint/gguf/pre_tokenizers.h"
#include "text/tokenizer/sentencepiece.h"

namespace pintpot::gguf {
namespace {

constexpr const char* kModel = "tokenizer.ggml.model";
constexpr const char* kPre = "tokenizer.ggml.pre";

/// Files state one EOS, so llama.cpp knows the others by their text.
constexpr auto kTurnEnds = std::to_array<std::string_view>({"<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>",
                                                            "<|endoftext|>", "<|end|>", "<end_of_turn>", "<EOT>"});
/// Only some of its versions know these.
constexpr auto kOtherTurnEnds = std::to_array<std::string_view>({"<eos>", "</s>", "<|eot|>", "<｜end▁of▁sentence｜>"});
constexpr size_t kMaxStops = 256;

bool is_sentencepiece(const Config& values) { return values.get<std::string>(kModel, "") == kSentencePieceModel; }

/// One number for each token.
std::vector<float> per_token(const Header& header, const char* key, float fallback) {
  std::vector<float> numbers = header.numbers(key);
  if (numbers.empty()) numbers.assign(header.length(kTokens), fallback);
  if (numbers.size() != header.length(kTokens)) throw header.values().error(key, "should have an item for each token");
  return numbers;
}

std::vector<TokenType> read_types(const Header& header, const Architecture& architecture) {
  std::vector<TokenType> types;
  types.reserve(header.length(kTokens));
  for (const float type : per_token(header, kTokenTypes, 1)) {
    if (type < 0 || type > static_cast<float>(TokenType::kByte)) {
      throw header.values().error(kTokenTypes, std::format("holds the unknown type {}", type));
    }
    types.push_back(static_cast<TokenType>(type));
  }
  if (architecture.turn_tokens.empty()) return types;
  size_t id = 0;
  header.for_each_text(kTokens, [&](std::string_view token) {
    TokenType& type = types[id++];
    if (type == TokenType::kNormal && std::ranges::count(architecture.turn_tokens, token) > 0)
      type = TokenType::kControl;
  });
  return types;
}

/// Converters write -1, as a signed or unsigned number, for none.
std::optional<int64_t> token_id(const Header& header, std::string_view key) {
  auto id = header.values().find<int64_t>(key);
  if (!id && is_sentencepiece(header.values())) {
    if (key.ends_with(".unknown_token_id")) id = 0;
    if (key.ends_with(".bos_token_id")) id = 1;
    if (key.ends_with(".eos_token_id")) id = 2;
  }
  if (!id || *id == -1 || *id == UINT32_MAX) return std::nullopt;
  if (const uint64_t count = header.length(kTokens); *id < 0 || (count > 0 && static_cast<uint64_t>(*id) >= count)) {
    throw header.values().error(key, "is outside the vocabulary");
  }
  return id;
}

std::string as_json(std::string_view text) { return dump_json(text); }

class TokenizerJsonWriter {
 public:
  TokenizerJsonWriter(const Header& header, const Architecture& architecture, MemoryFile& file)
      : header_(header),
        values_(header.values()),
        architecture_(architecture),
        file_(file),
        types_(read_types(header, architecture)) {}

  uint64_t write() {
    if (!is_sentencepiece(values_)) choose_pre_tokenizer();
    // Ollama's Gemma 3 lists a token for images that has no row.
    if (const auto table = header_.tensors().find("token_embd.weight"); table != header_.tensors().end()) {
      while (types_.size() > table->second.shape.front() && types_.back() != TokenType::kNormal) types_.pop_back();
    }
    // Converters pad the vocabulary to the embedding's row count.
    while (!types_.empty() && types_.back() == TokenType::kUnused) types_.pop_back();
    size_t id = 0;
    header_.for_each_text(kTokens, [&](std::string_view token) {
      if (id < types_.size()) naming(values_.source(), [&] { tables_.vocabulary.add(token, id++); });
    });

    file_.append(R"({"version":"1.0","truncation":null,"padding":null,"added_tokens":[)");
    write_added_tokens();
    file_.append(std::format(R"(],{},"post_processor":{},"model":{{"type":"BPE",{},"vocab":{{)", stages(),
                             dump_json(post_processor()), model_options()));
    write_vocabulary();
    file_.append(R"(},"merges":[)");
    pre_tokenizer_ ? write_listed_merges() : write_scored_merges();
    file_.append("]}}\n");
    // The tables grow by doubling. Each token also has a type, a score and a place in their order.
    return 3 * tables_.vocabulary.memory_bytes() + 24 * header_.length(kTokens);
  }

 private:
  void choose_pre_tokenizer() {
    if (values_.get<std::string>(kModel) != kByteLevelModel) {
      throw values_.error(kModel, "is not implemented; pintpot reads gpt2 (byte-level BPE) and llama (SentencePiece)");
    }
    const auto name = values_.get<std::string>(kPre, "default");
    if (name == "default") {
      throw values_.error(kPre, "names no pre-tokenizer. The file is from an old converter: get a new one");
    }
    pre_tokenizer_ = find_pre_tokenizer(name);
    if (!pre_tokenizer_) throw values_.error(kPre, "is a pre-tokenizer that is not implemented");
    if (!values_.has(kMerges)) throw values_.error(kMerges, "is missing");
  }

  std::string_view text_of(int64_t id) const { return tables_.vocabulary.token(id).value_or(""); }
  bool is_last_of_its_text(size_t id) const {
    return !text_of(id).empty() && tables_.vocabulary.find(text_of(id)) == static_cast<TokenId>(id);
  }

  void append_item(std::string_view item, bool& is_first) {
    file_.append(std::exchange(is_first, false) ? "" : ",");
    file_.append(item);
    if (file_.size() > kMaxFileBytes) {
      throw InputError("{}: the tokenizer is past the limit of {}", values_.source(), format_size(kMaxFileBytes));
    }
  }

  void write_added_tokens() {
    const std::vector<std::string_view>& unstripped = architecture_.rstrips_all_tokens_but;
    bool is_first = true;
    for (size_t id = 0; id < types_.size(); ++id) {
      const bool is_special = types_[id] == TokenType::kControl || types_[id] == TokenType::kUnknown;
      if ((!is_special && types_[id] != TokenType::kUserDefined) || !is_last_of_its_text(id)) continue;
      const std::string_view text = text_of(id);
      const bool strips = !pre_tokenizer_ && !unstripped.empty() && std::ranges::count(unstripped, text) == 0;
      append_item(std::format(R"({{"id":{},"content":{},"single_word":false,"lstrip":false,"rstrip":{},)"
                              R"("normalized":false,"special":{}}})",
                              id, as_json(text), strips, is_special),
                  is_first);
    }
  }

  std::string stages() const {
    if (pre_tokenizer_) {
      return std::format(R"("normalizer":{},"pre_tokenizer":{},"decoder":{{"type":"ByteLevel",)"
                         R"("add_prefix_space":true,"trim_offsets":true,"use_regex":true}})",
                         pre_tokenizer_->composes ? R"({"type":"NFC"})" : "null", dump_json(pre_tokenizer_->stage()));
    }
    if (values_.get("tokenizer.ggml.remove_extra_whitespaces", false)) {
      throw values_.error("tokenizer.ggml.remove_extra_whitespaces", "is not implemented");
    }
    const bool prefixes = values_.get("tokenizer.ggml.add_space_prefix", architecture_.adds_space_prefix);
    // Mistral's templates write the space after their control tokens themselves, so a second one would be wrong.
    const auto instruction = tables_.vocabulary.find("[INST]");
    const bool is_mistral =
        prefixes && instruction != tokenizing::kNoToken && types_[instruction] == TokenType::kControl;
    return std::format(
        R"("normalizer":{{"type":"Sequence","normalizers":[{})"
        R"({{"type":"Replace","pattern":{{"String":" "}},"content":"▁"}}]}},"pre_tokenizer":{},)"
        R"("decoder":{{"type":"Sequence","decoders":[)"
        R"({{"type":"Replace","pattern":{{"String":"▁"}},"content":" "}},)"
        R"({{"type":"ByteFallback"}},{{"type":"Fuse"}}{}]}})",
        prefixes && !is_mistral ? R"({"type":"Prepend","prepend":"▁"},)" : "",
        is_mistral ? R"({"type":"Metaspace","replacement":"▁","prepend_scheme":"always","split":false})" : "null",
        prefixes ? R"(,{"type":"Strip","content":" ","start":1,"stop":0})" : "");
  }

  Json post_processor() const {
    Json single = Json::array();
    Json tokens = Json::object();
    const auto add_part = [&](const char* kind, std::string_view id) {
      single.emplace_back()[kind] = {{"id", id}, {"type_id", 0}};
    };
    const auto add_if_asked = [&](std::string_view role, bool fallback) {
      const auto id = token_id(header_, std::format("tokenizer.ggml.{}_token_id", role));
      if (!id || !values_.get(std::format("tokenizer.ggml.add_{}_token", role), fallback)) return;
      const std::string_view text = text_of(*id);
      add_part("SpecialToken", text);
      tokens[text] = {{"id", text}, {"ids", Json::array({*id})}, {"tokens", Json::array({text})}};
    };
    add_if_asked("bos", !pre_tokenizer_ || pre_tokenizer_->adds_bos);
    add_part("Sequence", "A");
    add_if_asked("eos", false);
    Json pair = single;
    for (Json part : single) {
      part.front()["type_id"] = 1;
      if (part.contains("Sequence")) part.front()["id"] = "B";
      pair.push_back(std::move(part));
    }
    return {{"type", "TemplateProcessing"}, {"single", single}, {"pair", pair}, {"special_tokens", tokens}};
  }

  std::string model_options() const {
    if (pre_tokenizer_) return std::format(R"("ignore_merges":{})", pre_tokenizer_->ignores_merges);
    const auto unknown = token_id(header_, "tokenizer.ggml.unknown_token_id");
    return std::format(R"("unk_token":{},"fuse_unk":true,"byte_fallback":true)",
                       unknown ? as_json(text_of(*unknown)) : "null");
  }

  void write_vocabulary() {
    bool is_first = true;
    for (size_t id = 0; id < types_.size(); ++id) {
      if (is_last_of_its_text(id)) append_item(std::format("{}:{}", as_json(text_of(id)), id), is_first);
    }
  }

  void write_listed_merges() {
    bool is_first = true;
    header_.for_each_text(kMerges, [&](std::string_view merge) { append_item(as_json(merge), is_first); });
  }

  /// SentencePiece merges the adjacent pair that makes the highest-scoring token.
  void write_scored_merges() {
    const std::vector<float> scores = per_token(header_, kScores, 0);
    const auto is_text = [&](TokenId id) {
      return types_[id] == TokenType::kNormal || types_[id] == TokenType::kUserDefined;
    };
    std::vector<TokenId> order;
    order.reserve(types_.size());
    for (TokenId id = 0; id < std::ssize(types_); ++id) {
      if (is_text(id) && is_last_of_its_text(id)) order.push_back(id);
    }
    std::ranges::stable_sort(order, std::greater(), [&](TokenId id) { return scores[id]; });
    const tokenizing::Vocabulary& vocabulary = tables_.vocabulary;
    bool is_first = true;
    for (const TokenId id : order) {
      tokenizing::add_merges_into(id, is_text, tables_);
      for (const auto& [left, right] : tables_.merges) {
        append_item(std::format("[{},{}]", as_json(vocabulary.mentioned(left)), as_json(vocabulary.mentioned(right))),
                    is_first);
      }
      tables_.merges.clear();
    }
  }

  static constexpr uint64_t kMaxFileBytes = 128 * kMiB;

  const Header& header_;
  const Config& values_;
  const Architecture& architecture_;
  MemoryFile& file_;
  std::vector<TokenType> types_;
  /// Null for SentencePiece.
  const PreTokenizer* pre_tokenizer_ = nullptr;
  tokenizing::ModelTables tables_;
};

}  // namespace

bool is_known_turn_end(std::string_view token) { return std::ranges::count(kTurnEnds, token) > 0; }

TokenSettings::TokenSettings(const Header& header, const Architecture& architecture)
    : tokenizer_config({{"tokenizer_class", "PreTrainedTokenizerFast"}, {"clean_up_tokenization_spaces", false}}) {
  std::vector<int64_t> stops;
  const auto add_stop = [&](std::optional<int64_t> id) {
    if (id && std::ranges::count(stops, *id) == 0 && stops.size() < kMaxStops) stops.push_back(*id);
  };
  for (const char* role : {"eos", "eot", "eom"}) {
    add_stop(token_id(header, std::format("tokenizer.ggml.{}_token_id", role)));
  }
  if (header.length(kStopIds) > kMaxStops) throw header.values().error(kStopIds, "has too many items");
  for (const float id : header.numbers(kStopIds)) {
    if (id >= 0 && id < static_cast<float>(header.length(kTokens))) add_stop(static_cast<int64_t>(id));
  }
  std::multimap<int64_t, std::string_view> roles;
  for (const Names& role : token_roles()) {
    const auto id = token_id(header, role.gguf);
    if (id) roles.emplace(*id, role.transformers);
    // Null stops transformers' tokenizer class from adding its default token.
    tokenizer_config[role.transformers] = nullptr;
    if (role.transformers != "unk_token") ids[std::format("{}_id", role.transformers)] = id ? Json(*id) : Json();
  }

  const std::vector<TokenType> types = read_types(header, architecture);
  int64_t id = 0;
  header.for_each_text(kTokens, [&](std::string_view token) {
    // Gemma has </s> among its HTML tags.
    const bool is_reserved =
        types[id] == TokenType::kControl || (types[id] == TokenType::kUserDefined && token != "</s>");
    if (is_reserved && (is_known_turn_end(token) || std::ranges::count(kOtherTurnEnds, token) > 0)) add_stop(id);
    has_turn_token |= !architecture.turn_tokens.empty() && token == architecture.turn_tokens.front();
    for (auto [role, end] = roles.equal_range(id++); role != end; ++role) tokenizer_config[role->second] = token;
  });
  if (stops.size() > 1) ids["eos_token_id"] = stops;
  if (stops.size() == 1) ids["eos_token_id"] = stops.front();
}

uint64_t write_tokenizer_json(const Header& header, const Architecture& architecture, MemoryFile& file) {
  return TokenizerJsonWriter(header, architecture, file).write();
}

}  // namespace pintpot::gguf
