#pragma once

#include "command.h"

namespace pintpot::cli {

/// Sets the options that a YAML file names, except those that the command line has set. `model` is the key for MODEL.
/// Throws InputError, naming the line.
void apply_config_file(const std::string& path, const Command& command);

}  // namespace pintpot::cli
