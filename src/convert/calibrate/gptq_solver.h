#pragma once

#include "convert/calibrate/gptq_matrix.h"
#include "convert/calibrate/hessian_factor.h"
#include "setup/weights/pipeline.h"

namespace pintpot {

uint64_t gptq_work_bytes(const GptqMatrix& matrix);

/// Rounds the matrix that `weights` makes in f32, and returns its bytes, which lie at the start of `work`.
///
/// Scales are chosen before any rounding, so columns can be taken by importance while groups stay in order.
std::span<const std::byte> round_by_gptq(const GptqMatrix& matrix, std::string_view name, const Recipe& weights,
                                         const HessianFactor& hessian, Pipeline& pipeline, std::byte* work,
                                         const Workers& workers);

}  // namespace pintpot
