#pragma once

#include "checkpoint/config.h"

// Readings of `rope_scaling` or `rope_parameters` that running a model and writing one share.
namespace pintpot {

/// Under either of its keys.
std::string rope_type_of(const Config& scaling);

/// What YaRN multiplies the cosines and sines by.
double yarn_scale(const Config& scaling, double factor);

/// The same for LongRoPE, in a model that was stretched from `original` positions to `positions`.
double longrope_scale(const Config& scaling, double positions, double original);

}  // namespace pintpot
