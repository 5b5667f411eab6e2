#pragma once

#include "jobs/embed/sentence_encoder.h"
#include "jobs/embed/sentence_head.h"
#include "jobs/example_runner.h"
#include "pintpot/model.h"

namespace pintpot {

class EmbedJob final : public Job {
 public:
  EmbedJob(ModelFiles& files, const EmbeddingOptions& options, const Resources& resources, Runs runs);

  /// Reads the rows of the next run.
  void take(RowSource& rows, EmbeddingListener listener);
  JobPlan plan() const override { return model_.plan(); }
  JobSummary run() override;

 private:
  /// Embeds the texts from `next` on that fit in one pass, and returns the number of their tokens.
  size_t run_pass(Runtime& engine, ExampleSpool& spool, std::optional<EncodedRow>& next);

  PlannedModel model_;
  const SentenceEncoder encoder_;
  SentenceHead head_;
  ExampleRunner runner_;
  EmbeddingListener listener_;
  size_t unpooled_tokens_ = 0;
};

}  // namespace pintpot
