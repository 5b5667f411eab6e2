#pragma once

#include <string>

#include "pintpot/inspection.h"

namespace pintpot::cli {

std::string inspection_as_text(const Inspection& report);
std::string inspection_as_json(const Inspection& report);

}  // namespace pintpot::cli
