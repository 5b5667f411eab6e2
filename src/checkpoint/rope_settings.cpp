#include "checkpoint/rope_settings.h"

#include <cmath>

namespace pintpot {

std::string rope_type_of(const Config& scaling) {
  return scaling.get("rope_type", scaling.get<std::string>("type", "default"));
}

double yarn_gain(double factor, double mscale) { return factor <= 1 ? 1 : 1 + 0.1 * mscale * std::log(factor); }

double yarn_scale(const Config& scaling, double factor) {
  if (const auto stated = scaling.find<double>("attention_factor")) return *stated;
  const bool is_ratio = scaling.is_set("mscale") && scaling.is_set("mscale_all_dim");
  const double usual = is_ratio ? yarn_gain(factor, scaling.get<double>("mscale")) /
                                      yarn_gain(factor, scaling.get<double>("mscale_all_dim"))
                                : yarn_gain(factor);
  // These two are vLLM's keys, which transformers ignores. DeepSeek sets 0.878 to cancel the gain.
  return scaling.positive("attn_factor", 1) * (scaling.get("apply_yarn_scaling", true) ? usual : 1);
}

double longrope_scale(const Config& scaling, double positions, double original) {
  const double factor = scaling.positive("factor", positions / original);
  const double usual = factor <= 1 ? 1 : std::sqrt(1 + std::log(factor) / std::log(original));
  // Unsloth's Phi-3.5 stores the scaling factor itself under this key, which its own code never reads.
  const double stated = scaling.positive("attention_factor", usual);
  return stated == factor ? usual : stated;
}

}  // namespace pintpot
