#include "jobs/train/model_card.h"

#include "checkpoint/adapter/frozen.h"
#include "checkpoint/hub/address.h"

namespace pintpot {
namespace {

/// A string that is the same in JSON, YAML and Python, and cannot end a block of code or a table's cell.
std::string literal(const Json& value) {
  std::string text;
  for (const char c : dump_json(value)) {
    const bool is_markup = std::string_view("`|<").find(c) != std::string_view::npos;
    text += is_markup ? std::format("\\u{:04x}", static_cast<int>(c)) : std::string(1, c);
  }
  return text;
}

std::string peft_code(const Config& config, size_t frozen) {
  const auto task = config.get<std::string>("task_type");
  const char* kind = task == "SEQ_CLS" ? "SequenceClassification" : task == "CAUSAL_LM" ? "CausalLM" : "Seq2SeqLM";
  const auto revision = config.find<std::string>("revision");
  std::string code = std::format(
      "from peft import PeftModel\nfrom transformers import AutoModelFor{0}\n\n"
      "model = AutoModelFor{0}.from_pretrained({1}{2}{3})\n",
      kind, literal(config.get<std::string>("base_model_name_or_path")),
      revision ? ", revision=" + literal(*revision) : "", task == "SEQ_CLS" ? ", num_labels=1" : "");
  for (size_t i = 0; i < frozen; ++i) {
    // Without its task, peft looks for no head in the frozen adapter and asks none of the model.
    code += std::format(
        "frozen = PeftConfig.from_pretrained(ADAPTER, subfolder=\"{0}\")\nfrozen.task_type = None\n"
        "model = PeftModel.from_pretrained(model, ADAPTER, subfolder=\"{0}\", config=frozen).merge_and_unload()\n",
        frozen_folder(i));
  }
  if (frozen > 0) code.insert(code.find("PeftModel"), "PeftConfig, ");
  return code + "model = PeftModel.from_pretrained(model, ADAPTER)\n";
}

}  // namespace

std::string model_card(const Config& adapter_config, size_t frozen, const Json& facts) {
  const auto base = adapter_config.get<std::string>("base_model_name_or_path");
  const bool is_reward = adapter_config.get<std::string>("task_type") == "SEQ_CLS";
  // The Hub takes only an id for the base: no path, no URL and no GGUF tag.
  const std::optional<HubAddress> on_hub = parse_hub_address(base.substr(0, base.find(':', base.rfind('/'))));
  std::string card = std::format(
      "---\nlibrary_name: peft\n{}tags:\n- lora\n- pintpot\n---\n\n# A LoRA adapter\n\n"
      "Trained with pintpot over `{}`. Below, ADAPTER is this folder or its id on the Hub.\n\n"
      "```sh\npintpot {} ADAPTER \"Hello\"\n```\n\n",
      on_hub ? std::format("base_model: {}\n", literal(on_hub->id)) : "", literal(base), is_reward ? "score" : "run");
  if (frozen > 0) {
    card +=
        "It was trained over the frozen adapters in its `frozen-` folders. pintpot applies those first by itself. "
        "**peft does not**, so merge them in before this one:\n\n";
  }
  card += std::format("```python\n{}```\n\n## Training\n\n![Loss by step](loss.svg)\n\n| | |\n| --- | --- |\n",
                      peft_code(adapter_config, frozen));
  for (const auto& [name, value] : facts.items()) {
    if (!value.is_null()) card += std::format("| {} | `{}` |\n", name, literal(value));
  }
  return card;
}

}  // namespace pintpot
