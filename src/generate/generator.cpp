#include "generate/generator.h"

#include "generate/speculator.h"
#include "text/sentences.h"
#include "util/strings.h"

namespace pintpot {
namespace {

Speculation speculation_for(const GenerationOptions& options, const GenerationSettings& settings) {
  const bool is_on = options.speculate.get() == "auto" && settings.num_beams == 1;
  if (!is_on && (options.draft_model || options.num_assistant_tokens)) {
    throw InputError(
        "--draft-model and --num-assistant-tokens are for speculation, which --speculate off and beams rule out");
  }
  return {.most = is_on ? static_cast<size_t>(options.num_assistant_tokens.value_or(kMostDraftTokens)) : 0,
          .always = options.num_assistant_tokens.has_value(),
          .by_self_draft = !options.draft_model};
}

/// A stop that names a special token, or a mark such as `</think>`, is about an answer's structure and not its content.
void find_tokens_in_stops(GenerationSettings& settings, const Tokenizer& tokenizer, size_t vocabulary) {
  for (auto& stop : settings.stops) {
    stop.applies_everywhere = AnswerParser::holds_mark(stop.text);
    for (const TokenId token : naming("--stop", [&] { return tokenizer.encode(stop.text, false); })) {
      if (!tokenizer.decode({&token, 1}, true).empty()) continue;
      const std::string spelling(without_space(tokenizer.decode({&token, 1}, false)));
      if (spelling.empty() || stop.text.find(spelling) == std::string::npos) continue;
      stop.applies_everywhere = true;
      settings.unseen_tokens.emplace(token, spelling);
      const bool is_possible = static_cast<size_t>(token) < vocabulary;
      if (stop.text == spelling && is_possible && !settings.is_eos(token)) settings.eos.push_back(token);
    }
  }
}

/// What a draft model does for the target model's `work`.
Workload drafting(Workload work, const ModelFacts& draft) {
  // Every draft token may be rolled back. The draft model itself speculates a little, by prompt lookup.
  work.most_uncommitted = work.speculation.most + 1;
  work.speculation = {.most = 3, .always = true, .by_self_draft = false};
  work.longest_sequence = std::min(work.longest_sequence, draft.context);
  work.longest_source = std::min(work.longest_source, draft.context);
  // It keeps a cache for every sequence that the target may run, however few it runs at once itself.
  work.cached_sequences = std::max(work.width, std::min(work.most_sequences(), kMostSequences));
  return work;
}

}  // namespace

void GenerationContext::count_token() const {
  if (summary.new_tokens == 0) summary.first_token_seconds = stopwatch.seconds();
  ++summary.new_tokens;
}

Answer Prompt::start_answer(const GenerationContext& context) const {
  // Only a reply in a conversation has reasoning and calls.
  std::optional<AnswerParser> parser;
  if (!is_continued && source.empty() && !context.settings.stops.empty()) {
    parser.emplace(*context.tokenizer, tokens, context.tools);
  }
  return {context.settings, context.tokenizer, is_continued ? std::span(tokens) : std::span<const TokenId>(),
          std::move(parser)};
}

TextSettings::TextSettings(ModelFiles& own_files, RowEncoder& own_encoder)
    : files(own_files),
      encoder(own_encoder),
      config(files.text().generation_config()),
      tokenizer(files.text().tokenizer()),
      stop_tokens(files.text().stop_tokens()) {}

Generator::Generator(ModelFiles& files, const GenerationOptions& generation, const InferenceOptions& inference,
                     const Resources& resources, std::span<const ModelOptions> adapters)
    : model(files, inference, resources, PlannedModel::Output::kLastLogits, adapters),
      default_text(files, model.encoder()),
      default_settings(settings_for(generation, default_text)),
      sampler_space(model.facts().vocabulary),
      speculation_(speculation_for(generation, default_settings)) {
  if (!generation.draft_model) return;
  naming("--draft-model", [&] {
    draft_files_.emplace(ModelOptions{.model = *generation.draft_model}, files.progress());
    draft_model_.emplace(*draft_files_, InferenceOptions(), resources.alone(), PlannedModel::Output::kLastLogits);
    model.require_same_vocabulary(*draft_model_, true);
  });
}

GenerationSettings Generator::settings_for(const GenerationOptions& options, const TextSettings& text_settings) const {
  GenerationSettings settings(options, text_settings.config, model.facts(), text_settings.stop_tokens);
  if (const auto tag = text_settings.encoder.target_language()) settings.forced_bos = {*tag};
  // Without their marks, reasoning, calls and the answer would run together.
  if (text_settings.tokenizer != nullptr)
    settings.shown_tokens = AnswerParser::marks_in(*text_settings.tokenizer, false);
  // The caller's stops replace the model's, but not the text that it was taught to end a turn with.
  if (const auto& taught = text_settings.encoder.prompting().stop; taught && !options.stop.empty()) {
    settings.stops.push_back({*taught});
  }
  if (settings.stops.empty()) return settings;
  if (text_settings.tokenizer == nullptr)
    throw InputError("--stop needs a tokenizer, and {} has none", text_settings.files.name());
  find_tokens_in_stops(settings, *text_settings.tokenizer, model.facts().vocabulary);
  return settings;
}

void Generator::fit(Workload work, Ledger reserved) {
  work.speculation = speculation_;
  if (!draft_model_) return model.fit(work, reserved);
  reserved.reserve("sampler", model.facts().vocabulary * sizeof(float));
  model.fit(work, reserved,
            {{.model = *draft_model_,
              .work = drafting(work, draft_model_->facts()),
              .label = "draft model",
              .is_draft = true}});
}

void Generator::start() {
  model.start();
  if (draft_model_) draft_model_->start();
}

void Generator::run(FunctionRef<void(Scheduler&)> body) {
  model.run(summary, [&](Runtime& engine) {
    Scheduler scheduler(engine, summary);
    if (scheduler.plan().draft_tokens == 0) return body(scheduler);
    const auto speculate = [&](std::optional<Speculator::DraftRunner> sibling) {
      Speculator speculator(engine, speculation_, model.facts().vocabulary, sibling, summary);
      scheduler.speculate_with(&speculator);
      body(scheduler);
      scheduler.speculate_with(nullptr);
    };
    if (!draft_model_) return speculate(std::nullopt);
    JobSummary unused;
    draft_model_->run(unused, [&](Runtime& draft) {
      speculate(Speculator::DraftRunner{draft, draft_model_->facts().vocabulary, draft_model_->facts().context});
    });
  });
}

Prompt Generator::prompt_for(const Row& row, const TextSettings& text_settings,
                             const GenerationSettings& settings) const {
  const bool has_encoder = model.facts().decoder_start.has_value();
  Prompt prompt{.tokens = text_settings.encoder.prompt(row),
                .is_continued = !has_encoder && !text_settings.encoder.is_chat(row)};
  model.check_length(row, prompt.tokens.size(), has_encoder ? 0 : 1);
  if (has_encoder && !prompt.tokens.empty()) prompt.source = std::exchange(prompt.tokens, {settings.decoder_start});
  prompt.length_limit =
      naming(row.origin, [&] { return settings.length_limit(prompt.tokens.size(), model.context()); });
  prompt.likely_tokens = Workload().add(prompt.source.size(), prompt.tokens.size(), prompt.most_new_tokens());
  return prompt;
}

void Generator::for_each_piece(const Row& row, const TextSettings& text_settings, const GenerationSettings& settings,
                               FunctionRef<void(Prompt&&, Piece&&)> use) const {
  const auto add = [&](const Row& part, Piece piece) {
    use(prompt_for(part, text_settings, settings), std::move(piece));
  };
  const std::optional<std::string>& text = row.prompt ? row.prompt : row.text;
  if (!text || model.options().raw || !text_settings.encoder.translates()) return add(row, {"", ""});
  const auto [sentences, gaps] = naming(row.origin, [&] { return split_sentences(*text); });
  if (sentences.empty()) add({.prompt = ""}, {"", text});
  for (size_t i = 0; i < sentences.size(); ++i) {
    const auto after = i + 1 == sentences.size() ? std::optional<std::string>(gaps.back()) : std::nullopt;
    add({.text = std::string(sentences[i]), .origin = row.origin}, {std::string(gaps[i]), after});
  }
}

Workload Generator::open_ended_work(size_t most, size_t usual) const {
  // One user's conversation grows long. Many at once are mostly short.
  const size_t prompt = std::min(std::max<size_t>(512 / usual, 64), model.context() / 2);
  Workload work{.width = default_settings.num_beams, .usual_at_once = usual};
  for (size_t i = 0; i < std::min(most, kMostSequences); ++i) {
    if (model.facts().decoder_start) {
      work.add(usual_context(), 1, default_settings.length_limit(1, model.context()) - 1);
    } else {
      work.add(0, prompt, default_settings.max_new_tokens.value_or(model.context() - prompt));
    }
  }
  work.longest_sequence =
      model.facts().decoder_start ? std::max(work.longest_sequence, usual_context()) : model.context();
  return work;
}

}  // namespace pintpot
