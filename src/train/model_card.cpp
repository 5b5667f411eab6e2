#include "train/run_folder.h"

#include "checkpoint/adapter/frozen.h"
#include "checkpoint/hub/address.h"
#include "util/strings.h"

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

/// The argument of from_pretrained() that rounds a base as --quantize does.
std::string quantization_argument(const std::optional<std::string>& scheme) {
  if (!scheme) return "";
  return std::format(", quantization_config=BitsAndBytesConfig({})",
                     scheme == "int8"
                         ? "load_in_8bit=True"
                         : "load_in_4bit=True, bnb_4bit_quant_type=\"nf4\", bnb_4bit_use_double_quant=True");
}

/// transformers takes a GGUF file as a name within its folder.
std::string base_arguments(const Path& base) {
  if (!base.is_absolute() || base.extension() != ".gguf") return literal(base.string());
  return std::format("{}, gguf_file={}", literal(base.parent_path().string()), literal(base.filename().string()));
}

std::string peft_code(const Config& config, const TuneRecord& record, std::span<const int32_t> stop_tokens,
                      size_t frozen) {
  const auto task = config.get<std::string>("task_type");
  const char* kind = task == "SEQ_CLS" ? "SequenceClassification" : task == "CAUSAL_LM" ? "CausalLM" : "Seq2SeqLM";
  const auto revision = config.find<std::string>("revision");
  std::string code = std::format(
      "from peft import PeftModel\nfrom transformers import AutoModelFor{0}{5}\n\n"
      "model = AutoModelFor{0}.from_pretrained({1}{2}{3}{4})\n",
      kind, base_arguments(config.get<std::string>("base_model_name_or_path")),
      revision ? ", revision=" + literal(*revision) : "", task == "SEQ_CLS" ? ", num_labels=1" : "",
      quantization_argument(record.quantize), record.quantize ? ", BitsAndBytesConfig" : "");
  if (frozen > 0) {
    code += std::format("model = model{}.float()  # In fewer bits, peft's merge would round much of a tune away.\n",
                        record.quantize ? ".dequantize()" : "");
  }
  for (size_t i = 0; i < frozen; ++i) {
    // Without its task, peft looks for no head in the frozen adapter and asks none of the model.
    code += std::format(
        "frozen = PeftConfig.from_pretrained(ADAPTER, subfolder=\"{0}\")\nfrozen.task_type = None\n"
        "model = PeftModel.from_pretrained(model, ADAPTER, subfolder=\"{0}\", config=frozen).merge_and_unload()\n",
        frozen_folder(i));
  }
  if (frozen > 0) code.insert(code.find("PeftModel"), "PeftConfig, ");
  if (!stop_tokens.empty())
    code += std::format("model.generation_config.eos_token_id = [{}]\n", comma_list(stop_tokens));
  return code + "model = PeftModel.from_pretrained(model, ADAPTER)\n";
}

std::string prompting_section(const TuneRecord& record) {
  const Json options = record.for_merged_model().options();
  if (options.empty()) return "";
  std::string section =
      "## Prompting\n\nIt was tuned with these. pintpot applies them by itself, and other programs must be given "
      "them. In a template, a name in braces stands for the user's text.\n\n| | |\n| --- | --- |\n";
  for (const auto& [name, value] : options.items()) section += std::format("| {} | `{}` |\n", name, literal(value));
  return section + '\n';
}

}  // namespace

std::string model_card(const Config& adapter_config, const TuneRecord& record, std::span<const int32_t> stop_tokens,
                       size_t frozen, const Json& facts) {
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
  card += std::format("```python\n{}```\n\n{}## Training\n\n![Loss by step](loss.svg)\n\n| | |\n| --- | --- |\n",
                      peft_code(adapter_config, record, stop_tokens, frozen), prompting_section(record));
  for (const auto& [name, value] : facts.items()) {
    if (!value.is_null()) card += std::format("| {} | `{}` |\n", name, literal(value));
  }
  return card;
}

}  // namespace pintpot
