#include "text/tokenizer/byte_spelling.h"

#include <array>
#include <charconv>
#include <format>

#include "pintpot/error.h"
#include "text/tokenizer/unicode.h"

namespace pintpot::tokenizing {
namespace {

constexpr int16_t kNoByte = -1;

struct Alphabet {
  std::array<char16_t, 256> characters{};
  std::array<int16_t, 512> bytes{};

  constexpr Alphabet() {
    bytes.fill(kNoByte);
    char16_t spare = 256;
    for (int16_t byte = 0; byte < 256; ++byte) {
      const bool printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      characters[byte] = printable ? byte : spare++;
      bytes[characters[byte]] = byte;
    }
  }
};

constexpr Alphabet kAlphabet;

}  // namespace

void append_byte_level(std::string_view bytes, std::string& text) {
  for (const uint8_t byte : bytes) {
    const char16_t code = kAlphabet.characters[byte];
    if (code == byte && code < 0x80) {
      text.push_back(byte);
    } else {
      append_character(code, text);
    }
  }
}

void append_bytes_of_byte_level(std::string_view token, std::string& bytes) {
  const size_t start = bytes.size();
  for (size_t offset = 0; offset < token.size();) {
    const auto [code, size] = character_at(token, offset);
    if (code >= kAlphabet.bytes.size() || kAlphabet.bytes[code] == kNoByte) {
      bytes.replace(start, std::string::npos, token);
      return;
    }
    bytes.push_back(kAlphabet.bytes[code]);
    offset += size;
  }
}

std::string byte_token(uint8_t byte) { return std::format("<0x{:02X}>", byte); }

std::optional<char> parse_byte_token(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  uint8_t byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return byte;
}

std::string decode_base64(std::string_view text, std::string_view name) {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  bytes.reserve(text.size());
  uint32_t bits = 0;
  int count = 0;
  for (const char digit : text.substr(0, text.find('='))) {
    const size_t value = kDigits.find(digit);
    if (value == std::string_view::npos) throw InputError("{} is not base64", name);
    bits = bits << 6 | value;
    count += 6;
    if (count < 8) continue;
    count -= 8;
    bytes.push_back(bits >> count);
  }
  return bytes;
}

}  // namespace pintpot::tokenizing
