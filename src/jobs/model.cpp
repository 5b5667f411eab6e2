#include "pintpot/model.h"

#include "setup/model_files.h"

namespace pintpot {

Model::Model(const ModelOptions& options, Progress& progress)
    : options_(options), files_(std::make_unique<ModelFiles>(options, progress)) {}

Model::~Model() = default;

}  // namespace pintpot
