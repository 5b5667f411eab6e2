#include "convert/ollama/go_syntax.h"

#include <utf8proc.h>

#include <format>

#include "text/tokenizer/unicode.h"

namespace pintpot::ollama {
namespace {

/// Letters, marks, numbers, punctuation, symbols and the plain space.
bool is_printable(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return code == ' ' || (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_SO);
}

}  // namespace

bool fits_modelfile(std::string_view text) {
  if (!tokenizing::is_utf8(text) || text.find(R"(""")") != text.npos) return false;
  for (size_t at = 0; at < text.size();) {
    const auto [code, size] = tokenizing::character_at(text, at);
    if (code != '\n' && code != '\t' && !is_printable(code)) return false;
    at += size;
  }
  return true;
}

std::string go_string(std::string_view text) {
  const bool is_utf8 = tokenizing::is_utf8(text);
  std::string quoted = "\"";
  for (size_t at = 0; at < text.size();) {
    const auto [code, size] = is_utf8 ? tokenizing::character_at(text, at) : tokenizing::Character{0, 1};
    const std::string_view bytes = text.substr(at, size);
    at += size;
    if (code == '\n') {
      quoted += "\\n";
    } else if (is_printable(code) && code != '"' && code != '\\') {
      quoted += bytes;
    } else {
      for (const char byte : bytes) quoted += std::format("\\x{:02x}", static_cast<uint8_t>(byte));
    }
  }
  return quoted + '"';
}

std::string go_literal(std::string_view text) {
  const bool opens_action = text.find("{{") != text.npos || text.ends_with('{');
  return fits_modelfile(text) && !opens_action ? std::string(text) : std::format("{{{{ {} }}}}", go_string(text));
}

}  // namespace pintpot::ollama
