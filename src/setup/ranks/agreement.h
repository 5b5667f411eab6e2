#pragma once

#include "runtime/distributed/ranks.h"
#include "setup/model_files.h"
#include "util/json.h"

// Checks that the ranks are doing one job. Each is a meeting, and throws InputError, naming what differs.
namespace pintpot {

/// Each part of `facts` is under the words that a refusal names it by.
void require_same(Ranks& ranks, const Json& facts);

/// By content, so the files may lie in different places. The weights are sampled as --resume samples them, if every
/// rank has them already.
void require_same_model(Ranks& ranks, ModelFiles& files);
/// That compares only samples of the weights, as a plan reads none. This reads them all, unless they are the same
/// files.
void require_same_weights(Ranks& ranks, ModelFiles& files);

std::string hexadecimal(uint64_t hash);
uint64_t hash_of_bytes(std::string_view bytes, uint64_t before = 0);

}  // namespace pintpot
