#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace pintpot {

constexpr uint64_t kKiB = 1024;
constexpr uint64_t kMiB = 1024 * kKiB;
constexpr uint64_t kGiB = 1024 * kMiB;

/// Reads `512MiB`, `4G`, `1.5gb` or a count of bytes. G and GiB are 2^30, GB is 10^9. Throws InputError.
uint64_t parse_size(std::string_view text);

/// Three significant digits in binary units, such as "1.58 GiB".
std::string format_size(uint64_t bytes);

}  // namespace pintpot
