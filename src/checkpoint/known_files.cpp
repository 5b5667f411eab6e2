#include "checkpoint/known_files.h"

#include <algorithm>
#include <sstream>

#include "checkpoint/adapter/tune_record.h"
#include "os/paths.h"
#include "util/json.h"
#include "util/strings.h"

namespace pintpot {
namespace {

using FileSink = FunctionRef<void(const std::string&)>;

/// transformers names a class as "module.Class".
void find_modules_in_configs(Repository& repository, FileSink found) {
  for (const char* name : {"config.json", "tokenizer_config.json", "preprocessor_config.json", "processor_config.json",
                           "video_preprocessor_config.json"}) {
    walk_if_present(repository, name, [&](JsonPath keys, const Json& value) {
      if (keys.empty() || !value.is_string() || (std::ranges::count(keys, "auto_map") == 0 && keys.back() != "impl"))
        return;
      const auto& reference = value.get_ref<const std::string&>();
      // "owner/repository--module.Class" often refers to this repository's own files.
      const size_t start = reference.find("--") == kNowhere ? 0 : reference.find("--") + 2;
      found(reference.substr(start, reference.find('.', start) - start) + ".py");
    });
  }
}

/// transformers loads a sibling only by a relative import. A tokenizer lists its files as "vocab_file": "NAME".
void find_files_in_code(const Path& code, FileSink found) {
  std::istringstream lines(read_file(code, 4 * kMiB));
  bool lists_modules = false;
  for (std::string line; std::getline(lines, line);) {
    line.resize(std::min(line.find('#'), line.size()));
    const bool opens = line.find('(') != kNowhere, closes = line.find(')') != kNowhere;
    std::ranges::replace_if(line, [](char c) { return std::string_view("(){},:\"'").find(c) != kNowhere; }, ' ');
    std::istringstream words(line);
    const bool continues = lists_modules;
    for (std::string before, word; words >> word; before = word) {
      if (before == "from" && word == ".") {
        lists_modules = true;
      } else if (before == "from" && word.starts_with('.')) {
        found(word.substr(1) + ".py");
      } else if (lists_modules && before != "as") {
        found(word + ".py");
      } else if (before == "vocab_file" || before == "merges_file") {
        found(word);
      }
    }
    lists_modules &= (opens || continues) && !closes;
  }
}

/// In lower case: the tokenizer's class, or if no config names one, the model's type.
std::string tokenizer_kind_of(Repository& repository) {
  std::string named, type;
  for (const char* name : {"config.json", "tokenizer_config.json"}) {
    walk_if_present(repository, name, [&](JsonPath keys, const Json& value) {
      if (keys.size() != 1 || !value.is_string()) return;
      if (keys[0] == "tokenizer_class") named = value.get<std::string>();
      if (keys[0] == "model_type") type = value.get<std::string>();
    });
  }
  return ascii_lower(named.empty() ? type : named);
}

/// Whether transformers' class for this kind of tokenizer declares a file of this name.
bool is_declared_by(std::string_view kind, std::string_view name) {
  if (name == "vocab.txt") {
    return fits_any(kind, {"bert*",       "distilbert*", "mobilebert*", "squeezebert*", "convbert*", "megatron-bert",
                           "phobert*",    "roc*bert*",   "electra*",    "ernie",        "funnel*",   "mpnet*",
                           "dpr*",        "splinter*",   "tapas*",      "esm*",         "roformer*", "layoutlm",
                           "layoutlmv2*", "lxmert*",     "cpmant*",     "*japanese*"});
  }
  if (name == "vocab.json") return fits_any(kind, {"m2m*", "marian*", "speech*text*", "wav2vec2*", "vits*"});
  if (name == "bpe.codes") return fits_any(kind, {"bertweet*", "phobert*"});
  return (name == "normalizer.json" && kind.starts_with("whisper")) ||  // not a model type
         (name == "emoji.json" && fits_any(kind, {"*japanese*"}));
}

/// Early files state no type, but only WordPiece has this setting.
bool has_word_pieces(Repository& repository) {
  bool found = false;
  walk_if_present(repository, "tokenizer.json", [&](JsonPath keys, const Json& /*value*/) {
    found |= keys.size() == 2 && keys[0] == "model" && keys[1] == "max_input_chars_per_word";
  });
  return found;
}

}  // namespace

bool fits_any(std::string_view name, std::initializer_list<std::string_view> patterns) {
  return std::ranges::any_of(patterns, [&](std::string_view pattern) {
    std::string spelt;
    for (const char c : pattern) spelt += c == '#' ? "[0-9]" : std::string(1, c);
    return matches_glob(spelt, std::string(name), {.matches_hidden = false});
  });
}

bool is_tokenizer_file(std::string_view name) {
  return std::ranges::count(kVocabularyFiles, name) > 0 ||
         fits_any(name, {"tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "merges.txt"});
}

bool is_template_file(std::string_view name) {
  return std::ranges::count(kTemplateFiles, name) > 0 || fits_any(name, {"additional_chat_templates/*.jinja"});
}

bool is_settings_file(std::string_view name) {
  return fits_any(name, {"generation_config.json", "preprocessor_config.json", "video_preprocessor_config.json",
                         "processor_config.json"});
}

bool is_licence_file(std::string_view name) {
  std::string stem = ascii_lower(std::string(name));
  if (stem.ends_with(".txt") || stem.ends_with(".md")) stem.resize(stem.rfind('.'));
  return fits_any(stem, {"licen[cs]e", "notice", "copying", "use_policy", "usage_policy", "model[-_]license",
                         "license[-_.]model", "license[-_.]code", "license[-_.]apache", "license[-_.]mit"});
}

bool is_sentence_module_folder(std::string_view name) {
  return fits_any(name, {"#_Pooling/", "#_Dense/", "#_Normalize/", "#_LayerNorm/", "#_Dropout/"});
}

bool is_side_file(std::string_view name) {
  const size_t inner = name.find('/') + 1;
  return is_tokenizer_file(name) || is_template_file(name) || is_settings_file(name) ||
         fits_any(name, {kTuneRecordFile, "quantize_config.json", "quant_config.json"}) ||
         // Tokenizers that only transformers reads.
         fits_any(name, {"*.tiktoken", "tiktoken.model", "tokenizer.model.v#", "tokenizer.model.v#m#",
                         "sentencepiece.model", "spm_char.model", "prophetnet.tokenizer", "source.spm", "target.spm",
                         "target_vocab.json", "vocab-src.json", "vocab-tgt.json", "entity_vocab.json", "bpe.codes",
                         "normalizer.json", "emoji.json", "byte_maps.json", "audio_tokenizer_config.json"}) ||
         // sentence-transformers' settings.
         fits_any(name, {"modules.json", "sentence_bert_config.json", "config_sentence_transformers.json"}) ||
         (is_sentence_module_folder(name.substr(0, inner)) &&
          fits_any(name.substr(inner), {"config.json", "model.safetensors", "pytorch_model.bin"}));
}

bool has_common_name(std::string_view name) {
  return fits_any(name, {"vocab.txt", "vocab.json", "merges.txt", "bpe.codes", "normalizer.json", "emoji.json"});
}

bool is_vouched_for(std::string_view name, const std::vector<std::string>& present) {
  const auto has = [&](std::string_view other) { return std::ranges::count(present, other) > 0; };
  if (name == "merges.txt") return has("vocab.json") || has("vocab-src.json");
  if (name == "vocab.json" && has("merges.txt")) return true;
  const auto is_vocabulary = [](const std::string& file) {
    return std::ranges::count(kVocabularyFiles, file) > 0 || fits_any(file, {"*.tiktoken", "tiktoken.model"});
  };
  return name.starts_with("vocab.") && has("tokenizer_config.json") &&
         std::ranges::count_if(present, is_vocabulary) == 1;
}

bool is_namesake(Repository& repository, std::string_view name) {
  return has_common_name(name) && !is_vouched_for(name, repository.list()) &&
         !is_declared_by(tokenizer_kind_of(repository), name) && !(name == "vocab.txt" && has_word_pieces(repository));
}

std::set<std::string> custom_code_of(Repository& repository) {
  const std::vector<std::string> present = repository.list();
  std::set<std::string> files;
  std::vector<std::string> unread;
  const auto found = [&](const std::string& name) {
    if (std::ranges::count(present, name) > 0 && files.insert(name).second && name.ends_with(".py")) {
      unread.push_back(name);
    }
  };
  if (std::ranges::none_of(present, [](const std::string& name) { return name.ends_with(".py"); })) return files;
  find_modules_in_configs(repository, found);
  while (!unread.empty()) {
    const Path code = repository.fetch(unread.back());
    unread.pop_back();
    find_files_in_code(code, found);
  }
  return files;
}

void walk_if_present(Repository& repository, const char* name, const JsonVisitor& visit) {
  if (const auto path = repository.fetch_if_present(name)) walk_json_file(*path, visit);
}

}  // namespace pintpot
