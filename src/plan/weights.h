#pragma once

#include "plan/plan.h"

namespace pintpot {

/// Cuts the weights into panels of about `panel_bytes`. Only those that cannot stream are resident so far.
WeightPlan cut_into_panels(const Graph& graph, uint64_t panel_bytes);

/// The further memory that would make every panel resident.
uint64_t bytes_to_keep_all(const WeightPlan& plan);

/// Keeps up to `room` more bytes resident, spread evenly along the pass so that the disk never waits for the processor.
void keep_resident(const Graph& graph, uint64_t room, WeightPlan& plan);

}  // namespace pintpot
