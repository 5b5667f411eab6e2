#include "util/size.h"

#include <array>
#include <bit>
#include <cctype>
#include <charconv>
#include <cmath>

#include "pintpot/error.h"

namespace pintpot {
namespace {

/// Zero for an unknown unit.
double unit_bytes(std::string_view unit) {
  if (unit.empty() || unit == "b") return 1;
  const size_t prefix = std::string_view("kmgt").find(unit.front());
  if (prefix == std::string_view::npos) return 0;
  unit.remove_prefix(1);
  if (unit == "b") return std::pow(1000.0, prefix + 1);
  return unit.empty() || unit == "i" || unit == "ib" ? std::pow(1024.0, prefix + 1) : 0;
}

}  // namespace

uint64_t parse_size(std::string_view text) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  std::string unit;
  for (const unsigned char c : text.substr(end - text.data())) {
    if (c != ' ') unit += static_cast<char>(std::tolower(c));
  }
  const double bytes = number * unit_bytes(unit);
  if (error != std::errc() || !(bytes >= 1 && bytes < 0x1p62)) {
    throw InputError({.kind = ErrorKind::kInvalidValue},
                     "'{}' is not a size: write it like 512MiB, 4G, 1.5GB or a count of bytes", text);
  }
  return static_cast<uint64_t>(std::llround(bytes));
}

std::string format_size(uint64_t bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  const int unit = (std::bit_width(bytes | 1) - 1) / 10;
  const double value = std::ldexp(static_cast<double>(bytes), -10 * unit);
  const int decimals = value >= 100 || value == std::floor(value) ? 0 : value >= 10 ? 1 : 2;
  return std::format("{:.{}f} {}", value, decimals, kUnits[unit]);
}

}  // namespace pintpot
