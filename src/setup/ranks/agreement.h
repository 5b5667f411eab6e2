#pragma once

#include "runtime/distributed/ranks.h"
#include "setup/model_files.h"

// Checks that all ranks are doing the same job. Each is a collective call, and throws InputError, naming what differs.
namespace pintpot {

/// Each key of `facts` is the phrase by which an error names that fact.
void require_same(Ranks& ranks, const Json& facts);

/// Compares by content, so the files may lie in different places. The weights are only sampled, since planning reads
/// none, and only if every rank has them already.
void require_same_model(Ranks& ranks, ModelFiles& files);
/// Compares all of the weights, unless every rank reads the same files.
void require_same_weights(Ranks& ranks, ModelFiles& files);

std::string hexadecimal(uint64_t hash);
uint64_t hash_of_bytes(std::string_view bytes, uint64_t before = 0);

}  // namespace pintpot
