#include "jobs/embed/embed_job.h"

#include <cmath>

#include "data/rows_template.h"

namespace pintpot {
namespace {

Ledger reserved_by(const SentenceHead& head) {
  Ledger ledger;
  head.reserve(ledger);
  return ledger;
}

Matrix id_column(std::vector<int32_t>& ids) {
  return {reinterpret_cast<std::byte*>(ids.data()), DType::kI32, ids.size(), 1, sizeof(int32_t)};
}

}  // namespace

EmbedJob::EmbedJob(ModelFiles& files, const EmbeddingOptions& options, const Resources& resources, Runs runs)
    : model_(files, {}, resources, PlannedModel::Output::kEncodings),
      encoder_(files, options, model_.facts(), model_.encoder()),
      head_(files, options, model_.graph().values[model_.graph().outputs.find(kHiddenStates)->second].width),
      runner_(model_, runs, reserved_by(head_)) {}

void EmbedJob::take(RowSource& rows, EmbeddingListener listener) {
  if (const RowFormat format = rows.format();
      format.prompt && ColumnTemplate(*format.prompt, "--prompt").columns().empty()) {
    throw InputError(
        "--prompt names no {{column}}, so every text would be the same. Use --dataset-text-field to choose a column, "
        "or --prefix to put words before each text");
  }
  listener_ = std::move(listener);
  size_t cut = 0;
  runner_.take(rows, [&](const Row& row, ExampleSpool& spool) {
    const EncodedRow text = encoder_.encode(row);
    cut += text.length > text.source.size();
    spool.add(text);
  });
  if (!head_.pools_prefix()) unpooled_tokens_ = encoder_.prefix_tokens();
  if (cut == 0) return;
  model_.files().progress().note(Message::format(
      "{} {} cut to {} tokens{}", cut, cut == 1 ? "text is" : "texts are", encoder_.limit(),
      encoder_.limit() < model_.context() ? Message::format("; --max-seq-length allows up to {}", model_.context())
                                          : Message("")));
}

size_t EmbedJob::run_pass(Runtime& engine, ExampleSpool& spool, std::optional<EncodedRow>& next) {
  const InferencePlan& room = model_.fitted();
  const int32_t padding = model_.facts().position_padding;
  Batch batch;
  std::deque<Source> texts;
  std::vector<Embedding> embeddings;
  std::vector<int32_t> positions;
  for (; next && texts.size() < room.sequences && positions.size() + next->source.size() <= room.rows.source;
       next = spool.next()) {
    int32_t position = padding;
    for (const TokenId token : next->source) positions.push_back(token == padding ? padding : ++position);
    embeddings.push_back({{}, next->source.size(), next->length > next->source.size(), std::move(next->origin)});
    texts.emplace_back(std::move(next->source)).add_to(batch.sources, engine.pages());
  }
  std::vector<int32_t> token_types(positions.size());
  batch.inputs.emplace(kPositions, id_column(positions));
  batch.inputs.emplace(kTokenTypes, id_column(token_types));

  const Matrix states = engine.forward(batch)[kHiddenStates];
  for (size_t i = 0; i < texts.size(); ++i) {
    const Segment& text = batch.sources.segments[i];
    Embedding embedding = std::move(embeddings[i]);
    embedding.values = head_.apply(states.slice_rows(text.first_row, text.rows), unpooled_tokens_);
    if (!std::ranges::all_of(embedding.values, [](float value) { return std::isfinite(value); })) {
      throw Error("an embedding is not finite: the weights are damaged");
    }
    listener_(embedding);
  }
  return positions.size();
}

JobSummary EmbedJob::run() {
  head_.load(model_.resources());
  return runner_.run([&](Runtime& engine, ExampleSpool& spool, JobSummary& summary) {
    const Stopwatch stopwatch;
    size_t done = 0;
    for (auto next = spool.next(); next; ++summary.passes) {
      done += run_pass(engine, spool, next);
      model_.files().progress().advance("tokens", done, runner_.likely_tokens(), Progress::Unit::kTokens);
    }
    summary.prefill_seconds = stopwatch.seconds();
    summary.read_bytes = engine.bytes_read();
  });
}

std::unique_ptr<Job> Model::embed(RowSource& rows, const EmbeddingOptions& options, const ResourceOptions& resources,
                                  EmbeddingListener listener) {
  auto job =
      std::make_unique<EmbedJob>(*files_, options, Resources(resources, Resources::Work::kOnDevice), Runs::kOnce);
  job->take(rows, std::move(listener));
  return job;
}

}  // namespace pintpot
