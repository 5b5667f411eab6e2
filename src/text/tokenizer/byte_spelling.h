#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace pintpot::tokenizing {

// The ways in which a tokenizer's files spell raw bytes.

/// Byte-level: every byte is one printable character, so a space is "Ġ".
void append_byte_level(std::string_view bytes, std::string& text);
/// The reverse. A token with any other character, such as an added one, stands for itself.
void append_bytes_of_byte_level(std::string_view token, std::string& bytes);

/// Byte fallback: a byte is a token such as "<0x0A>".
std::string byte_token(uint8_t byte);
std::optional<char> parse_byte_token(std::string_view token);

/// Throws InputError, which calls the text by `name`.
std::string decode_base64(std::string_view text, std::string_view name);

}  // namespace pintpot::tokenizing
