#include "text/tokenizer/wordpiece.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "text/tokenizer/unicode.h"

namespace pintpot::tokenizing {
namespace {

// The tokenizers library classifies characters by Unicode 8. Within these ranges, no character had the category then.
// clang-format off
constexpr std::array kNewerControls = std::to_array<CodeRange>({{0x890, 0x8E2}, {0x110CD, 0x110CD}, {0x13430, 0x1343F}});
constexpr std::array kNewerMarks = std::to_array<CodeRange>({
    {0x7FD, 0x7FD}, {0x897, 0x8E1}, {0x9FE, 0x9FE}, {0xAFA, 0xAFF}, {0xB55, 0xB55}, {0xC04, 0xC3C}, {0xD00, 0xD00},
    {0xD3B, 0xD3C}, {0xD81, 0xD81}, {0xEBA, 0xEBA}, {0xECE, 0xECE}, {0x180F, 0x1886}, {0x1ABF, 0x1AFF},
    {0x1DF6, 0x1DFB}, {0xA82C, 0xA82C}, {0xA8C5, 0xA8C5}, {0xA8FF, 0xA8FF}, {0xA9BD, 0xA9BD}, {0x10D24, 0x10F85},
    {0x11070, 0x11074}, {0x110C2, 0x110C2}, {0x111C9, 0x111C9}, {0x111CF, 0x111CF}, {0x1123E, 0x11241},
    {0x1133B, 0x1133B}, {0x113BB, 0x1145E}, {0x1182F, 0x1612F}, {0x16F4F, 0x16F4F}, {0x16FE4, 0x16FE4},
    {0x1CF00, 0x1CF46}, {0x1E000, 0x1E6F5}, {0x1E944, 0x1E94A}});
constexpr std::array kNewerPunctuation = std::to_array<CodeRange>({
    {0x61D, 0x61D}, {0x9FD, 0xA76}, {0xC77, 0xC84}, {0x1B4E, 0x1B4F}, {0x1B7D, 0x1B7F}, {0x2E43, 0x2E7F},
    {0x10D6E, 0x10F89}, {0x113D4, 0x1145D}, {0x11660, 0x116B9}, {0x1183B, 0x11FFF}, {0x12FF1, 0x12FF2},
    {0x16D6D, 0x16FE2}, {0x1E5FF, 0x1E95F}});
constexpr std::array kIdeographs = std::to_array<CodeRange>({
    {0x3400, 0x4DBF}, {0x4E00, 0x9FFF}, {0xF900, 0xFAFF}, {0x20000, 0x2A6DF}, {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF},
    {0x2F800, 0x2FA1F}});
// clang-format on

bool is_control(char32_t code) {
  if (code == '\t' || code == '\n' || code == '\r') return false;
  const utf8proc_category_t category = utf8proc_category(code);
  return category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CO ||
         (category == UTF8PROC_CATEGORY_CF && !is_within(kNewerControls, code));
}

bool is_nonspacing_mark(char32_t code) {
  if (code == 0x1734 || code == 0x1171E) return true;  // Their category has changed since Unicode 8.
  return utf8proc_category(code) == UTF8PROC_CATEGORY_MN && !is_within(kNewerMarks, code);
}

}  // namespace

WordPiece::WordPiece(const Vocabulary& vocabulary, const ModelOptions& options)
    : prefix_(options.subword_prefix),
      max_word_characters_(options.max_word_characters),
      fallback_(vocabulary, options) {
  for (TokenId id = 0; id < vocabulary.end(); ++id) {
    longest_token_ = std::max(longest_token_, vocabulary.token(id).value_or("").size());
  }
}

bool WordPiece::append_tokens(std::string_view word, const Vocabulary& vocabulary, std::vector<TokenId>& ids) const {
  std::string candidate;
  for (size_t start = 0; start < word.size();) {
    size_t size = std::min(word.size() - start, longest_token_);
    candidate.assign(start == 0 ? "" : prefix_).append(word, start, size);
    // Tokens are whole UTF-8, so a candidate that ends within a character matches none.
    TokenId id = kNoToken;
    for (; size > 0 && (id = vocabulary.find(candidate)) == kNoToken; --size) candidate.pop_back();
    if (size == 0) return false;
    ids.push_back(id);
    start += size;
  }
  return true;
}

void WordPiece::encode(std::string_view word, const Vocabulary& vocabulary, std::vector<TokenId>& ids) const {
  const size_t first = ids.size();
  const size_t characters = word.size() - std::ranges::count_if(word, is_continuation);
  if (characters <= max_word_characters_ && append_tokens(word, vocabulary, ids)) return;
  ids.resize(first);
  ids.push_back(fallback_.unknown());
}

void append_rewritten(CharacterRule rule, std::string_view text, std::string& result) {
  for (size_t offset = 0; offset < text.size();) {
    const auto [code, size] = character_at(text, offset);
    const std::string_view character = text.substr(offset, size);
    offset += size;
    switch (rule) {
      case CharacterRule::kCleanText:
        if (!is_control(code) && code != 0xFFFD) result += is_space(code) ? " " : character;
        break;
      case CharacterRule::kSpaceChinese: {
        const size_t spaces = is_within(kIdeographs, code) ? 1 : 0;
        result.append(spaces, ' ').append(character).append(spaces, ' ');
        break;
      }
      case CharacterRule::kStripMarks:
        if (!is_nonspacing_mark(code)) result += character;
        break;
      case CharacterRule::kLowercase:
        append_character(utf8proc_tolower(code), result);
        if (code == 0x130) append_character(0x307, result);  // The dotted capital I keeps its dot.
        break;
    }
  }
}

bool is_bert_punctuation(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  // ASCII's symbols count too. They follow punctuation in utf8proc's order of categories.
  if (code < 0x80) return category >= UTF8PROC_CATEGORY_PC && category <= UTF8PROC_CATEGORY_SO;
  if (code == 0x166D || code == 0x111C9) return true;  // Their category has changed since Unicode 8.
  return category >= UTF8PROC_CATEGORY_PC && category <= UTF8PROC_CATEGORY_PO && !is_within(kNewerPunctuation, code);
}

}  // namespace pintpot::tokenizing
