#include "text/tokenizer/loader.h"

#include <algorithm>
#include <map>
#include <utility>

#include "os/memory.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/classes.h"
#include "text/tokenizer/corrections.h"
#include "text/tokenizer/json_files.h"
#include "text/tokenizer/json_stages.h"
#include "text/tokenizer/ranks.h"
#include "text/tokenizer/renumbered.h"
#include "text/tokenizer/sentencepiece.h"
#include "text/tokenizer/special_tokens.h"
#include "text/tokenizer/unigram.h"
#include "text/tokenizer/word_patterns.h"
#include "text/tokenizer/wordpiece.h"

namespace pintpot::tokenizing {
namespace {

using enum Class;

std::optional<Path> find_sentencepiece(FileFinder find) {
  for (const char* name : {"tokenizer.model", "spiece.model", "sentencepiece.bpe.model"}) {
    if (auto path = find(name)) return path;
  }
  return std::nullopt;
}

class Loader {
 public:
  Loader(FileFinder find, FamilyLookup family, TokenRules rules)
      : find_(find), settings_(Settings::read(find, family, rules)) {
    pipeline_->rules = rules;
  }

  std::unique_ptr<Pipeline> load() {
    if (!read_files()) return nullptr;
    blame(source_, [&] { build_model(); });
    if (class_ == kM2M100) renumber();
    blame(settings_.path, [&] {
      add_tokens(class_, settings_, file_tokens_, *pipeline_);
      choose_frame(class_, settings_, has_tokenizer_json_, *pipeline_);
      pipeline_->eos_token = settings_.token("eos_token");
      if (cleans_up_spaces()) {
        pipeline_->stages.decoder.add_fuse();
        pipeline_->stages.decoder.add_clean_up();
      }
    });
    count_memory();
    return std::move(pipeline_);
  }

 private:
  /// transformers ignores this setting for the BPE of the tokenizers library.
  bool cleans_up_spaces() const {
    const bool is_bpe = pipeline_->stages.model.kind == ModelOptions::Kind::kBpe;
    return (!is_bpe || class_ == kM2M100) && settings_.flag("clean_up_tokenization_spaces");
  }

  void use_class_stages(std::optional<CharacterMap> character_map) {
    blame(settings_.path,
          [&] { pipeline_->stages = class_stages(class_, settings_, std::move(character_map), tables_.vocabulary); });
  }

  bool read_files() {
    if (const auto json = find_("tokenizer.json")) {
      source_ = *json;
      blame(source_, [&] { read_json(); });
      return true;
    }
    const Class named = choose_class(settings_, false);
    const auto model = named == kBert ? std::nullopt : find_sentencepiece(find_);
    const auto vocabulary = model ? std::nullopt : find_(named == kBert ? "vocab.txt" : "vocab.json");
    if (!model && !vocabulary) return read_tekken_if_present();
    class_ = named;
    settings_.assume(default_tokens(class_));
    source_ = model ? *model : *vocabulary;
    if (class_ == kOther) {
      throw InputError("{}: {} is not implemented without a tokenizer.json", source_.string(),
                       settings_.tokenizer_class);
    }
    if (model) {
      blame(source_, [&] {
        check_file(source_);
        class_ == kChatGlm4 || is_rank_file(source_) ? read_ranks() : read_sentencepiece();
      });
    } else if (class_ == kBert) {
      read_vocab_txt(source_, tables_.vocabulary);
      use_class_stages(std::nullopt);
    } else {
      read_vocab_and_merges();
    }
    return true;
  }

  void read_json() {
    has_tokenizer_json_ = true;
    TokenizerJson file = read_tokenizer_json(source_, tables_);
    Json& root = file.stages.root;
    scratch_bytes_ += file.stages.memory_bytes + file.added_tokens.memory_bytes();
    class_ = choose_class(settings_, is_byte_level(root));
    if (!settings_.lists_added_tokens) settings_.added_tokens.add(file.added_tokens);
    assume_tokens_that_exist(file.added_tokens);
    if (class_ == kM2M100 || class_ == kChatGlm || class_ == kChatGlm4) class_ = kGeneric;
    pipeline_->frame = parse_frame(root);
    const bool follows_class = class_outranks_file(class_, settings_, root);
    if (follows_class) {
      use_class_stages(has_character_map(class_) ? parse_character_map(root) : std::nullopt);
    } else {
      correct_stages(class_, settings_, tables_.vocabulary, root);
      pipeline_->stages = parse_stages(root, tables_);
    }
    // Early Llama files normalize `</s>` to `▁</s>`, which leaves it as text after a word.
    file_tokens_.match_special_raw = class_ == kLlama && !follows_class;
    if (!follows_class || !settings_.is_format_1()) file_tokens_.added = std::move(file.added_tokens);
  }

  /// A class's default token that the files lack would get an id that the model has never seen.
  void assume_tokens_that_exist(const TokenList& added) {
    const Json defaults = default_tokens(class_);
    for (const auto& entry : defaults.items()) {
      const std::string& text = entry.value().get_ref<const std::string&>();
      bool exists = settings_.is_format_1() || tables_.vocabulary.find(text) != kNoToken;
      const auto look = [&](int64_t, const AddedToken& token) { exists |= token.content == text; };
      added.for_each(look);
      settings_.added_tokens.for_each(look);
      if (exists) settings_.assume({{entry.key(), text}});
    }
  }

  bool read_tekken_if_present() {
    const auto path = find_("tekken.json");
    if (!path) return false;
    source_ = *path;
    blame(source_, [&] { pipeline_->stages = read_tekken(source_, tables_, file_tokens_.added, scratch_bytes_); });
    scratch_bytes_ += file_tokens_.added.memory_bytes();
    settings_.assume({{"bos_token", "<s>"}, {"eos_token", "</s>"}});
    return true;
  }

  /// A tiktoken file holds neither the special tokens nor the split pattern, which GLM-4 and Llama 3 share.
  void read_ranks() {
    const bool is_llama3 = settings_.has_bos(settings_.family.tiktoken_bos);
    if (class_ != kChatGlm4 && !(is_llama3 && settings_.lists_added_tokens)) {
      throw InputError(
          "tiktoken's ranks are read only for GLM-4 and Llama 3, beside a tokenizer_config.json that names the special "
          "tokens");
    }
    if (is_llama3) settings_.values["unk_token"] = nullptr;  // It often names Llama 2's class.
    pipeline_->stages = read_rank_file(source_, kLlama3Words, tables_);
  }

  void read_vocab_and_merges() {
    const auto merges = find_("merges.txt");
    if (!merges) throw InputError("{}: there is no merges.txt beside it", source_.string());
    if (class_ != kGpt2 && class_ != kRoberta && class_ != kQwen2 && class_ != kQwen35) {
      throw InputError("{}: tokenizer_config.json must name a byte-level tokenizer_class, such as GPT2Tokenizer",
                       source_.string());
    }
    scratch_bytes_ += read_vocab_json(source_, tables_.vocabulary);
    read_merges_txt(*merges, tables_);
    use_class_stages(std::nullopt);
  }

  void read_sentencepiece() {
    const SentencePieceModel model(source_);
    if (class_ == kGeneric || (class_ == kLlama && !settings_.is_format_1())) {
      convert_sentencepiece(model);
    } else if (class_ == kM2M100 || class_ == kChatGlm) {
      model.for_each_token([&](const SentencePieceModel::Token& token) { append_token(token.text, token.score); });
      pipeline_->stages = model.convert(tables_, PreTokenizer::Prepend::kAlways, CharacterMap::Matching::kLongest);
    } else {
      take_sentencepiece_tokens(model);
      use_class_stages(model.character_map());
    }
    scratch_bytes_ += model.memory_bytes() + 2 * sizeof(TokenId) * tables_.scores.size();
  }

  void append_token(std::string_view text, double score) {
    tables_.vocabulary.add(text, tables_.scores.size());
    tables_.scores.push_back(score);
  }

  void note_reserved(const SentencePieceModel::Token& token, bool with_user_defined) {
    using enum SentencePieceModel::Type;
    if (token.type == kControl || (token.type == kUserDefined && with_user_defined)) {
      file_tokens_.reserved.push_back({.content = std::string(token.text), .special = token.type == kControl});
    }
  }

  /// Without `legacy`, text after a special token gets no leading space.
  PreTokenizer::Prepend leading_spaces() const {
    using enum PreTokenizer::Prepend;
    if (settings_.is_format_1()) return settings_.flag("legacy", true) ? kAlways : kFirst;
    if (!settings_.flag("add_prefix_space", true)) return kNever;
    return settings_.flag("legacy", true) ? kAlways : kStart;
  }

  void convert_sentencepiece(const SentencePieceModel& model) {
    // The settings may rename placeholders, as Mistral's "[control_8]".
    std::map<int64_t, std::string_view> names;
    settings_.added_tokens.for_each([&](int64_t id, const AddedToken& token) { names[id] = token.content; });
    model.for_each_token([&](const SentencePieceModel::Token& token) {
      const auto name = names.find(std::ssize(tables_.scores));
      append_token(name == names.end() ? token.text : name->second, token.score);
      if (name == names.end()) note_reserved(token, false);
    });
    pipeline_->stages = model.convert(tables_, leading_spaces(), CharacterMap::Matching::kByGrapheme);
    file_tokens_.match_raw_text = model.adds_dummy_prefix();
    settings_.assume(
        {{"bos_token", model.bos_token}, {"eos_token", model.eos_token}, {"unk_token", model.unknown_token}});
  }

  void take_sentencepiece_tokens(const SentencePieceModel& model) {
    // fairseq puts its own four tokens first.
    if (class_ == kNllb || class_ == kXlmRoberta) {
      for (const char* role : {"bos_token", "pad_token", "eos_token", "unk_token"}) {
        append_token(settings_.token(role).value_or(""), 0);
      }
    }
    model.for_each_token([&](const SentencePieceModel::Token& token) {
      if (tables_.vocabulary.find(token.text) == kNoToken) append_token(token.text, token.score);
      note_reserved(token, class_ != kT5);
    });
    if (class_ == kT5) {
      const std::vector<AddedToken> tokens = sentinel_tokens(settings_);
      for (auto token = tokens.rbegin(); token != tokens.rend(); ++token) append_token(token->content, 0);
    } else if (class_ != kXlmRoberta) {
      for (TokenId id = 0; id < tables_.vocabulary.end(); ++id) {
        add_merges_into(id, [](TokenId) { return true; }, tables_);
      }
    }
  }

  void build_model() {
    Vocabulary& vocabulary = tables_.vocabulary;
    if (vocabulary.count() == 0) throw InputError("the vocabulary is empty");
    // Vectors that grow by doubling leave as much freed memory behind as they hold.
    growth_bytes_ = 2 * (vocabulary.memory_bytes() + heap_bytes(tables_.scores));
    vocabulary.shrink_to_fit();
    release_freed_memory();
    const ModelOptions& options = pipeline_->stages.model;
    if (options.kind == ModelOptions::Kind::kBpe) {
      pipeline_->model = std::make_unique<Bpe>(tables_, options);
    } else if (options.kind == ModelOptions::Kind::kWordPiece) {
      pipeline_->model = std::make_unique<WordPiece>(vocabulary, options);
    } else {
      pipeline_->model = std::make_unique<Unigram>(tables_, options);
      scratch_bytes_ += PrefixTree::building_bytes(vocabulary.count());
    }
    pipeline_->vocabulary = std::move(vocabulary);
  }

  /// M2M100 takes its ids from vocab.json.
  void renumber() {
    const ModelOptions& options = pipeline_->stages.model;
    const auto path = find_("vocab.json");
    if (!path) throw InputError("{}: there is no vocab.json beside it", source_.string());
    if (options.byte_fallback) throw InputError("{}: byte fallback is not implemented for M2M100", source_.string());
    Vocabulary vocabulary;
    scratch_bytes_ += read_vocab_json(*path, vocabulary);
    scratch_bytes_ += 2 * vocabulary.memory_bytes();
    vocabulary.shrink_to_fit();
    const TokenId unknown = vocabulary.find("<unk>");
    if (unknown == kNoToken) throw InputError("{}: there is no <unk>", path->string());
    pipeline_->model = std::make_unique<Renumbered>(std::move(pipeline_->model),
                                                    std::exchange(pipeline_->vocabulary, std::move(vocabulary)),
                                                    *options.unknown_token, unknown);
  }

  void count_memory() {
    scratch_bytes_ += 2 * pipeline_->added_tokens.memory_bytes();
    // A deque's blocks and their index cost a little more than their contents.
    const uint64_t merge_bytes = tables_.merges.size() * (sizeof(ModelTables::Merge) + 1);
    const uint64_t reading = growth_bytes_ + pipeline_->vocabulary.memory_bytes();
    const uint64_t building = pipeline_->memory_bytes() + heap_bytes(tables_.scores);
    pipeline_->loading_bytes = std::max(reading, building) + merge_bytes + scratch_bytes_ + settings_.memory_bytes +
                               settings_.added_tokens.memory_bytes();
  }

  FileFinder find_;
  Settings settings_;
  Class class_ = kGeneric;
  Path source_;  // of the vocabulary
  bool has_tokenizer_json_ = false;
  ModelTables tables_;
  FileTokens file_tokens_;
  uint64_t scratch_bytes_ = 0;  // taken at any time during the load
  uint64_t growth_bytes_ = 0;   // taken by the tables before they are shrunk
  std::unique_ptr<Pipeline> pipeline_ = std::make_unique<Pipeline>();
};

}  // namespace

std::unique_ptr<Pipeline> load_pipeline(FileFinder find, FamilyLookup family, TokenRules rules) {
  return Loader(find, family, rules).load();
}

}  // namespace pintpot::tokenizing
