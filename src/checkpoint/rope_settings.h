#pragma once

#include "checkpoint/config.h"

// Reads `rope_scaling` or `rope_parameters`, both for running a model and for writing one.
namespace pintpot {

/// Reads `rope_type`, or the older key `type`.
std::string rope_type_of(const Config& scaling);

/// YaRN's default attention gain for a scaling factor.
double yarn_gain(double factor, double mscale = 1);

/// What YaRN multiplies the cosines and sines by, with these settings.
double yarn_scale(const Config& scaling, double factor);

/// The same for LongRoPE, in a model whose context was extended from `original` to `positions`.
double longrope_scale(const Config& scaling, double positions, double original);

}  // namespace pintpot
