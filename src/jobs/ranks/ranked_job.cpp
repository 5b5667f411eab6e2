#include "jobs/ranks/ranked_job.h"

#include "pintpot/version.h"
#include "setup/ranks/agreement.h"
#include "setup/ranks/joining.h"

namespace pintpot {
namespace {

JobSummary summary_of_all(Ranks& ranks, const JobSummary& own) {
  using Summary = JobSummary;
  JobSummary all = own;
  all.processes = ranks.size();
  const auto combine = [&]<class Number>(std::initializer_list<Number Summary::*> fields, const auto& how) {
    std::vector<Number> numbers;
    for (const auto field : fields) numbers.push_back(own.*field);
    const std::vector<std::vector<Number>> ranks_numbers = ranks.gather(numbers);
    for (size_t i = 0; i < fields.size(); ++i) {
      Number& result = all.*fields.begin()[i] = 0;
      for (const std::vector<Number>& theirs : ranks_numbers) result = how(result, theirs[i]);
    }
  };
  combine({&Summary::rows, &Summary::prompt_tokens, &Summary::reused_tokens, &Summary::new_tokens, &Summary::passes,
           &Summary::draft_tokens, &Summary::accepted_draft_tokens, &Summary::decode_tokens, &Summary::read_bytes,
           &Summary::decode_read_bytes, &Summary::weight_read_bytes, &Summary::gathered_bytes, &Summary::expert_uses,
           &Summary::expert_misses, &Summary::written_bytes},
          std::plus());
  combine({&Summary::prefill_seconds, &Summary::decode_seconds, &Summary::first_token_seconds, &Summary::total_seconds},
          std::ranges::max);
  combine({&Summary::peak_memory_bytes, &Summary::budget_bytes}, std::ranges::max);
  return all;
}

/// This rank's plan, with the largest needs of any rank.
JobPlan plan_of_all(Ranks& ranks, JobPlan plan) {
  plan.processes = ranks.size();
  const uint64_t own_peak = plan.planned_memory_bytes;
  const uint64_t own_disk = plan.disk_bytes;
  for (uint64_t* bytes : {&plan.minimum_memory_bytes, &plan.planned_memory_bytes, &plan.disk_bytes}) {
    *bytes = std::ranges::max(ranks.gather(*bytes));
  }
  plan.items.push_back(
      {"extra that the largest process needs", plan.planned_memory_bytes - own_peak, "memory", "always"});
  plan.items.push_back({"extra that the largest process writes", plan.disk_bytes - own_disk, "disk", "always"});
  plan.estimated_seconds = std::ranges::max(ranks.gather(plan.estimated_seconds));
  return plan;
}

class RankedJob final : public Job {
 public:
  RankedJob(std::string_view kind, Ranks& ranks, ModelFiles& files, const ResourceOptions& resources,
            const Json& options, PartMaker make)
      : ranks_(ranks), files_(files) {
    ranks_.together([&] {
      require_same(ranks, {{"the version of pintpot", version()}, {"the command", kind}});
      const Resources own(own_resources(ranks, resources), Resources::Work::kOnDevice, ranks);
      require_same(ranks, {{"--precision", own.precision},
                           {"--device", own.gpu ? "cuda" : "cpu"},
                           {"the type of their CPUs' matmuls, which --precision f32 or bf16 would fix",
                            dtype_name(own.arithmetic().for_bf16)}});
      require_same_model(ranks, files);
      require_same(ranks, options);
      part_ = make(own);
    });
  }

  JobPlan plan() const override {
    JobPlan plan;
    ranks_.together([&] {
      require_same(ranks_, {{"--plan", true}});
      plan = plan_of_all(ranks_, part_->plan());
    });
    return plan;
  }

  JobSummary run() override {
    JobSummary summary;
    ranks_.together([&] {
      require_same(ranks_, {{"--plan", false}});
      require_same_weights(ranks_, files_);
      summary = summary_of_all(ranks_, part_->run());
    });
    return summary;
  }

  bool writes_the_files() const override { return ranks_.is_first(); }

 private:
  Ranks& ranks_;
  ModelFiles& files_;
  std::unique_ptr<Job> part_;
};

}  // namespace

std::unique_ptr<Job> job_over_ranks(std::string_view kind, ModelFiles& files, const ResourceOptions& resources,
                                    const Json& options, PartMaker make) {
  Ranks& ranks = ranks_for(resources);
  if (ranks.size() == 1) return make(Resources(own_resources(ranks, resources), Resources::Work::kOnDevice));
  return std::make_unique<RankedJob>(kind, ranks, files, resources, options, make);
}

}  // namespace pintpot
