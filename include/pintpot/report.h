#pragma once

#include <span>
#include <string>

#include "pintpot/model.h"

// Results as text, the same for every front end. All but the closing line and a duration end with a newline.
namespace pintpot {

/// Runs the job, and writes its summary_as_json() to `path` if it succeeds. First it throws InputError if that file
/// cannot be written, holds anything but earlier statistics, or clashes with a path among `options`.
JobSummary run_with_stats(Job& job, const std::string& path, std::span<const AnyOption* const> options);

std::string format_duration(double seconds);

std::string plan_as_text(const JobPlan& plan);
std::string plan_as_json(const JobPlan& plan);
std::string summary_as_json(const JobSummary& summary);
std::string survival_as_json(const UpdateSurvival& update);
std::string survival_as_text(const UpdateSurvival& update);
std::string closing_line(const JobSummary& summary);

std::string answer_as_json(const Generation& answer);
std::string scores_as_json(const std::vector<float>& logprobs);
std::string scores_as_text(const std::vector<float>& logprobs);
std::string comparison_as_json(const std::vector<float>& logprobs, std::optional<Divergence> divergence);
std::string comparison_as_text(const std::vector<float>& logprobs, std::optional<Divergence> divergence);
std::string tokens_as_json(const std::vector<int32_t>& token_ids, const std::string& text);
std::string tokens_as_text(const std::vector<int32_t>& token_ids);
std::string reward_as_json(float score);
std::string reward_as_text(float score);
std::string embedding_as_json(const Embedding& embedding);
std::string embedding_as_text(const Embedding& embedding);
std::string detection_as_json(const Detection& found);
std::string detection_as_text(const Detection& found);
std::string preview_as_json(const RowPreview& row);
std::string preview_as_text(const RowPreview& row);
std::string training_report_as_text(const TrainingReport& report);
std::string inspection_as_json(const Inspection& report);
std::string inspection_as_text(const Inspection& report);

}  // namespace pintpot
