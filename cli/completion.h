#pragma once

#include "command.h"

namespace pintpot::cli {

/// Adds `completion SHELL`, which prints a script that completes commands, options and their choices.
void add_completion_command(CLI::App& program, Console& console, const Commands& commands);

/// Adds the hidden command `options`, which prints each command's options as JSON Lines for the manual's tables.
void add_option_listing_command(CLI::App& program, Console& console, const Commands& commands);

}  // namespace pintpot::cli
