#pragma once

#include "models/family.h"

// The registry has a line for each file: NAME.cpp defines NAME_families().
#define PINTPOT_FAMILY_FILES(X) \
  X(bart)                       \
  X(bert)                       \
  X(detr)                       \
  X(gemma)                      \
  X(gemma4)                     \
  X(glm)                        \
  X(gpt2)                       \
  X(gpt_oss)                    \
  X(llama)                      \
  X(mistral)                    \
  X(olmo)                       \
  X(phi)                        \
  X(qwen)                       \
  X(qwen3_5)                    \
  X(t5)                         \
  X(merge_only)

namespace pintpot {

#define PINTPOT_DECLARE_FAMILIES(name) Families name##_families();
PINTPOT_FAMILY_FILES(PINTPOT_DECLARE_FAMILIES)
#undef PINTPOT_DECLARE_FAMILIES

}  // namespace pintpot
