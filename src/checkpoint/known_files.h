#pragma once

#include <array>
#include <set>
#include <string>
#include <string_view>

#include "checkpoint/repository.h"
#include "pintpot/json.h"

// Which files are known to belong to a model. No other file is ever copied from beside one, or removed with one.
namespace pintpot {

/// Whether a name fits one of the shell's patterns, in which `#` stands for a digit.
bool fits_any(std::string_view name, std::initializer_list<std::string_view> patterns);

/// A tokenizer can be built from any one of these.
constexpr auto kVocabularyFiles =
    std::to_array<std::string_view>({"tokenizer.json", "tokenizer.model", "spiece.model", "sentencepiece.bpe.model",
                                     "spm.model", "vocab.json", "vocab.txt", "tekken.json"});
/// Each holds the default chat template.
constexpr auto kTemplateFiles = std::to_array<std::string_view>({"chat_template.jinja", "chat_template.json"});

/// A vocabulary, or a tokenizer's settings, merges or added tokens.
bool is_tokenizer_file(std::string_view name);
bool is_template_file(std::string_view name);
/// Generation or preprocessing settings.
bool is_settings_file(std::string_view name);
bool is_licence_file(std::string_view name);

/// Any of the above except a license, or another small file with a standard name. It excludes config.json.
bool is_side_file(std::string_view name);
/// A folder in which sentence-transformers keeps one of a model's modules, such as "1_Pooling/".
bool is_sentence_module_folder(std::string_view name);

/// Whether the name is generic, like vocab.txt: some tokenizers use it, but so might a user's own file.
bool has_common_name(std::string_view name);
/// Whether the other files' names show that a file with a generic name belongs to the tokenizer.
bool is_vouched_for(std::string_view name, const std::vector<std::string>& present);
/// Whether a file has a generic tokenizer name, but this repository's tokenizer does not use it.
bool is_namesake(Repository& repository, std::string_view name);

/// The Python files that a model's configs name, those that they import in turn, and the vocabularies that they name.
std::set<std::string> custom_code_of(Repository& repository);

/// walk_json_file() on one of a repository's files, if it has that file.
void walk_if_present(Repository& repository, const char* name, const JsonVisitor& visit);

}  // namespace pintpot
