#include "generate/session/request_encoder.h"

#include "text/tokenizer/byte_spelling.h"
#include "text/tokenizer/pipeline.h"
#include "text/tokenizer/unicode.h"

namespace pintpot {
namespace {

/// Templates ignore unknown variables, so the option would silently have no effect.
void require_template_support(const ChatTemplate& chat_template, const Json& variables, const std::string& model) {
  const auto reads = [&](std::string_view name) { return chat_template.text().find(name) != std::string::npos; };
  const Json effort = variables.value("reasoning_effort", Json());
  if (!effort.is_null() && !reads("reasoning_effort") && !(effort == "none" && reads("enable_thinking"))) {
    throw InputError("the chat template of {} does not take reasoning_effort", model);
  }
}

void add_parser(EncodedRequest& encoded, const Row& row, const TextSettings& text_settings) {
  const Json variables = parse_json(row.template_variables.value_or("{}"), "template variables");
  if (text_settings.encoder.is_chat(row))
    require_template_support(text_settings.encoder.chat_template(), variables, text_settings.files.name());
  std::shared_ptr<const Toolbox> tools;
  if (!variables.value("tools", Json()).empty()) {
    tools = std::make_shared<Toolbox>(variables["tools"]);
    encoded.bytes += 4 * row.template_variables->size();
  }
  Passage& passage = *encoded.passages.back();
  passage.parser.emplace(*text_settings.tokenizer, passage.pieces.front().first.tokens, tools);
  if (tools) encoded.settings.shown_tokens.merge(AnswerParser::marks_in(*text_settings.tokenizer, true));
}

}  // namespace

RequestEncoder::RequestEncoder(Generator& generator, GenerationOptions defaults, size_t adapters,
                               const RequestLimits& limits)
    : generator_(generator), defaults_(std::move(defaults)), limits_(limits) {
  PlannedModel& model = generator.model;
  for (size_t adapter_id = 0; adapter_id <= adapters; ++adapter_id) {
    ModelFiles& files = model.files(adapter_id);
    RowEncoder& encoder =
        adapter_id == 0 ? model.encoder() : adapters_encoders_.emplace_back(files, model.options(), model.facts());
    encoder.is_chat({.prompt = ""});  // Loads the template, so that it counts.
    generator.settings_for(defaults_, text_settings_.emplace_back(files, encoder));
  }
}

void RequestEncoder::reserve(Ledger& ledger) {
  for (const TextSettings& text_settings : text_settings_) {
    text_settings.encoder.limit_rendering(limits_.request_bytes);
    text_settings.encoder.reserve(ledger, {.text = limits_.request_bytes}, Phase::kAlways);
  }
}

GenerationSettings RequestEncoder::settings_of(const Request& request, const TextSettings& text_settings) const {
  GenerationOptions options = request.generation;
  options.fill_from(defaults_);
  const auto fixed = [](const GenerationOptions& o) {
    return std::tie(o.speculate, o.draft_model, o.num_assistant_tokens, o.max_concurrency);
  };
  if (fixed(options) != fixed(defaults_)) {
    throw InputError("speculation and concurrency are set for a whole session, not for a request");
  }
  GenerationSettings settings = generator_.settings_for(options, text_settings);
  if (settings.num_beams > limits_.concurrency) {
    throw InputError("{} beams are more than the {} sequences that were planned", settings.num_beams,
                     limits_.concurrency);
  }
  return settings;
}

std::shared_ptr<EncodedRequest> RequestEncoder::encode(const Request& request, const Mailbox::Tally& tally) {
  if (request.adapter && *request.adapter + 1 >= text_settings_.size()) throw InputError("there is no such adapter");
  if (request.rows.empty()) throw InputError("a request needs a prompt");
  check_range("top_logprobs", request.top_logprobs, 0, kMostTopLogprobs);
  uint64_t text = 0;
  for (const Row& row : request.rows) text += text_bytes(row);
  if (text > limits_.request_bytes) {
    throw InputError("a request of {} is over the limit of {}: raise --max-request-size", format_size(text),
                     format_size(limits_.request_bytes));
  }

  const uint32_t adapter_id = request.adapter ? *request.adapter + 1 : 0;
  const TextSettings& text_settings = text_settings_[adapter_id];
  auto encoded =
      std::make_shared<EncodedRequest>(settings_of(request, text_settings), text_settings.tokenizer, adapter_id,
                                       request.top_logprobs, request.keeps_written_text, request.in_order);
  encoded->bytes =
      EncodedRequest::kFixedBytes + encoded->settings.logit_bias.size() * sizeof(encoded->settings.logit_bias[0]);
  for (const auto& stop : encoded->settings.stops) encoded->bytes += sizeof(stop) + heap_bytes(stop.text.size());
  constexpr uint64_t kMapEntryBytes = 128;
  encoded->bytes += (encoded->settings.shown_tokens.size() + encoded->settings.unseen_tokens.size()) * kMapEntryBytes;
  uint64_t prompt_tokens = 0;
  for (const Row& row : request.rows) {
    Passage& passage = *encoded->passages.emplace_back(std::make_shared<Passage>());
    generator_.for_each_piece(row, text_settings, encoded->settings, [&](Prompt prompt, Piece piece) {
      prompt_tokens += prompt.size();
      encoded->bytes += 2 * sizeof(passage.pieces[0]) + heap_bytes(prompt.size() * sizeof(TokenId));
      if (encoded->bytes > limits_.queue_room)
        throw InputError("the request has too many prompts: send fewer at a time");
      passage.pieces.emplace_back(std::move(prompt), std::move(piece));
    });
    check_passage(*encoded, passage);
    if (request.parses_answers && text_settings.tokenizer != nullptr) add_parser(*encoded, row, text_settings);
  }
  if (encoded->bytes > limits_.queue_room)
    throw InputError("the request is too large to queue: raise --max-request-size");
  encoded->mailbox = std::make_shared<Mailbox>(request.rows.size() * encoded->settings.num_return_sequences,
                                               prompt_tokens, tally, request.on_news);
  return encoded;
}

void RequestEncoder::check_passage(const EncodedRequest& encoded, const Passage& passage) const {
  for (const auto& [prompt, _] : passage.pieces) {
    if (prompt.source.size() > generator_.usual_context() || prompt.length_limit > limits_.longest_sequence) {
      throw InputError({.kind = ErrorKind::kContextLength},
                       "{} tokens are more than the context of {} that was planned: raise --max-context",
                       std::max(prompt.source.size(), prompt.length_limit), generator_.usual_context());
    }
  }
  if (encoded.top_logprobs && (encoded.settings.num_beams > 1 || passage.pieces.size() > 1)) {
    throw InputError("log-probabilities are not given for beam search, or for several sentences to translate");
  }
  if (encoded.most_answer_bytes(passage) > limits_.answer_room / 2) {
    throw InputError("the answer could outgrow the {} that is kept for one: lower --max-new-tokens",
                     format_size(limits_.answer_room / 2));
  }
}

std::string RequestEncoder::token_bytes(int32_t token, std::optional<size_t> adapter) const {
  const Tokenizer* tokenizer = text_settings_.at(adapter ? *adapter + 1 : 0).tokenizer;
  if (tokenizer == nullptr) return "";
  // The first token of a text may lose its space, and a second does not.
  const std::string once = tokenizer->decode({&token, 1}, false);
  const auto spelling = tokenizer->pipeline().vocabulary.token(token);
  if (!spelling || once.find(tokenizing::kReplacementCharacter) == std::string::npos) {
    return tokenizer->decode(std::array{token, token}, false).substr(once.size());
  }
  if (const auto byte = tokenizing::parse_byte_token(*spelling)) return {*byte};
  std::string bytes;
  tokenizing::append_bytes_of_byte_level(*spelling, bytes);
  return bytes;
}

}  // namespace pintpot
