#pragma once

#include <ctime>

namespace pintpot {

/// Now, in the machine's time zone.
std::tm local_time();

}  // namespace pintpot
