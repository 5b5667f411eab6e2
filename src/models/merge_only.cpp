// Model types that pintpot does not run, but must know something about to merge or convert them.
#include "models/family.h"

namespace pintpot {

Families merge_only_families() {
  return {{.model_types = {"aria", "aria_text", "ergo", "openai_privacy_filter"},
           .modules = {.experts = ModuleFacts::Experts::kInputMajor}},
          {.model_types = {"gpt_neox"}, .older_spellings = {.theta = "rotary_emb_base", .partial = "rotary_pct"}},
          {.model_types = {"modernbert"},
           .older_spellings = {.theta = "global_rope_theta", .sliding_theta = "local_rope_theta"}},
          {.model_types = {"openai-gpt", "imagegpt"}, .modules = {.has_conv1d = true}},
          {.model_types = {"whisper"}, .modules = {.tied_head = "proj_out.weight"}}};
}

}  // namespace pintpot
