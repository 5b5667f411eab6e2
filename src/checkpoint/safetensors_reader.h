#pragma once

#include "checkpoint/weights_header.h"

namespace pintpot {

/// `start` is the file's first bytes, as many as the caller has read.
WeightsHeader read_safetensors_header(Repository& repository, const std::string& name, std::string start);

}  // namespace pintpot
