#pragma once

#include <memory>
#include <string>

#include "checkpoint/repository.h"

namespace pintpot {

/// Whether the Hub allows a model of this name.
bool is_hub_id(std::string_view name);

/// One commit of a model on the Hub, served from huggingface_hub's cache where it can be. Throws InputError.
std::shared_ptr<Repository> open_hub_repository(const std::string& id, const std::string& revision, Progress& progress);

}  // namespace pintpot
