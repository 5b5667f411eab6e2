#pragma once

#include <string>

#include "os/file.h"

namespace pintpot {

/// An SVG of the training and evaluation losses in a log. Of a long log it draws the means of runs of steps.
std::string plot_losses(const Path& log, size_t total_steps);

}  // namespace pintpot
