#pragma once

#include <array>
#include <set>
#include <string>
#include <string_view>

#include "checkpoint/repository.h"

// Which files are known to belong to a model. No other file is ever copied from beside one, or removed with one.
namespace pintpot {

/// Whether a name fits one of the shell's patterns, in which `#` stands for a digit.
bool fits_any(std::string_view name, std::initializer_list<std::string_view> patterns);

/// Each is enough to make a tokenizer of.
constexpr auto kVocabularyFiles =
    std::to_array<std::string_view>({"tokenizer.json", "tokenizer.model", "spiece.model", "sentencepiece.bpe.model",
                                     "spm.model", "vocab.json", "vocab.txt", "tekken.json"});
/// Each holds the default chat template.
constexpr auto kTemplateFiles = std::to_array<std::string_view>({"chat_template.jinja", "chat_template.json"});

/// A vocabulary, or what goes with one.
bool is_tokenizer_file(std::string_view name);
bool is_template_file(std::string_view name);
/// For generating, and for preparing inputs.
bool is_settings_file(std::string_view name);
bool is_licence_file(std::string_view name);

/// Any of the above but a licence, or another small file with a standard name. Not config.json.
bool is_side_file(std::string_view name);

/// Whether only some kinds of tokenizer have a file of this name, which people also give to their own: vocab.txt, say.
bool has_common_name(std::string_view name);
/// Whether the names of the files beside it are enough to show that such a file is the tokenizer's.
bool is_vouched_for(std::string_view name, const std::vector<std::string>& present);
/// Whether a file has such a name, but the repository's tokenizer is of a kind that has no use for it.
bool is_namesake(Repository& repository, std::string_view name);

/// The Python files that a model's configs name, those that they import in turn, and the vocabularies that they name.
std::set<std::string> custom_code_of(Repository& repository);

}  // namespace pintpot
