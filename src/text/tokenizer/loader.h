#pragma once

#include <memory>

#include "text/tokenizer.h"
#include "text/tokenizer/pipeline.h"

namespace pintpot::tokenizing {

/// Null if the checkpoint's files hold no tokenizer.
std::unique_ptr<Pipeline> load_pipeline(FileFinder find, FamilyLookup family, TokenRules rules);

}  // namespace pintpot::tokenizing
