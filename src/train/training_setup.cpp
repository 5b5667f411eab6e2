#include "train/training_setup.h"

#include <numeric>

#include "checkpoint/adapter/frozen.h"
#include "checkpoint/content_hash.h"
#include "graph/passes.h"
#include "setup/files/own_files.h"
#include "setup/ranks/agreement.h"
#include "train/run_state.h"
#include "util/random.h"

namespace pintpot {
namespace {

int version_of_run(const TrainingOptions& options) {
  const std::vector<Path> checkpoints = options.resume ? checkpoints_in(options.output_dir) : std::vector<Path>();
  return checkpoints.empty() ? kCheckpointVersion : version_of(checkpoints.back());
}

}  // namespace

StartingPoint::StartingPoint(ModelFiles& files, const TrainingOptions& options, Ranks& ranks)
    : files_(files), version_(ranks.from_first(ranks.is_first() ? version_of_run(options) : 0)) {
  if (options.init_adapter) adapter_ = locate(*options.init_adapter, {}, gguf_architectures(), files.progress());
  if (version_ == 1) {
    files.text().use_token_rules(TokenRules::kFormat1);
  } else if (adapter_) {
    files.start_from(adapter_->repository);
  }
}

StartingPoint::~StartingPoint() {
  files_.text().use_token_rules(TokenRules::kAsTrained);
  files_.start_from(nullptr);
}

TrainingSetup::TrainingSetup(ModelFiles& model_files, TrainingOptions training, InferenceOptions prompting,
                             Resources own_resources)
    : files(model_files),
      options(std::move(training)),
      inference(std::move(prompting)),
      resources(std::move(own_resources)),
      settings(options, resources.ranks->size()),
      start(files, options, *resources.ranks),
      weights(files),
      model(weights.describe()),
      adapter(files, model, start.adapter(), options, settings),
      encoder(files, inference, model.facts),
      taught(files, encoder, model.facts, settings.objective, start.version() > 1),
      maker(encoder, taught, model.facts, options, settings, context()) {
  fit_to_context(model.graph, std::min<size_t>(options.max_length.value_or(0), context()));
  for (const char* key : {"router_jitter_noise", "output_router_logits"}) {
    if (!model.facts.settings.is_set(key)) continue;
    files.progress().note(std::format("{} has no effect: routers get no noise and no balancing loss", key));
  }
}

size_t TrainingSetup::context() const {
  check_range("--max-context", inference.max_context, 2, INT32_MAX);
  return std::min<size_t>(inference.max_context.value_or(INT32_MAX), model.facts.longest_context);
}

TuneRecord TrainingSetup::apply_findings(const RowFormat& format, bool has_unread_rows) {
  const TaughtTokens::Findings findings = taught.findings();
  TuneRecord record = encoder.prompting();
  record.quantize = files.quantize();
  // --raw says nothing of rows that had no prompts, and a decoder with no chat template learns as if it were given.
  if (inference.raw || (!model.facts.decoder_start && !record.raw)) record.raw = findings.has_only_bare_prompts;
  if (findings.system) record.system = findings.system;
  if (findings.stop_text) record.stop = findings.stop_text;
  if (format.prompt) record.prompt = format.prompt;
  if (format.prompt || format.completion) record.completion = format.completion;
  adapter.set_file(kTuneRecordFile, record.text());
  if (inference.chat_template) adapter.set_file("chat_template.jinja", encoder.chat_template().text());
  if (!findings.stop_tokens.empty()) adapter.add_stop_tokens(findings.stop_tokens);
  adapter.choose_token_rows(model, tokens_to_train(findings, has_unread_rows));
  return record;
}

std::vector<TokenId> TrainingSetup::tokens_to_train(const TaughtTokens::Findings& findings,
                                                    bool has_unread_rows) const {
  if (start.version() == 1 || settings.objective != Objective::kSft) return {};
  if (!has_unread_rows || model.facts.decoder_start) return findings.untrained;
  // The job is about to be refused, and the budget that it names must allow for what those rows may hold.
  constexpr size_t kGenerousCount = 32;
  std::vector<TokenId> any(std::min(findings.untrained.size() + kGenerousCount, model.facts.vocabulary));
  std::iota(any.begin(), any.end(), 0);
  return any;
}

Json TrainingSetup::hash_weights() const {
  const auto hash_of = [&](const Adapter& one) {
    return start.version() == 1 ? fingerprint(one.checkpoint()) : content_hash(one, files.progress());
  };
  const uint64_t base =
      start.version() == 1 ? fingerprint(files.checkpoint()) : content_hash(files.checkpoint(), files.progress());
  uint64_t frozen = 0;
  for (size_t i = 0; i < files.adapter_count(); ++i) frozen = mix(frozen, hash_of(files.adapter(i)));
  return {{"the hash of the model", hexadecimal(mix(base, hash_of_bytes(dump_json(files.config().json()))))},
          {"the hash of --adapter", hexadecimal(frozen)},
          {"the hash of --init-adapter", hexadecimal(adapter.initial() ? hash_of(*adapter.initial()) : 0)}};
}

}  // namespace pintpot
