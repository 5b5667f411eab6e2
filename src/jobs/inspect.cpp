#include <set>

#include "checkpoint/adapter/names.h"
#include "models/family.h"
#include "pintpot/model.h"
#include "setup/model_files.h"
#include "tensor/encoding.h"

namespace pintpot {
namespace {

/// The message of the InputError that `work` throws, if it does.
std::optional<std::string> refusal_of(FunctionRef<void()> work) {
  try {
    work();
    return std::nullopt;
  } catch (const InputError& error) {
    return error.what();
  }
}

Inspection::Weights describe(const Checkpoint& checkpoint) {
  Inspection::Weights weights{.tensors = checkpoint.tensors().size(), .download_bytes = checkpoint.missing_bytes()};
  // PyTorch files list a tied matrix under each of its names.
  std::set<std::tuple<uint32_t, uint64_t, uint64_t>> counted;
  for (const auto& [_, tensor] : checkpoint.tensors()) {
    if (!counted.emplace(tensor.file, tensor.offset, tensor.bytes).second) continue;
    weights.parameters += element_count(tensor.shape);
    const uint64_t bytes = tensor.encoding ? tensor.as_matrix().bytes() : tensor.bytes;
    weights.bytes += bytes;
    weights.encodings[tensor.encoding ? tensor.encoding->name : std::string(dtype_name(tensor.dtype))] += bytes;
  }
  return weights;
}

Inspection::Adapter describe(const Adapter& adapter) {
  const Config& config = adapter.settings().config();
  Inspection::Adapter report{.name = adapter.name(),
                             .base = config.get<std::string>("base_model_name_or_path", ""),
                             .rank = config.count("r", 8),
                             .alpha = config.get("lora_alpha", 8.0),
                             .weights = describe(adapter.checkpoint())};
  std::set<std::string> targets;
  for (const auto& [module, _] : adapter.factors()) targets.emplace(leaf_of(module));
  report.targets.assign(targets.begin(), targets.end());
  for (const auto& [tensor, _] : adapter.replacements()) report.replaced.push_back(tensor);
  for (const char* key : {"use_rslora", "use_dora", "rank_pattern", "alpha_pattern", "lora_bias", "fan_in_fan_out",
                          "target_parameters", "trainable_token_indices", "ensure_weight_tying"}) {
    if (config.is_set(key)) report.variants.emplace_back(key);
  }
  return report;
}

Inspection::Base describe_base(ModelFiles& files) {
  const Config& config = files.config();
  Inspection::Base base{.family = config.get<std::string>("model_type", "unknown"),
                        .architectures = config.get<std::vector<std::string>>("architectures", {}),
                        .weights = describe(files.checkpoint())};
  if (const std::string& method = files.checkpoint().quantization().method; !method.empty()) base.quantization = method;
  return base;
}

std::vector<std::pair<std::string, std::string>> tuned_options(ModelFiles& files) {
  std::vector<std::pair<std::string, std::string>> options;
  const Json set = files.tune_record().options();
  for (const auto& [name, value] : set.items()) {
    options.emplace_back(name, value.is_string() ? value.get<std::string>() : value.dump());
  }
  return options;
}

std::vector<std::string> spelt_stops(ModelFiles& files) {
  auto stops = files.text().generation_config().get<std::vector<std::string>>("stop_strings", {});
  for (const TokenId id : files.text().stop_tokens()) {
    const std::string text =
        files.text().tokenizer() != nullptr ? files.text().tokenizer()->decode({&id, 1}, false) : "";
    stops.push_back(text.empty() ? std::to_string(id) : text);
  }
  return stops;
}

class NoListener final : public GenerationListener {
  void on_answer(const Generation& /*answer*/) override {}
};

uint64_t smallest_budget(Model& model, ModelKind kind) {
  // Enough words to fill an encoder's positions.
  constexpr size_t kLongTextBytes = 8 * kKiB;
  NoListener listener;
  ResourceOptions one_byte;
  one_byte.memory = 1;
  try {
    // No job fits in a byte, and the refusal comes before anything is tried or read.
    if (kind == ModelKind::kTextEncoder) {
      std::string text;
      while (text.size() < kLongTextBytes) text += "a ";
      std::optional<std::string> longest = dump_json({{"text", text}});
      model.embed(*open_rows([&] { return std::exchange(longest, std::nullopt); }, "text", {}), {}, one_byte, {});
    }
    if (kind == ModelKind::kDetector) model.detect({"-"}, {}, one_byte, {});
    model.generate(nullptr, {}, {}, one_byte, listener);
  } catch (const BudgetError& error) {
    return error.minimum_memory_bytes;
  }
  return 1;
}

}  // namespace

Inspection Model::inspect() {
  Inspection report;
  const auto passes = [&](FunctionRef<void()> check) {
    const auto problem = refusal_of(check);
    if (problem) report.problems.push_back(*problem);
    return !problem;
  };
  for (size_t i = 0; i < files_->adapter_count(); ++i) {
    passes([&] { report.adapters.push_back(describe(files_->adapter(i))); });
  }
  const auto read_base = [&] { report.base = describe_base(*files_); };
  // Without adapters there is nothing else to report, so a broken base is an error.
  if (files_->adapter_count() == 0) read_base();
  if (!report.base) passes(read_base);
  if (report.problems.empty()) passes([&] { report.tuned_with = tuned_options(*files_); });
  if (!report.problems.empty()) return report;
  // A tokenizer that cannot be read is reported below, if the family runs at all.
  refusal_of([&] { report.stops = spelt_stops(*files_); });

  const bool fits = passes([&] {
    const AdaptedModel model = files_->adapt();
    if (model.vocabulary() > 0) {
      report.base->vocabulary = model.vocabulary();
      report.base->tied = model.has_tied_head();
    }
    report.notes = model.notes();
  });
  const Checkpoint& checkpoint = files_->checkpoint();
  if (checkpoint.quantization().rounds_activations) {
    report.notes.emplace_back(
        "its quantization rounds activations too; pintpot uses its weights and leaves those exact");
  }
  if (!checkpoint.quantization().checks.empty() && checkpoint.missing_bytes() == 0) passes([&] { checkpoint.open(); });
  if (fits) report.cannot_run = refusal_of([&] { find_family(files_->config(), std::nullopt); });
  if (fits && !report.cannot_run)
    passes([&] {
      const ModelKind kind = find_family(files_->config(), std::nullopt).kind;
      report.usual_job = kind == ModelKind::kDetector      ? "detect objects"
                         : kind == ModelKind::kTextEncoder ? "embed text"
                                                           : "run any prompt";
      report.minimum_memory_bytes = smallest_budget(*this, kind);
    });
  return report;
}

}  // namespace pintpot
