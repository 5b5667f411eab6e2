#include "text/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <format>
#include <new>

#include "pintpot/error.h"
#include "util/size.h"

namespace pintpot::tokenizing {

template <auto kFree>
struct Freeing {
  void operator()(auto* object) const { kFree(object); }
};

using Code = std::unique_ptr<pcre2_code, Freeing<pcre2_code_free>>;

namespace {

PCRE2_SPTR code_units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string describe(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

Code compile(std::string_view expression, int& error) {
  PCRE2_SIZE offset = 0;
  // In Oniguruma, ^ and $ always match at line breaks.
  constexpr uint32_t kOptions = PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE;
  return Code(pcre2_compile(code_units(expression), expression.size(), kOptions, &error, &offset, nullptr));
}

/// Rewrites an Oniguruma expression so that it means the same to PCRE2.
class Translator {
 public:
  explicit Translator(std::string_view expression) : expression_(expression), rest_(expression) {}

  std::string translate() {
    std::string result;
    while (!rest_.empty()) result += next();
    return result;
  }

 private:
  [[noreturn]] void refuse(std::string_view what) const {
    throw InputError("{} in the regular expression '{:.200}' is not implemented", what, expression_);
  }

  std::string take(size_t size) {
    std::string taken(rest_.substr(0, size));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string take_braces() { return take(std::min(rest_.find('}'), rest_.size()) + 1); }

  std::string next() {
    if (rest_[0] == '\\' && rest_.size() > 1) return escape();
    if (in_class_) {
      if (rest_[0] == '[' || rest_.starts_with("&&")) refuse("a class within a class");
      in_class_ = rest_[0] != ']';
    } else if (rest_[0] == '[') {
      in_class_ = true;
      const size_t opening = rest_.starts_with("[^") ? 2 : 1;
      return take(opening + rest_.substr(opening).starts_with(']'));
    } else if (rest_.starts_with("}+")) {
      refuse("'{n}+'");  // A repeat there, possessive here.
    } else if (rest_.starts_with("(?") || rest_.starts_with("(*")) {
      constexpr std::array<std::string_view, 7> kAlike{"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"};
      if (std::ranges::none_of(kAlike, [&](auto group) { return rest_.starts_with(group); })) {
        refuse(std::format("the group '{:.4}'", rest_));
      }
    }
    return take(1);
  }

  std::string escape() {
    const char letter = rest_[1];
    std::string escaped = take(2);
    switch (letter) {
      case 's':  // PCRE2's own takes in U+180E.
        return R"(\p{White_Space})";
      case 'S':
        return R"(\P{White_Space})";
      case 'w':
      case 'W':
        return word_class(letter == 'W');
      case 'v':
        return R"(\x0B)";
      case 'u':
        return std::format("\\x{{{}}}", take(4));
      case 'x':
        return rest_.starts_with('{') ? escaped + take_braces() : escaped;
      case 'p':
      case 'P':
        return escaped + property(take_braces());
      default:
        const bool is_letter = (letter | 0x20) >= 'a' && (letter | 0x20) <= 'z';
        if (is_letter && std::string_view("AZzdDafnrte").find(letter) == std::string_view::npos) refuse(escaped);
        return escaped;
    }
  }

  std::string word_class(bool negated) const {
    constexpr std::string_view kWord = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc})";
    // Outside a class, Oniguruma also counts Latin-1's superscripts and fractions.
    if (!in_class_) return std::format(R"([{}{}\xB2\xB3\xB9\xBC-\xBE])", negated ? "^" : "", kWord);
    if (negated) refuse("\\W within a class");
    return std::string(kWord);
  }

  /// To PCRE2, a script's bare name also covers what it shares with other scripts.
  static std::string property(const std::string& braces) {
    if (!braces.starts_with('{')) return braces;
    std::string script = braces;
    script.insert(braces.starts_with("{^") ? 2 : 1, "sc:");
    int error = 0;
    return compile("\\p" + script, error) ? script : braces;
  }

  std::string_view expression_;
  std::string_view rest_;
  bool in_class_ = false;
};

}  // namespace

struct Pattern::Compiled {
  Code code;
  std::unique_ptr<pcre2_match_data, Freeing<pcre2_match_data_free>> match{pcre2_match_data_create(1, nullptr)};
  std::unique_ptr<pcre2_match_context, Freeing<pcre2_match_context_free>> limits{pcre2_match_context_create(nullptr)};
};

Pattern Pattern::literal(std::string_view text) {
  if (text.empty()) throw InputError("a pattern is empty");
  Pattern pattern;
  pattern.literal_ = text;
  return pattern;
}

Pattern Pattern::regex(std::string_view expression) {
  int error = 0;
  auto compiled = std::make_shared<Compiled>();
  if (!compiled->match || !compiled->limits) throw std::bad_alloc();
  compiled->code = compile(Translator(expression).translate(), error);
  if (!compiled->code) throw InputError("the regular expression '{:.200}' is wrong: {}", expression, describe(error));
  // Where executable memory is forbidden this fails, and PCRE2 interprets the expression.
  pcre2_jit_compile(compiled->code.get(), PCRE2_JIT_COMPLETE);
  Pattern pattern;
  pattern.compiled_ = std::move(compiled);
  return pattern;
}

void Pattern::for_each_match(std::string_view text, FunctionRef<void(size_t, size_t)> found) const {
  if (!compiled_) {
    for (size_t at = 0; (at = text.find(literal_, at)) != std::string_view::npos; at += literal_.size()) {
      found(at, at + literal_.size());
    }
    return;
  }
  const auto& [code, match, limits] = *compiled_;
  // Allows backtracking over one long run, but not catastrophic backtracking.
  pcre2_set_match_limit(limits.get(), std::min<uint64_t>(10'000'000 + 16 * text.size(), UINT32_MAX));
  const PCRE2_SIZE* span = pcre2_get_ovector_pointer(match.get());
  // An empty match does not count where the last match ended.
  for (uint32_t at = 0, options = PCRE2_NO_UTF_CHECK;; options |= PCRE2_NOTEMPTY_ATSTART) {
    const int result = pcre2_match(code.get(), code_units(text), text.size(), at, options, match.get(), limits.get());
    if (result == PCRE2_ERROR_NOMATCH) return;
    if (result < 0) throw InputError("the tokenizer's regular expression fails on this text: {}", describe(result));
    at = span[1];
    found(span[0], at);
    if (at == text.size()) return;
  }
}

uint64_t Pattern::memory_bytes() const {
  if (!compiled_) return literal_.capacity();
  size_t bytecode = 0;
  pcre2_pattern_info(compiled_->code.get(), PCRE2_INFO_SIZE, &bytecode);
  // The size of machine code varies with its address, so it is judged from the bytecode.
  return 64 * kKiB + 128 * bytecode;
}

}  // namespace pintpot::tokenizing
