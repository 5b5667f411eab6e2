#pragma once

#include <memory>

#include "generate/scheduler.h"
#include "setup/estimate.h"
#include "setup/row_encoder.h"
#include "setup/token_spool.h"

namespace pintpot {

/// The examples of a job that scores or embeds: written, and then read back in order.
class ExampleSpool {
 public:
  explicit ExampleSpool(const Resources& resources) : spool_(resources) {}

  void add(const EncodedRow& example) {
    for (const auto* tokens : {&example.source, &example.tokens, &example.targets}) spool_.write(*tokens);
    spool_.write(std::array{example.length});
    spool_.write(example.origin);
    work_.add(example.source.size(), example.tokens.size(), 0);
  }

  /// Ends the writing, and counts the examples in `summary`.
  const Workload& finish(JobSummary& summary) {
    summary.rows = work_.tasks;
    summary.prompt_tokens = work_.prompt_tokens + work_.source_tokens;
    return work_;
  }

  /// Nothing after the last.
  std::optional<EncodedRow> next() {
    if (spool_.is_exhausted()) return std::nullopt;
    return EncodedRow{spool_.read(), spool_.read(), spool_.read(), spool_.read<std::vector<size_t>>().front(),
                      spool_.read<std::string>()};
  }

  /// A T made of the next example and `args`, or null after the last.
  template <class T, class... Args>
  std::unique_ptr<Task> next_task(Args&... args) {
    auto example = next();
    return example ? std::make_unique<T>(*std::move(example), args...) : nullptr;
  }

 private:
  TokenSpool spool_;
  Workload work_;
};

}  // namespace pintpot
