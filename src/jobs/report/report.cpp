#include "pintpot/report.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "util/json.h"

namespace pintpot {
namespace {

/// Not through a JSON tree, which would take several times the memory and print floats as doubles.
template <class Number>
std::string join(const std::vector<Number>& numbers, std::string_view separator) {
  std::string text;
  for (const Number number : numbers) {
    std::format_to(std::back_inserter(text), "{}{}", text.empty() ? "" : separator, number);
  }
  return text;
}

}  // namespace

std::string format_duration(double seconds) {
  if (seconds < 120) return std::format("{:.{}f} s", seconds, seconds < 1 ? 2 : 1);
  return seconds < 7200 ? std::format("{:.0f} min", seconds / 60) : std::format("{:.1f} h", seconds / 3600);
}

std::string plan_as_text(const JobPlan& plan) {
  std::string text;
  size_t width = 38;
  for (const JobPlan::Item& item : plan.items) width = std::max(width, item.bytes > 0 ? item.name.size() + 2 : 0);
  const auto line = [&](std::string_view name, const std::string& value) {
    text += std::format("{:<{}}{:>10}\n", name, width, value);
  };
  const auto section = [&](std::string_view heading, std::string_view home, std::string_view phase = {}) {
    bool has_heading = false;
    for (const JobPlan::Item& item : plan.items) {
      if (item.home != home || (!phase.empty() && item.phase != phase) || item.bytes == 0) continue;
      if (!std::exchange(has_heading, true)) text += std::format("{}\n", heading);
      line("  " + item.name, format_size(item.bytes));
    }
  };
  section("On the GPU", "gpu");
  section(plan.processes > 1 ? std::format("In the memory of each of {} processes", plan.processes) : "In memory",
          "memory", "always");
  section("Also in memory, during setup", "memory", "setup");
  section("Also in memory, during calibration", "memory", "calibration");
  section("Also in memory, during the run", "memory", "run");
  section("From the other processes", "ranks");
  section("From the checkpoint", "checkpoint");
  section("Written to disk", "disk");
  text += '\n';
  line("Budget", format_size(plan.budget_bytes));
  line("Planned peak", format_size(plan.planned_memory_bytes));
  text += "  what is always in memory, plus the largest of the phases\n";
  line("Smallest budget", std::format("{} MiB", ceil_div(plan.minimum_memory_bytes, kMiB)));
  if (plan.gpu_budget_bytes > 0) {
    line("GPU budget", format_size(plan.gpu_budget_bytes));
    line("Planned GPU peak", format_size(plan.planned_gpu_memory_bytes));
    line("Smallest GPU budget", std::format("{} MiB", plan.minimum_gpu_memory_bytes / kMiB));
  }
  line("To download", format_size(plan.download_bytes));
  line("Disk space, at most", format_size(plan.disk_bytes));
  line("Estimated time", format_duration(plan.estimated_seconds));
  return text + std::format("  {}\n", plan.estimate_basis);
}

std::string plan_as_json(const JobPlan& plan) {
  Json items = Json::array();
  for (const JobPlan::Item& item : plan.items) {
    items.push_back({{"name", item.name}, {"bytes", item.bytes}, {"home", item.home}, {"phase", item.phase}});
  }
  return dump_json({{"minimum_memory_bytes", plan.minimum_memory_bytes},
                    {"planned_memory_bytes", plan.planned_memory_bytes},
                    {"budget_bytes", plan.budget_bytes},
                    {"minimum_gpu_memory_bytes", plan.minimum_gpu_memory_bytes},
                    {"planned_gpu_memory_bytes", plan.planned_gpu_memory_bytes},
                    {"gpu_budget_bytes", plan.gpu_budget_bytes},
                    {"processes", plan.processes},
                    {"download_bytes", plan.download_bytes},
                    {"disk_bytes", plan.disk_bytes},
                    {"estimated_seconds", plan.estimated_seconds},
                    {"estimate_basis", plan.estimate_basis},
                    {"items", items}}) +
         '\n';
}

std::string summary_as_json(const JobSummary& summary) {
  Json object = {{"rows", summary.rows},
                 {"prompt_tokens", summary.prompt_tokens},
                 {"reused_tokens", summary.reused_tokens},
                 {"new_tokens", summary.new_tokens},
                 {"passes", summary.passes},
                 {"draft_tokens", summary.draft_tokens},
                 {"accepted_draft_tokens", summary.accepted_draft_tokens},
                 {"prefill_seconds", summary.prefill_seconds},
                 {"decode_seconds", summary.decode_seconds},
                 {"decode_tokens", summary.decode_tokens},
                 {"first_token_seconds", summary.first_token_seconds},
                 {"total_seconds", summary.total_seconds},
                 {"read_bytes", summary.read_bytes},
                 {"decode_read_bytes", summary.decode_read_bytes},
                 {"weight_read_bytes", summary.weight_read_bytes},
                 {"gathered_bytes", summary.gathered_bytes},
                 {"expert_uses", summary.expert_uses},
                 {"expert_misses", summary.expert_misses},
                 {"written_bytes", summary.written_bytes},
                 {"peak_memory_bytes", summary.peak_memory_bytes},
                 {"budget_bytes", summary.budget_bytes},
                 {"processes", summary.processes}};
  if (summary.perplexity) object["perplexity"] = *summary.perplexity;
  if (summary.divergence) {
    object["kl_divergence"] = summary.divergence->kl;
    object["top1_agreement"] = summary.divergence->top1_agreement;
  }
  if (summary.update) object.update(Json::parse(survival_as_json(*summary.update)));
  if (summary.hub_url) object["hub_url"] = *summary.hub_url;
  return dump_json(object) + '\n';
}

std::string survival_as_json(const UpdateSurvival& update) {
  return dump_json({{"update_survived", update.share}, {"rounding_error", update.relative_error}}) + '\n';
}

std::string survival_as_text(const UpdateSurvival& update) {
  return std::format("{:.1f}% of the adapter's update survived rounding, which left an error {:.2f} times its size\n",
                     100 * update.share, update.relative_error);
}

std::string closing_line(const JobSummary& summary) {
  std::string text;
  const auto add_work = [&](const std::string& work, double tokens, double seconds) {
    text += work + (seconds > 0 ? std::format(" at {:.{}f}/s, ", tokens / seconds,
                                              tokens / seconds < 10    ? 2
                                              : tokens / seconds < 100 ? 1
                                                                       : 0)
                                : ", ");
  };
  if (summary.perplexity) text += std::format("perplexity {:.4f}, ", *summary.perplexity);
  if (const auto& divergence = summary.divergence) {
    text += std::format("KL divergence {:.6f}, top-1 agreement {:.2f}%, ", divergence->kl,
                        100 * divergence->top1_agreement);
  }
  if (summary.rows > 1) text += std::format("{} {}, ", summary.rows, summary.rows_are_images ? "images" : "rows");
  if (summary.prompt_tokens > 0) {
    add_work(std::format("{} tokens in", summary.prompt_tokens), summary.prompt_tokens, summary.prefill_seconds);
  }
  if (summary.new_tokens > 0) {
    add_work(std::format("{} out", summary.new_tokens), summary.decode_tokens, summary.decode_seconds);
  }
  if (summary.draft_tokens > 0) {
    text += std::format("{:.1f} tokens a pass, ",
                        1.0 * summary.new_tokens / (summary.new_tokens - summary.accepted_draft_tokens));
  }
  if (summary.written_bytes > 0) text += std::format("{} written, ", format_size(summary.written_bytes));
  if (summary.hub_url) text += std::format("pushed to {}, ", *summary.hub_url);
  return text + std::format("{} in all, peak memory {} of {}{}", format_duration(summary.total_seconds),
                            format_size(summary.peak_memory_bytes), format_size(summary.budget_bytes),
                            summary.processes > 1 ? std::format(" in each of {} processes", summary.processes) : "");
}

std::string answer_as_json(const Generation& answer) {
  return std::format(R"({{{}"token_ids":[{}],"finish_reason":"{}"}})"
                     "\n",
                     answer.text ? std::format(R"("text":{},)", dump_json(*answer.text)) : "",
                     join(answer.token_ids, ","), answer.finish_reason);
}

std::string scores_as_json(const std::vector<float>& logprobs) {
  return std::format("{{\"logprobs\":[{}]}}\n", join(logprobs, ","));
}

std::string scores_as_text(const std::vector<float>& logprobs) {
  if (logprobs.empty()) return "tokens 0\n";
  const double sum = std::accumulate(logprobs.begin(), logprobs.end(), 0.0);
  return std::format("tokens {}  logprob {:.4f}  perplexity {:.4f}\n", logprobs.size(), sum,
                     std::exp(-sum / logprobs.size()));
}

std::string comparison_as_json(const std::vector<float>& logprobs, std::optional<Divergence> divergence) {
  return std::format(R"({{"logprobs":[{}],"kl_divergence":{},"top1_agreement":{}}})"
                     "\n",
                     join(logprobs, ","), dump_json(divergence ? Json(divergence->kl) : Json()),
                     dump_json(divergence ? Json(divergence->top1_agreement) : Json()));
}

std::string comparison_as_text(const std::vector<float>& logprobs, std::optional<Divergence> divergence) {
  std::string text = scores_as_text(logprobs);
  if (!divergence) return text;
  return text.insert(text.size() - 1,
                     std::format("  kl {:.6f}  top-1 {:.2f}%", divergence->kl, 100 * divergence->top1_agreement));
}

std::string tokens_as_json(const std::vector<int32_t>& token_ids, const std::string& text) {
  return std::format("{{\"token_ids\":[{}],\"text\":{}}}\n", join(token_ids, ","), dump_json(text));
}

std::string tokens_as_text(const std::vector<int32_t>& token_ids) { return join(token_ids, " ") + '\n'; }

std::string reward_as_json(float score) { return std::format("{{\"score\":{}}}\n", score); }

std::string reward_as_text(float score) { return std::format("score {:.4f}\n", score); }

std::string embedding_as_json(const Embedding& embedding) {
  return std::format("{{\"embedding\":[{}],\"tokens\":{},\"truncated\":{},\"origin\":{}}}\n",
                     join(embedding.values, ","), embedding.tokens, embedding.truncated, dump_json(embedding.origin));
}

std::string embedding_as_text(const Embedding& embedding) { return join(embedding.values, " ") + '\n'; }

std::string detection_as_json(const Detection& found) {
  std::string objects;
  for (const auto& [label, score, box] : found.objects) {
    objects += std::format(R"({}{{"label":{},"score":{},"box":{{"xmin":{},"ymin":{},"xmax":{},"ymax":{}}}}})",
                           objects.empty() ? "" : ",", dump_json(label), score, box.xmin, box.ymin, box.xmax, box.ymax);
  }
  return std::format(R"({{"image":{},"width":{},"height":{},"objects":[{}]}})"
                     "\n",
                     dump_json(found.image), found.width, found.height, objects);
}

std::string detection_as_text(const Detection& found) {
  const size_t count = found.objects.size();
  std::string text = std::format("{}: {} object{}\n", found.image, count, count == 1 ? "" : "s");
  for (const auto& [label, score, box] : found.objects) {
    text +=
        std::format("  {:<16} {:.3f}  ({}, {}) to ({}, {})\n", label, score, box.xmin, box.ymin, box.xmax, box.ymax);
  }
  return text;
}

std::string preview_as_json(const RowPreview& row) {
  Json line = {{"origin", row.origin}, {"text", row.text}, {"token_ids", row.token_ids}, {"labels", row.labels}};
  if (!row.source_ids.empty()) line["source_ids"] = row.source_ids;
  return dump_json(line) + '\n';
}

std::string preview_as_text(const RowPreview& row) { return std::format("# {}\n{}\n\n", row.origin, row.text); }

std::string training_report_as_text(const TrainingReport& report) {
  std::string line = std::format("step {}/{}  loss {:.4f}  grad norm {:.3f}  rate {:.2e}", report.step,
                                 report.total_steps, report.loss, report.grad_norm, report.learning_rate);
  if (report.accuracy) line += std::format("  accuracy {:.2f}", *report.accuracy);
  if (report.eval_loss) line += std::format("  held-out loss {:.4f}", *report.eval_loss);
  if (report.eval_accuracy) line += std::format(", accuracy {:.3f}", *report.eval_accuracy);
  return line + '\n';
}

}  // namespace pintpot
