#include "text/sentences.h"

#include <utf8proc.h>

#include <string>

#include "text/tokenizer/unicode.h"
#include "util/strings.h"

namespace pintpot {
namespace {

using tokenizing::character_at;
using tokenizing::character_before;
using tokenizing::is_space;
using tokenizing::skip_spaces;

constexpr std::u32string_view kLineBreaks = U"\n\r\v\f\u0085\u2028\u2029";

/// These also occur within words, numbers and addresses, so they end a sentence only before a space.
constexpr std::u32string_view kSpacedTerminators = U".!?…‼‽⁇⁈⁉\u037E";

/// CJK, Arabic, Urdu, Devanagari, Armenian, Ethiopic, Myanmar, Khmer, Tibetan, Mongolian, Canadian syllabics,
/// Ol Chiki and Meetei Mayek.
constexpr std::u32string_view kTerminators =
    U"。！？｡．\u061F\u06D4\u0964\u0965\u0589\u1362\u1367\u104B\u17D4\u17D5\u0F0D\u0F0E\u1803\u166E\u1C7E\u1C7F\uABEB";

/// In English, German, French, Spanish, Portuguese, Italian, Dutch, Russian and Hindi, as written mid-sentence.
constexpr std::string_view kAbbreviations =
    " Mr Mrs Ms Dr Prof Sr Jr St Mt Ft Gen Col Lt Sgt Capt Rev Hon Gov Sen Rep Pres Messrs Inc Ltd Co Corp Bros Dept"
    " Ave Blvd Rd vs cf approx Hr Fr bzw ca vgl ggf evtl inkl sog MM Mme Mlle Sra Srta Dra Ud Uds Av Sig Dott Avv Ing"
    " dhr mevr ул им проф акад тов см напр डॉ प्रो ";

/// Abbreviations before a number; otherwise they may be words, or end a sentence. Letter case does not count.
constexpr std::string_view kBeforeNumbers =
    " no nos nr fig figs eq vol pp ch sec art abs al tel est jan feb mar apr jun jul aug sep sept oct nov dec ";

/// "am 3. Oktober" is one sentence.
constexpr std::string_view kAfterOrdinals =
    " Januar Februar März April Mai Juni Juli August September Oktober November Dezember Jahrhundert Jahrhunderts ";

/// No abbreviation is longer, and the limit keeps the time linear.
constexpr size_t kMaxWordBytes = 32;

bool is_among(std::u32string_view set, char32_t code) { return set.find(code) != std::u32string_view::npos; }

bool is_listed(std::string_view list, std::string_view word) {
  return list.find(' ' + std::string(word) + ' ') != std::string_view::npos;
}

bool is_terminator(char32_t code) { return is_among(kSpacedTerminators, code) || is_among(kTerminators, code); }
bool is_digit(char32_t code) { return utf8proc_category(code) == UTF8PROC_CATEGORY_ND; }

/// Georgian letters count as lowercase, but also start sentences.
bool is_lowercase(char32_t code) {
  return utf8proc_category(code) == UTF8PROC_CATEGORY_LL && static_cast<char32_t>(utf8proc_totitle(code)) != code;
}

bool is_word_part(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_ND;  // letters, marks and digits
}

bool is_closer(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category == UTF8PROC_CATEGORY_PE || category == UTF8PROC_CATEGORY_PF || code == '"' || code == '\'';
}

/// German closes a quotation with the marks that open one elsewhere.
bool is_any_closer(char32_t code) { return is_closer(code) || utf8proc_category(code) == UTF8PROC_CATEGORY_PI; }

bool is_opener(char32_t code) { return utf8proc_category(code) == UTF8PROC_CATEGORY_PS || is_any_closer(code); }

/// Finds where the sentences of one line end.
class Line {
 public:
  explicit Line(std::string_view text) : text_(text) {}

  /// The end of the sentence that starts at `start`.
  size_t sentence_end(size_t start) const {
    for (size_t at = start; at < text_.size();) {
      if (!is_terminator(code_at(at))) {
        at += character_at(text_, at).size;
        continue;
      }
      const size_t marks_end = skip(at, is_terminator);
      const size_t end = skip_closers(marks_end);
      if (at > start && ends_sentence(start, at, marks_end, end)) return end;
      at = end;
    }
    return text_.size();
  }

 private:
  /// Returns a space past the end of the text.
  char32_t code_at(size_t offset) const { return offset < text_.size() ? character_at(text_, offset).code : ' '; }

  size_t skip(size_t offset, bool (*matches)(char32_t)) const {
    while (offset < text_.size() && matches(code_at(offset))) offset += character_at(text_, offset).size;
    return offset;
  }

  size_t skip_closers(size_t offset) const {
    const size_t widest = skip(offset, is_any_closer);
    if (!is_space(code_at(widest))) return skip(offset, is_closer);
    // French sets a space before the closing guillemet.
    const size_t next = skip_spaces(text_, widest);
    const size_t beyond = skip(next, is_closer);
    return code_at(next) == U'»' && is_space(code_at(beyond)) ? beyond : widest;
  }

  std::string_view word_before(size_t end) const {
    size_t start = end;
    while (start > 0 && end - start < kMaxWordBytes) {
      const auto [code, size] = character_before(text_, start);
      if (!is_word_part(code)) break;
      start -= size;
    }
    return text_.substr(start, end - start);
  }

  /// The terminators are [marks, marks_end), and closing quotes follow up to `end`.
  bool ends_sentence(size_t start, size_t marks, size_t marks_end, size_t end) const {
    const size_t next = skip_spaces(text_, end);
    const char32_t following = code_at(next);
    if (is_terminator(following) || is_among(U",;:，、", following)) return false;
    if (is_among(kTerminators, code_at(marks))) {
      const bool in_number = is_digit(character_before(text_, marks).code) && is_digit(code_at(marks_end));
      // In 「はい。」と言った, the quotation is part of a longer sentence.
      const bool quoted = end > marks_end && is_among(U"とっ", following);
      return !(in_number && code_at(marks) == U'．') && !quoted;
    }
    if (next == end || is_lowercase(code_at(skip(next, is_opener)))) return false;
    return text_.substr(marks, end - marks) != "." || !is_abbreviation(start, marks, next);
  }

  /// Whether the full stop at `stop` belongs to the word before it.
  bool is_abbreviation(size_t start, size_t stop, size_t next) const {
    const std::string_view word = word_before(stop);
    if (word.empty()) return false;
    const size_t word_start = stop - word.size();
    const auto [first, first_size] = character_at(word, 0);
    if (is_digit(first)) {
      const bool numbers_an_item = word_start == start && word.size() <= 3;
      const std::string_view next_word = text_.substr(next, skip(next, is_word_part) - next);
      return numbers_an_item || (word.size() <= 2 && is_listed(kAfterOrdinals, next_word));
    }
    const char32_t before = word_start > 0 ? character_before(text_, word_start).code : ' ';
    const bool has_case = utf8proc_isupper(first) != 0 || is_lowercase(first);
    // "J. Smith" and "e.g. Paris", but not "didn't." or "30 °C."
    if (first_size == word.size() && has_case) return !is_among(U"'’°/", before);
    return is_listed(kAbbreviations, word) ||
           (is_digit(code_at(next)) && is_listed(kBeforeNumbers, ascii_lower(std::string(word))));
  }

  std::string_view text_;
};

size_t line_end(std::string_view text, size_t offset) {
  while (offset < text.size()) {
    const auto [code, size] = character_at(text, offset);
    if (is_among(kLineBreaks, code)) break;
    offset += size;
  }
  return offset;
}

}  // namespace

Sentences split_sentences(std::string_view text) {
  tokenizing::require_utf8(text);
  Sentences result;
  size_t done = 0;
  for (size_t start = skip_spaces(text, 0); start < text.size(); start = skip_spaces(text, done)) {
    const std::string_view up_to_line_end = tokenizing::trim_trailing_spaces(text.substr(0, line_end(text, start)));
    const Line line(up_to_line_end);
    for (; start < up_to_line_end.size(); start = skip_spaces(up_to_line_end, done)) {
      result.gaps.push_back(text.substr(done, start - done));
      done = line.sentence_end(start);
      result.sentences.push_back(text.substr(start, done - start));
    }
  }
  result.gaps.push_back(text.substr(done));
  return result;
}

}  // namespace pintpot
