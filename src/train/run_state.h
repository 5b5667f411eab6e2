#pragma once

#include "os/output_folder.h"
#include "runtime/trainer.h"
#include "util/json.h"

// What a checkpoint holds besides the adapter: training_state.json and optimizer.safetensors.
namespace pintpot {

/// A run keeps the version that it began with. Version 1 tokenizes as transformers 5 does, trains no rows of tokens
/// unasked, and identifies weights by samples of their files.
constexpr int kCheckpointVersion = 2;

/// How far a run has come. The order of the examples and the dropout follow from the step.
struct RunState {
  size_t step = 0;
  double grad_norm = 0;
  /// These four are sums over the steps since the last report.
  size_t unreported_steps = 0;
  double loss_sum = 0;
  size_t pairs = 0;
  size_t wins = 0;
};

/// The identity's key for the global batch size.
constexpr const char* kStepRowsKey = "--batch-size times --gradient-accumulation-steps";

/// `identity` holds everything that decides the result. Each key is the phrase by which an error names that setting.
/// Returns the bytes written.
uint64_t write_run_state(int version, const RunState& state, const Json& identity, size_t rows_per_process,
                         Trainer& trainer, std::span<const Parameter> parameters, const OutputFolder& checkpoint);

/// The checkpoint's format version. Throws InputError for one that this pintpot does not read.
int version_of(const Path& checkpoint);

/// The global batch size of a checkpoint's run, if that run had the same batch size per process. So the same options
/// resume with the same steps on any number of ranks.
std::optional<size_t> rows_per_step_of(const Path& checkpoint, size_t rows_per_process);

/// Throws InputError for a checkpoint of a run with another identity.
RunState read_run_state(const Path& checkpoint, const Json& identity);

/// Gives the trainer the checkpoint's values and moments. Throws InputError if it is damaged.
void restore_trainer(const Path& checkpoint, Trainer& trainer, std::span<const Parameter> parameters);

}  // namespace pintpot
