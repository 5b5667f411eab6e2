#include "pintpot/version.h"

namespace pintpot {

std::string_view version() { return PINTPOT_VERSION; }

}  // namespace pintpot
