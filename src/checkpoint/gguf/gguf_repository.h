#pragma once

#include "checkpoint/gguf/architecture.h"
#include "checkpoint/repository.h"

namespace pintpot::gguf {

/// If `location` stands for a GGUF file, the same model as transformers would have saved it: config.json, the tokenizer
/// and an index of the weights, made from the file's header. Otherwise `location` itself. `tag`, if not empty, chooses
/// among several files. Throws InputError.
Location unfold(Location location, const std::string& tag, const Architectures& known);

}  // namespace pintpot::gguf
