// Intel's AutoRound, which packs its matrices as GPTQ or AWQ does.
#include "checkpoint/quantized/schemes.h"
#include "util/json.h"

namespace pintpot {

void fold_auto_round(const Config& settings, Folding& folding) {
  if (!settings.get<std::string>("data_type", "int").starts_with("int")) {
    throw settings.error("data_type", "is not supported; pintpot reads auto-round's integers");
  }
  if (settings.is_set("rope_config")) throw settings.error("rope_config", "is not supported");
  if (settings.get<int64_t>("act_bits", 16) < 16) folding.note_rounded_activations();

  // Early releases named the packing after the kernel, as in "auto_round:gptq:exllamav2".
  const auto packing = settings.get<std::string>(spelling_in(settings, {"packing_format", "backend"}), "auto");
  const auto names = [&](const char* word) { return packing.find(word) != std::string::npos; };
  if (names("marlin") || names("mlx") || names("llm_compressor")) {
    throw settings.error(spelling_in(settings, {"packing_format", "backend"}), "is a layout that is not supported");
  }
  Json same = Json::object();
  for (const char* key : {"bits", "group_size", "sym"}) {
    if (settings.has(key)) same[key] = settings.json()[key];
  }
  // `extra_config` gives some modules other settings, which their tensors show.
  if (settings.is_set("extra_config")) same["dynamic"] = {{"", {{"bits", nullptr}, {"group_size", nullptr}}}};
  if (names("awq")) {
    if (settings.is_set("extra_config")) same.erase("group_size");
    return fold_awq({same, settings.source()}, folding);
  }
  same["format"] = packing == "auto" || (names("gptq") && !names("gptqmodel")) ? "gptq" : "gptq_v2";
  fold_gptq({same, settings.source()}, folding);
}

}  // namespace pintpot
