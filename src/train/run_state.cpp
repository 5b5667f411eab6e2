#include "train/run_state.h"

#include "checkpoint/adapter/names.h"
#include "checkpoint/config.h"
#include "checkpoint/folder.h"
#include "setup/files/own_files.h"
#include "train/new_adapter.h"
#include "train/parameter_files.h"

namespace pintpot {
namespace {

/// Lists Adam's moments, under PyTorch's names. It adds the trained tokens' differences from the base, which cannot be
/// recovered exactly from the sums in the adapter.
std::vector<ParameterEntry> optimizer_entries(std::span<const Parameter> parameters) {
  std::vector<ParameterEntry> entries;
  for (size_t i = 0; i < parameters.size(); ++i) {
    entries.push_back({parameters[i].name + ".exp_avg", i, Part::kFirstMoments});
    entries.push_back({parameters[i].name + ".exp_avg_sq", i, Part::kSecondMoments});
    if (parameters[i].role == Parameter::Role::kTokenRows) {
      entries.push_back({parameters[i].name + ".difference", i, Part::kValues});
    }
  }
  return entries;
}

void restore(const Path& folder, const char* file, const std::vector<ParameterEntry>& entries, Trainer& trainer,
             std::span<const Parameter> parameters) {
  const Checkpoint saved({std::make_shared<FolderRepository>(folder), file}, Checkpoint::Kind::kAdapter);
  const std::vector<File> files = saved.open();
  std::map<std::string, const StoredTensor*> tensors;
  for (const auto& [name, tensor] : saved.tensors()) {
    tensors.emplace(canonical_name(name.substr(name.starts_with(kPeftPrefix) ? kPeftPrefix.size() : 0)), &tensor);
  }
  for (const ParameterEntry& entry : entries) {
    const auto found = tensors.find(canonical_name(entry.name));
    if (found == tensors.end() || found->second->dtype != DType::kF32 ||
        found->second->shape != parameters[entry.parameter].shape) {
      throw InputError("{} lacks {} in its shape", (folder / file).string(), entry.name);
    }
    read_parameter(trainer, entry.parameter, entry.part, *found->second, files);
  }
}

Config read_state_file(const Path& checkpoint) {
  Config saved(checkpoint / kTrainingStateFile);
  if (const auto version = saved.get<int64_t>("format_version"); version < 1 || version > kCheckpointVersion) {
    throw saved.error("format_version",
                      std::format("is not from 1 to {}, which this pintpot reads", kCheckpointVersion));
  }
  return saved;
}

}  // namespace

uint64_t write_run_state(int version, const RunState& state, const Json& identity, size_t rows_per_process,
                         Trainer& trainer, std::span<const Parameter> parameters, const OutputFolder& checkpoint) {
  checkpoint.write(kTrainingStateFile, dump_json({{"format_version", version},
                                                  {"step", state.step},
                                                  {"grad_norm", state.grad_norm},
                                                  {"unreported_steps", state.unreported_steps},
                                                  {"loss_sum", state.loss_sum},
                                                  {"pairs", state.pairs},
                                                  {"wins", state.wins},
                                                  {"rows_per_process", rows_per_process},
                                                  {"identity", identity}},
                                                 2) +
                                           '\n');
  return write_parameters(trainer, parameters, optimizer_entries(parameters),
                          checkpoint.file(kOptimizerFile, File::Caching::kUncached));
}

int version_of(const Path& checkpoint) { return read_state_file(checkpoint).get<int64_t>("format_version"); }

std::optional<size_t> rows_per_step_of(const Path& checkpoint, size_t rows_per_process) {
  const Config saved = read_state_file(checkpoint);
  const auto rows = saved.get<Config>("identity").get<int64_t>(kStepRowsKey);
  // A checkpoint without this key was written by one process.
  const bool is_alike = std::cmp_equal(saved.get<int64_t>("rows_per_process", rows), rows_per_process);
  return is_alike && rows > 0 && rows <= INT32_MAX ? std::optional<size_t>(rows) : std::nullopt;
}

RunState read_run_state(const Path& checkpoint, const Json& identity) {
  const Config saved = read_state_file(checkpoint);
  const auto before = saved.get<Config>("identity");
  for (const auto& [key, now] : identity.items()) {
    const Json then = before.json().value(key, Json());
    if (then == now) continue;
    throw InputError("--resume: {} was made with other data or settings: {} was {}, and is now {}", checkpoint.string(),
                     key, dump_json(then), dump_json(now));
  }
  const auto count = [&](const char* key) -> size_t { return saved.get<int64_t>(key); };
  return {count("step"),
          saved.get<double>("grad_norm"),
          count("unreported_steps"),
          saved.get<double>("loss_sum"),
          count("pairs"),
          count("wins")};
}

void restore_trainer(const Path& checkpoint, Trainer& trainer, std::span<const Parameter> parameters) {
  std::vector<ParameterEntry> values;
  values.reserve(parameters.size());
  for (size_t i = 0; i < parameters.size(); ++i) values.push_back({parameters[i].name, i, Part::kValues});
  try {
    restore(checkpoint, kAdapterWeightsFile, values, trainer, parameters);
    restore(checkpoint, kOptimizerFile, optimizer_entries(parameters), trainer, parameters);
  } catch (const InputError& error) {
    throw InputError("--resume: {}. Remove that checkpoint to go on from the one before it", error.message);
  }
}

}  // namespace pintpot
