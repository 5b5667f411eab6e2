#pragma once

#include <string_view>

namespace pintpot {

std::string_view version();

}  // namespace pintpot
