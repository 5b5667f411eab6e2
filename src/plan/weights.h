#pragma once

#include "plan/plan.h"

namespace pintpot {

/// For one weight, of which nothing is resident unless it must be.
WeightHome cut_weight(const Weight& weight, const OpTraits& traits, uint64_t panel_bytes);

/// Cuts the weights into panels of about `panel_bytes`. Only those that cannot stream are resident so far.
/// Weights that work in int8 are cut only at multiples of `int8_grain` rows.
WeightPlan cut_into_panels(const Graph& graph, uint64_t panel_bytes, size_t int8_grain = 1);

/// Keeps up to `room` more bytes resident, spread evenly along the pass so that the disk never waits for the CPU.
void keep_resident(const Graph& graph, uint64_t room, WeightPlan& plan);

/// The same for a GPU.
void keep_on_gpu(const Graph& graph, uint64_t room, WeightPlan& plan);
uint64_t room_on_gpu(const WeightHome& home);

/// For `file_bytes`, where the weights must be copies: mapped pages cannot be pinned.
constexpr uint64_t kUnmappable = INT64_MAX;

/// Spends up to `spare` more bytes: on mapping the files if they fit, else on all weights, else on keep_resident().
/// Experts get what the weights that every pass needs leave over.
void place_weights(const Graph& graph, uint64_t spare, uint64_t file_bytes, WeightPlan& plan);

}  // namespace pintpot
