#pragma once

#include "plan/growth.h"
#include "util/function_ref.h"

// What the planner asks of each kind of program: inference.cpp and training.cpp answer.
namespace pintpot {

/// Returns the unreserved bytes of one tier, given the plans as they are at that moment.
using Spare = FunctionRef<uint64_t()>;

/// Sizes a program's pools, with nothing resident that can spill.
InferencePlan outline_inference(const PlanRequest::Inference& request, const Sizes& sizes,
                                std::span<const uint64_t> parameter_offsets);
TrainingPlan outline_training(const PlanRequest::Training& request, const Sizes& sizes, const Machine& machine);

/// Reserves all that a program needs besides the arena, the weights and the threads.
void reserve_inference(const PlanRequest::Inference& request, const Plan& plan, Ledger& ledger);
void reserve_training(const PlanRequest::Training& request, const Plan& plan, Ledger& ledger);

// These spend spare memory in one tier. The first two come before weights, because what they keep is written as well
// as read. The last comes after weights.
void keep_likely_cache(const PlanRequest::Inference& request, Tier tier, Spare spare, Plan& plan);
void keep_training_state(Tier tier, Spare spare, TrainingPlan& plan);
void keep_whole_cache(const PlanRequest::Inference& request, Tier tier, Spare spare, Plan& plan);

/// The pages that one sequence holds at most in passes of `rows`, and those that it typically holds.
size_t longest_pages(const CachePlan& cache, const InferenceLimits& limits, size_t rows);
size_t typical_pages(const CachePlan& cache, const InferenceLimits& limits);

/// The nodes of a training graph whose weights are read from the checkpoint. Unless `keeps_trained`, that leaves out
/// the weights that a parameter always replaces.
Graph frozen_part(const TrainingGraph& training, bool keeps_trained);
/// The nodes of all of a training graph's programs.
size_t count_steps(const TrainingGraph& training);

}  // namespace pintpot
