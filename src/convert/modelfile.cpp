#include "convert/modelfile.h"

#include "checkpoint/gguf/write_config.h"
#include "convert/ollama/go_syntax.h"
#include "convert/ollama/go_template.h"

namespace pintpot {
namespace {

std::string prompt_lines(const std::optional<ChatTemplate>& chat, const TuneRecord& tune, const std::string& added_bos,
                         std::vector<std::string>& notes) {
  const bool is_chat = chat && !tune.raw;
  // Ollama ignores an empty SYSTEM. A text that the line cannot hold becomes the template's default.
  const bool has_system_line = is_chat && tune.system && !tune.system->empty() && ollama::fits_modelfile(*tune.system);
  const ollama::Prompting prompting{added_bos, has_system_line ? std::nullopt : tune.system, tune.frame(),
                                    parse_json(tune.chat_template_kwargs.value_or("{}"), kTuneRecordFile)};
  if (tune.prompt && !prompting.frame) {
    notes.emplace_back("the tune's prompt template does not have exactly one column, so Ollama needs whole prompts");
  }
  std::string text = has_system_line ? std::format("SYSTEM \"\"\"{}\"\"\"\n", *tune.system) : "";
  const auto layout = is_chat ? ollama::translate(*chat, prompting) : ollama::plain_template(prompting);
  if (!layout) {
    notes.emplace_back("the Modelfile has no TEMPLATE, since this chat template does not treat all turns alike");
    return text;
  }
  if (!layout->note.empty()) notes.emplace_back(layout->note);
  text += std::format("TEMPLATE \"\"\"{}\"\"\"\n", layout->text);
  // Newer versions of Ollama take the GGUF file's Jinja template if it seems to do more, unless a parser is named.
  const bool must_win = chat && !tune.is_empty() && !layout->has_tools && !layout->has_reasoning;
  if (must_win || !layout->parser.empty())
    text += std::format("PARSER {}\n", must_win ? "passthrough" : layout->parser);
  return text;
}

/// Ollama's own defaults sample and penalize repeats, so every setting is stated, with transformers' defaults.
std::string sampling_lines(const Config& generation) {
  Json settings = {{"temperature", 0}, {"repetition_penalty", 1}};
  if (generation.is_set("do_sample")) settings.update({{"temperature", 1}, {"top_k", 50}, {"top_p", 1}});
  for (const auto& [names, value] : gguf::sampling_defaults(generation)) settings[names.transformers] = value;
  std::string text;
  for (const auto& [name, value] : settings.items()) {
    text +=
        std::format("PARAMETER {} {}\n", name == "repetition_penalty" ? "repeat_penalty" : name, value.get<double>());
  }
  return text;
}

}  // namespace

std::string modelfile_text(const std::string& weights_file, const std::optional<ChatTemplate>& chat,
                           const TuneRecord& tune, const gguf::WrittenTokenizer& tokens, const Config& generation,
                           std::vector<std::string>& notes) {
  std::string text = std::format("FROM ./{}\n", weights_file) + prompt_lines(chat, tune, tokens.added_bos, notes);
  auto stops = generation.get<std::vector<std::string>>("stop_strings", {});
  stops.insert(stops.begin(), tokens.stops.begin(), tokens.stops.end());
  for (const std::string& stop : stops) {
    if (ollama::fits_modelfile(stop) && !stop.starts_with('"') && !stop.ends_with('"')) {
      const char* quotes = stop.find_first_of("\"\n") == stop.npos ? "\"" : R"(""")";
      text += std::format("PARAMETER stop {0}{1}{0}\n", quotes, stop);
    } else {
      notes.push_back(std::format("a Modelfile cannot hold the stop {}", dump_json(stop)));
    }
  }
  return text + sampling_lines(generation);
}

uint64_t modelfile_making_bytes(const std::optional<ChatTemplate>& chat, const TuneRecord& tune) {
  // Escaping turns one byte into up to four.
  const uint64_t tuned = 4 * tune.memory_bytes();
  return chat ? tuned + chat->memory_bytes() + ChatTemplate::rendering_bytes(8 * kKiB) + ollama::kTranslatingBytes
              : tuned;
}

}  // namespace pintpot
