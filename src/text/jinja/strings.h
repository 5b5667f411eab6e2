#pragma once

#include <string_view>

#include "text/jinja/limits.h"

// Python's string operations, indexed by code point, on UTF-8. Each charges its work to the Meter.
namespace pintpot::jinja {

/// Removes the first or last character of a text that has one, and returns it.
std::string_view take_first(std::string_view& text);
std::string_view take_last(std::string_view& text);

/// Negative if the bytes are not UTF-8.
int32_t code_point(std::string_view character);
void append_code_point(Text& out, int32_t code);
/// As \xNN, \uNNNN or \UNNNNNNNN.
void append_escaped_code_point(Text& out, int32_t code);
void append_hex(Text& out, uint32_t number, int digits);

size_t count_characters(std::string_view text);
/// Where the character at `index` starts; a negative index counts from the end. Clamped to the text.
size_t byte_offset(std::string_view text, int64_t index);

size_t find_first(std::string_view text, std::string_view part, size_t from = 0);
size_t find_last(std::string_view text, std::string_view part);

bool is_space(int32_t code);
bool is_letter(int32_t code);
bool is_digit(int32_t code);
bool is_numeric(int32_t code);
bool is_upper(int32_t code);
bool is_lower(int32_t code);
bool is_printable(int32_t code);

std::string_view strip_left(std::string_view text);
std::string_view strip_right(std::string_view text);
inline std::string_view strip(std::string_view text) { return strip_left(strip_right(text)); }

enum class Case { kLower, kUpper, kCapitalized, kTitle };
Text change_case(std::string_view text, Case target);

Text escape_html(std::string_view text);

}  // namespace pintpot::jinja
