#include "pintpot/model.h"

#include "os/machine.h"
#include "os/signals.h"
#include "setup/model_files.h"

namespace pintpot {

Model::Model(const ModelOptions& options, Progress& progress)
    : options_(options), files_(std::make_unique<ModelFiles>(options, progress)) {}

Model::~Model() = default;

void own_process() {
  keep_heap_tight();
  TidyExit::handle_signals();
}

}  // namespace pintpot
