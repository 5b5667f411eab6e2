#include "metrics.h"

namespace pintpot::server {

std::string metrics_text(const SessionStatus& status, const SessionLimits& limits,
                         const std::map<int, uint64_t>& responses) {
  std::string text;
  const auto describe = [&](std::string_view name, std::string_view help) {
    text += std::format("# HELP pintpot_{0} {1}\n# TYPE pintpot_{0} {2}\n", name, help,
                        name.ends_with("_total") ? "counter" : "gauge");
  };
  const auto add = [&](std::string_view name, double value, std::string_view help) {
    describe(name, help);
    text += std::format("pintpot_{} {:.15g}\n", name, value);
  };
  describe("responses_total", "Responses, by HTTP status.");
  for (const auto& [code, count] : responses) {
    text += std::format("pintpot_responses_total{{status=\"{}\"}} {}\n", code, count);
  }
  const JobSummary& totals = status.totals;
  add("requests_running", status.running_requests, "Requests in the batch.");
  add("requests_waiting", status.waiting_requests, "Requests in the queue.");
  add("requests_limit", limits.requests, "The most requests that may run or wait.");
  add("requests_cancelled_total", status.cancelled_requests, "Requests whose client left before the end.");
  add("sequences_limit", limits.concurrency, "The most sequences in the batch.");
  add("prompt_tokens_total", totals.prompt_tokens, "Prompt tokens.");
  add("cached_tokens_total", totals.reused_tokens, "Prompt tokens found in the prefix cache.");
  add("generated_tokens_total", totals.new_tokens, "Generated tokens.");
  add("draft_tokens_total", totals.draft_tokens, "Draft tokens proposed.");
  add("accepted_draft_tokens_total", totals.accepted_draft_tokens, "Draft tokens accepted.");
  add("passes_total", totals.passes, "Forward passes.");
  add("prefill_seconds_total", totals.prefill_seconds, "Time in passes that held a prompt.");
  add("decode_seconds_total", totals.decode_seconds, "Time in the other passes.");
  add("read_bytes_total", totals.read_bytes, "Weights and cache read from files.");
  add("pages_running", status.running_pages, "Pages of the KV cache that running requests hold.");
  add("pages_cached", status.cached_pages, "Pages that only the prefix cache holds.");
  add("pages_resident", status.resident_pages, "Pages that fit in memory.");
  add("peak_memory_bytes", totals.peak_memory_bytes, "The peak resident size of the process.");
  add("memory_budget_bytes", totals.budget_bytes, "The memory budget.");
  return text;
}

}  // namespace pintpot::server
