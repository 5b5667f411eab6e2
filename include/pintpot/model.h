#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "pintpot/detection.h"
#include "pintpot/error.h"
#include "pintpot/inspection.h"
#include "pintpot/job.h"
#include "pintpot/options.h"
#include "pintpot/progress.h"
#include "pintpot/row.h"
#include "pintpot/training.h"

namespace pintpot {

struct Embedding {
  std::vector<float> values;
  /// How many tokens were embedded, and whether the text had more.
  size_t tokens;
  bool truncated;
  /// Where the text came from, such as "faq.csv line 4".
  std::string origin;
};

struct Generation {
  /// The generated tokens, including a final EOS.
  std::vector<int32_t> token_ids;
  /// Empty if the checkpoint has no tokenizer.
  std::optional<std::string> text;
  /// "stop" or "length".
  std::string finish_reason;
};

/// Receives the answers, in the order of the rows.
class GenerationListener {
 public:
  virtual ~GenerationListener() = default;
  /// More of the next answer's text. An answer's pieces, joined, are its `text`.
  virtual void on_text(std::string_view /*piece*/) {}
  virtual void on_answer(const Generation& answer) = 0;
};

/// Returns the user's next message, or nothing to end the conversation.
using MessageSource = std::function<std::optional<std::string>()>;
/// Receives the log-probability of each token that a row predicts.
using ScoreListener = std::function<void(const std::vector<float>& logprobs)>;
/// Also receives the row's divergence, unless the row predicts no token.
using ComparisonListener = std::function<void(const std::vector<float>& logprobs, std::optional<Divergence>)>;
/// Receives a reward model's score for a row.
using RewardListener = std::function<void(float score)>;
using EmbeddingListener = std::function<void(const Embedding&)>;
using TokenListener = std::function<void(const std::vector<int32_t>& token_ids, const std::string& text)>;

class ModelFiles;
class Session;

/// A checkpoint, as files. Nothing is loaded: each job reads what its plan calls for.
/// Making a job reads and checks all its rows, and throws InputError or BudgetError before any weight is read.
class Model {
 public:
  /// `progress` must outlive it.
  Model(const ModelOptions& options, Progress& progress);
  ~Model();

  /// With null `rows`, the job only plans, for one prompt as long as the context allows.
  std::unique_ptr<Job> generate(RowSource* rows, const GenerationOptions& generation, const InferenceOptions& inference,
                                const ResourceOptions& resources, GenerationListener& listener);

  /// Plans for requests that arrive later: see session.h.
  std::unique_ptr<Session> session(const SessionOptions& options, const GenerationOptions& defaults,
                                   const InferenceOptions& inference, const ResourceOptions& resources);

  /// One conversation, which keeps its KV cache from turn to turn.
  std::unique_ptr<Job> chat(MessageSource messages, const GenerationOptions& generation,
                            const InferenceOptions& inference, const ResourceOptions& resources,
                            GenerationListener& listener);

  /// A reward model's results go to `rewards`, and any other model's to `listener`. A pair counts as two rows.
  std::unique_ptr<Job> score(RowSource& rows, const InferenceOptions& inference, const ResourceOptions& resources,
                             ScoreListener listener, RewardListener rewards = {});
  /// Also compares each prediction with that of `other`, which must have the same vocabulary. Both share the budget.
  std::unique_ptr<Job> score_against(Model& other, RowSource& rows, const InferenceOptions& inference,
                                     const ResourceOptions& resources, ComparisonListener listener);

  /// Tunes a new adapter over the model and its adapters, which stay as they are. `eval_rows` may be null.
  /// With `options.preview`, the job only shows rows.
  std::unique_ptr<Job> train(RowSource& rows, RowSource* eval_rows, const TrainingOptions& options,
                             const InferenceOptions& inference, const ResourceOptions& resources,
                             TrainingListener& listener);

  /// Gives a vector for each row's text, as sentence-transformers does.
  std::unique_ptr<Job> embed(RowSource& rows, const EmbeddingOptions& options, const ResourceOptions& resources,
                             EmbeddingListener listener);

  /// Finds objects in each image in turn. Arrays must outlive the job. A stream's frames are checked as they arrive.
  std::unique_ptr<Job> detect(const std::vector<ImageInput>& images, const DetectionOptions& options,
                              const ResourceOptions& resources, DetectionListener listener);

  /// Needs only the tokenizer's files, so it works for any family.
  std::unique_ptr<Job> tokenize(RowSource& rows, const InferenceOptions& inference, const ResourceOptions& resources,
                                TokenListener listener);

  /// Writes the model with its adapters merged in. It uses only tensor names and shapes, so it works for any family.
  std::unique_ptr<Job> convert(const RewriteOptions& options, const ResourceOptions& resources);
  /// The same, but refuses a model without an adapter.
  std::unique_ptr<Job> merge(const RewriteOptions& options, const ResourceOptions& resources);

  /// Throws InputError only if there is nothing to describe.
  Inspection inspect();

 private:
  friend class LoadedModel;

  ModelOptions options_;
  std::unique_ptr<ModelFiles> files_;
};

}  // namespace pintpot
