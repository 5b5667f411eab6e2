#pragma once

#include <memory>

#include "generate/scheduler.h"
#include "setup/estimate.h"
#include "setup/row_encoder.h"
#include "setup/token_spool.h"

namespace pintpot {

/// The examples of a job that scores: written, and then made into tasks in order.
class ExampleSpool {
 public:
  explicit ExampleSpool(const Resources& resources) : spool_(resources) {}

  void add(const EncodedRow& example) {
    for (const auto* tokens : {&example.source, &example.tokens, &example.targets}) spool_.write(*tokens);
    work_.add(example.source.size(), example.tokens.size(), 0);
  }

  /// Ends the writing, and counts the examples in `summary`.
  const Workload& finish(JobSummary& summary) {
    summary.rows = work_.tasks;
    summary.prompt_tokens = work_.prompt_tokens + work_.source_tokens;
    return work_;
  }

  /// A T made of the next example and `args`, or null after the last.
  template <class T, class... Args>
  std::unique_ptr<Task> next_task(Args&... args) {
    if (spool_.is_exhausted()) return nullptr;
    return std::make_unique<T>(EncodedRow{spool_.read(), spool_.read(), spool_.read()}, args...);
  }

 private:
  TokenSpool spool_;
  Workload work_;
};

}  // namespace pintpot
