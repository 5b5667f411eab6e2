#pragma once

#include "plan/budget.h"
#include "setup/planned_model.h"

// For jobs with two models in one budget.
namespace pintpot {

constexpr Budgets kUnlimitedBudgets{uint64_t{1} << 50, uint64_t{1} << 50};

/// Whether one embedding may have unused rows that the other lacks.
enum class Padding : bool { kMustAgree, kMayDiffer };

/// Throws InputError, naming a difference.
void require_same_vocabulary(ModelFiles& files, const ModelFacts& facts, ModelFiles& other, const ModelFacts& others,
                             Padding padding);

/// Each plan counts the program and CUDA, which are there only once.
uint64_t joint_minimum(const Plan& one, const Plan& other);
/// The parts of a GPU's budget for two plans that had no limit, or zeros if there is no GPU. The second gets all it
/// can use, up to `eighths` of what is spare or to what the first leaves. Throws BudgetError.
std::pair<uint64_t, uint64_t> share_gpu(const Plan& first, const Plan& second, uint64_t budget, uint64_t eighths);
void add_companion(JobPlan& whole, JobPlan companion, std::string_view label, uint64_t budget, uint64_t minimum);

}  // namespace pintpot
