#pragma once

#include <optional>
#include <string>

#include "os/file.h"

namespace pintpot {

/// Mistral keeps its chat formats in code, and a tekken.json only names the version. This is that format as Jinja, or
/// nothing for a version that is not implemented. Throws InputError.
std::optional<std::string> tekken_template(const Path& tekken_json);

}  // namespace pintpot
