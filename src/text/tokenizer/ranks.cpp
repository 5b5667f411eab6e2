#include "text/tokenizer/ranks.h"

#include <array>
#include <format>

#include "os/file_stream.h"
#include "text/tokenizer/byte_spelling.h"
#include "text/tokenizer/document.h"
#include "text/tokenizer/sentencepiece.h"
#include "util/strings.h"

namespace pintpot::tokenizing {
namespace {

/// The default special tokens of a tekken.json that lists none.
constexpr auto kOldTekkenTokens = std::to_array<std::string_view>({"<unk>",
                                                                   "<s>",
                                                                   "</s>",
                                                                   "[INST]",
                                                                   "[/INST]",
                                                                   "[AVAILABLE_TOOLS]",
                                                                   "[/AVAILABLE_TOOLS]",
                                                                   "[TOOL_RESULTS]",
                                                                   "[/TOOL_RESULTS]",
                                                                   "[TOOL_CALLS]",
                                                                   "[IMG]",
                                                                   "<pad>",
                                                                   "[IMG_BREAK]",
                                                                   "[IMG_END]",
                                                                   "[PREFIX]",
                                                                   "[MIDDLE]",
                                                                   "[SUFFIX]",
                                                                   "[SYSTEM_PROMPT]",
                                                                   "[/SYSTEM_PROMPT]",
                                                                   "[TOOL_CONTENT]"});
constexpr int32_t kMostTekkenSpecials = 100'000;

using RankLine = std::array<char, 2 * kMaxTokenBytes>;

std::string byte_level_token(std::string_view base64) {
  std::string token;
  append_byte_level(decode_base64(base64, "a token"), token);
  if (token.empty()) throw InputError("a token is empty");
  return token;
}

/// A line's token and rank, if it has that shape.
std::optional<std::pair<std::string_view, int64_t>> parse_rank_line(std::string_view line) {
  if (line.ends_with('\r')) line.remove_suffix(1);
  const size_t space = line.find(' ');
  if (space == std::string_view::npos) return std::nullopt;
  const auto rank = parse_number<int64_t>(line.substr(space + 1));
  if (!rank) return std::nullopt;
  return std::pair(line.substr(0, space), *rank);
}

/// The tokens from `first` on are in the order of their ranks.
Stages merge_by_rank(TokenId first, std::string_view words, ModelTables& tables) {
  for (int byte = 0; byte < 256; ++byte) {
    std::string token;
    append_byte_level(std::string(1, static_cast<char>(byte)), token);
    if (tables.vocabulary.find(token) == kNoToken) throw InputError("there is no token for the byte 0x{:02X}", byte);
  }
  for (TokenId id = first; id < tables.vocabulary.end(); ++id) {
    if (tables.vocabulary.token(id)) add_merges_into(id, [&](TokenId part) { return part >= first; }, tables);
  }
  Stages stages{.model = {.ignore_merges = true}};
  stages.pre_tokenizer.add_split(Pattern::regex(words), PreTokenizer::Matches::kIsolated);
  stages.pre_tokenizer.add_byte_level(false, false);
  stages.decoder.add_byte_level();
  return stages;
}

std::string tekken_special_token(const Json& listed, size_t id) {
  if (listed.is_null() && id < kOldTekkenTokens.size()) return std::string(kOldTekkenTokens[id]);
  if (id >= listed.size()) return std::format("<SPECIAL_{}>", id);
  if (listed.at(id).at("rank") != id) throw InputError("the special tokens are not in the order of their ranks");
  return listed.at(id).at("token_str");
}

}  // namespace

bool is_rank_file(const Path& path) {
  FileStream file(path);
  RankLine line;
  return file.getline(line.data(), line.size()) && parse_rank_line(line.data());
}

Stages read_rank_file(const Path& path, std::string_view words, ModelTables& tables) {
  FileStream file(path);
  RankLine line;
  for (size_t number = 1; file.getline(line.data(), line.size()); ++number) {
    if (line[0] == '\0' || line[0] == '\r') continue;
    const auto entry = parse_rank_line(line.data());
    if (!entry) throw InputError("line {} is not a token in base64 and its rank", number);
    tables.vocabulary.add(byte_level_token(entry->first), entry->second);
  }
  if (!file.eof()) throw InputError("a line is longer than {} bytes", line.size());
  return merge_by_rank(0, words, tables);
}

Stages read_tekken(const Path& path, ModelTables& tables, TokenList& special, uint64_t& scratch_bytes) {
  // Ids depend on settings that may come last in the file, so the tokens are first added without ids. Their handles are
  // their ranks.
  Vocabulary& vocabulary = tables.vocabulary;
  int64_t ranks = 0;
  int64_t spelled = 0;
  const Document file = read_document(path, [&](JsonPath keys, const Json& value) {
    if (keys[0] != "vocab") return keys[0] != "config" && keys[0] != "special_tokens";
    if (keys.size() != 3) return true;
    const bool is_misplaced =
        (keys[2] == "rank" && value != ranks++) ||
        (keys[2] == "token_bytes" && vocabulary.mention(byte_level_token(value.get<std::string>())) != spelled++);
    if (is_misplaced) throw InputError("the tokens are not distinct and in the order of their ranks");
    return true;
  });
  scratch_bytes += file.memory_bytes;

  const Json& config = file.root.at("config");
  const int32_t specials = whole_number(config.at("default_num_special_tokens"));
  const int32_t size = whole_number(config.at("default_vocab_size"));
  const Json& listed = member(file.root, "special_tokens");
  if (specials < std::ssize(listed) || specials > std::min(size, kMostTekkenSpecials) || size - specials > spelled) {
    throw InputError("{} tokens, {} of them special, do not fit the file's lists", size, specials);
  }
  for (TokenId id = 0; id < specials; ++id) {
    const std::string token = tekken_special_token(listed, id);
    vocabulary.add(token, id);
    special.add(id, {.content = token, .special = true});
  }
  // The file has more tokens than the model uses.
  for (TokenId id = specials; id < size; ++id) vocabulary.add(vocabulary.mentioned(id - specials), id);
  return merge_by_rank(specials, config.at("pattern").get_ref<const std::string&>(), tables);
}

}  // namespace pintpot::tokenizing
