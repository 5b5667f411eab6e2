#pragma once

#include <memory>

#include "text/tokenizer.h"
#include "text/tokenizer/pipeline.h"

namespace pintpot::tokenizing {

/// Builds what AutoTokenizer would from a checkpoint's files. Null if they hold no tokenizer.
std::unique_ptr<Pipeline> load_pipeline(FileFinder find);

}  // namespace pintpot::tokenizing
