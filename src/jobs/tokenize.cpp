#include "pintpot/model.h"
#include "setup/row_encoder.h"
#include "setup/token_spool.h"

namespace pintpot {
namespace {

class TokenizeJob final : public Job {
 public:
  TokenizeJob(ModelFiles& files, RowSource& rows, const InferenceOptions& options, const ResourceOptions& resources,
              TokenListener listener)
      : resources_(resources),
        spool_(resources_),
        tokenizer_(files.text().tokenizer()),
        listener_(std::move(listener)) {
    if (tokenizer_ == nullptr) throw InputError("{} has no tokenizer", files.name());

    const ModelFacts facts{.vocabulary = tokenizer_->size()};
    RowEncoder encoder(files, options, facts);
    const RowSizes largest = encoder.read_all(rows, resources_, [&](const Row& row) {
      const std::vector<TokenId> tokens = naming(row.origin, [&] { return encoder.whole(row); });
      spool_.write(tokens);
      ++summary_.rows;
      summary_.prompt_tokens += tokens.size();
    });
    files.reserve(ledger_);
    encoder.reserve(ledger_, largest);
    ledger_.reserve("token spool", TokenSpool::kBytes);
    ledger_.require(resources_.budget);
  }

  JobPlan plan() const override {
    JobPlan report = resources_.report(ledger_, ledger_);
    report.estimated_seconds = resources_.stopwatch.seconds();
    report.estimate_basis = "as long as checking the rows took";
    return report;
  }

  JobSummary run() override {
    while (!spool_.is_exhausted()) {
      const std::vector<TokenId> tokens = spool_.read();
      listener_(tokens, tokenizer_->decode(tokens, false));
    }
    return resources_.close(summary_, resources_.stopwatch);
  }

 private:
  const Resources resources_;
  TokenSpool spool_;
  const Tokenizer* tokenizer_;
  TokenListener listener_;
  JobSummary summary_;
  Ledger ledger_ = resources_.reserved;
};

}  // namespace

std::unique_ptr<Job> Model::tokenize(RowSource& rows, const InferenceOptions& inference,
                                     const ResourceOptions& resources, TokenListener listener) {
  files_->text().lend_templates(rows, inference, true);
  return std::make_unique<TokenizeJob>(*files_, rows, inference, resources, std::move(listener));
}

}  // namespace pintpot
