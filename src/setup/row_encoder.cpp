#include "setup/row_encoder.h"

#include "data/rows.h"
#include "os/machine.h"
#include "setup/token_spool.h"
#include "util/strings.h"

namespace pintpot {
namespace {

void require_logits(const ModelFacts& facts, const std::string& model) {
  if (facts.gives_reward)
    throw InputError("{} is a reward model, which predicts no tokens: use `score` on it alone", model);
}

/// For conversations with a model that learnt prompts and answers with no chat template: each exchange is as such a
/// row.
std::string bare_template(const Tokenizer& tokenizer) {
  const std::vector<TokenId> added = tokenizer.encode("", true);
  const bool adds_bos = !added.empty() && tokenizer.encode("a", true).front() == added.front();
  return std::string(adds_bos ? "{{ bos_token }}" : "") +
         "{% for m in messages %}{{ m.content }}"
         "{{ eos_token if m.role == 'assistant' else '\\n\\n' if m.role == 'system' }}{% endfor %}";
}

bool has_role(const Json& message, std::string_view role) {
  return message.contains("role") && message["role"] == role;
}

uint64_t own_text_bytes(const Row& side) {
  uint64_t bytes = 0;
  for (const auto* text : {&side.text, &side.prompt, &side.messages, &side.completion, &side.template_variables}) {
    bytes += *text ? (*text)->size() : 0;
  }
  return bytes;
}

}  // namespace

uint64_t text_bytes(const Row& row) { return own_text_bytes(row) + (row.rejected ? text_bytes(*row.rejected) : 0); }

void RowSizes::add(const RowSizes& more) {
  *this = {std::max(record, more.record), std::max(text, more.text), std::max(longest_unread, more.longest_unread),
           total_unread + more.total_unread};
}

void EncodedRow::trim() {
  while (!targets.empty() && targets.back() == kNoLabel) targets.pop_back();
  tokens.resize(targets.size());
}

Json chat_message(std::string_view role, const std::string& content) { return {{"role", role}, {"content", content}}; }

RowEncoder::RowEncoder(ModelFiles& files, const InferenceOptions& options, const ModelFacts& facts)
    : files_(files),
      options_(options),
      facts_(facts),
      prompting_(files.tune_record().followed_by(options)),
      frame_(prompting_.frame()),
      variables_(parse_json(prompting_.chat_template_kwargs.value_or("{}"), "--chat-template-kwargs")) {
  if (options.system && options.raw) throw InputError("--system needs a chat template, which --raw turns off");
  if (options.system || options.chat_template) chat_template();
  if (prompting_.src_lang || prompting_.tgt_lang) read_languages();
}

bool RowEncoder::translates() const {
  return files_.text().tokenizer() != nullptr && !files_.text().tokenizer()->languages().empty();
}

void RowEncoder::read_languages() {
  if (!translates()) throw InputError("--src-lang and --tgt-lang need language tags, and {} has none", files_.name());
  const auto id_of = [&](const Message& option, const std::string& tag) {
    return naming(option, [&] { return files_.text().tokenizer()->language_id(tag); });
  };
  if (prompting_.src_lang) {
    id_of("--src-lang", *prompting_.src_lang);
    files_.text().tokenizer()->set_source_language(*prompting_.src_lang);
  }
  if (prompting_.tgt_lang) target_language_ = id_of("--tgt-lang", *prompting_.tgt_lang);
  if (target_language_) check_ids({&*target_language_, 1}, false);
}

bool RowEncoder::has_template() {
  if (std::exchange(sought_template_, true)) return template_.has_value();
  const bool was_tuned_raw =
      prompting_.raw && !options_.raw && !facts_.decoder_start && files_.text().tokenizer() != nullptr;
  template_ = files_.text().chat_template(was_tuned_raw ? bare_template(*files_.text().tokenizer())
                                                        : options_.chat_template.given());
  return template_.has_value();
}

const ChatTemplate& RowEncoder::chat_template() {
  if (!has_template()) {
    throw InputError("{} has no chat template for messages: give one with --chat-template", files_.name());
  }
  return *template_;
}

/// Blank text is still something for a decoder to continue, if it has tokens.
bool RowEncoder::is_blank(const Row& row) const {
  const std::optional<std::string>& text = facts_.decoder_start && row.text ? row.text : row.prompt;
  return text && text->find_first_not_of(" \t\r\n") == std::string::npos;
}

bool RowEncoder::is_chat(const Row& row) { return row.messages || (row.prompt && !prompting_.raw && has_template()); }

std::string RowEncoder::framed(const Row& row, const std::string& text) const {
  return frame_ && !row.is_templated ? frame_->around(text) : text;
}

/// The most that frames may add to a row of this much text. A conversation has one for each of the user's messages.
uint64_t RowEncoder::framing_bytes(uint64_t text) const {
  constexpr uint64_t kFramesOfShortRow = 32;
  return frame_ && frame_->size() > 0 ? text + kFramesOfShortRow * frame_->size() : 0;
}

/// Of a list of parts, the frame goes around those that are text.
void RowEncoder::frame(const Row& row, Json& content) const {
  if (content.is_string()) content = framed(row, content.get<std::string>());
  if (!content.is_array()) return;
  std::vector<std::string*> texts;
  std::string joined;
  for (Json& part : content) {
    if (!part.contains("text") || !part["text"].is_string()) continue;
    joined += *texts.emplace_back(&part["text"].get_ref<std::string&>());
  }
  if (texts.empty() || framed(row, joined) == joined) return;
  texts.front()->insert(0, frame_->before);
  texts.back()->append(frame_->after);
}

std::optional<std::string> RowEncoder::system_message(const Row& row) {
  if (!is_chat(row)) return std::nullopt;
  const Json first = std::move(messages_of(row)[0]);
  const bool is_system = has_role(first, "system") && first.value("content", Json()).is_string();
  return is_system ? std::optional(first["content"].get<std::string>()) : std::nullopt;
}

Json RowEncoder::messages_of(const Row& row) const {
  Json messages =
      row.messages ? parse_json(*row.messages, "messages") : Json::array({chat_message("user", *row.prompt)});
  if (!messages.is_array() || messages.empty()) throw InputError("messages must be a list that is not empty");
  uint64_t added = 0;
  for (Json& message : messages) {
    if (!frame_ || !has_role(message, "user") || !message.contains("content")) continue;
    added += frame_->size();
    if (added > framing_bytes(text_bytes(row))) {
      throw InputError("there are too many short messages to put the tuned prompt around each: add --no-tuned-prompt");
    }
    frame(row, message["content"]);
  }
  if (prompting_.system && !has_role(messages[0], "system")) {
    messages.insert(messages.begin(), chat_message("system", *prompting_.system));
  }
  return messages;
}

const Tokenizer& RowEncoder::tokenizer() {
  const Tokenizer* tokenizer = files_.text().tokenizer();
  if (tokenizer == nullptr) throw InputError("{} has no tokenizer, so it takes only rows of input_ids", files_.name());
  return *tokenizer;
}

const Markers* RowEncoder::markers() {
  if (files_.text().token_rules() == TokenRules::kFormat1) return nullptr;
  if (!markers_) {
    const std::string source = chat_template().text() + chat_template().tool_use_text();
    markers_.emplace(tokenizer(), source);
  }
  return &*markers_;
}

Json RowEncoder::escaped_messages_of(const Row& row) {
  Json messages = messages_of(row);
  if (markers() != nullptr) markers()->escape_messages(messages);
  return messages;
}

std::string RowEncoder::render_with(const Row& row, const std::optional<std::string>& answer,
                                    bool add_generation_prompt) {
  Json messages = escaped_messages_of(row);
  if (answer) messages.push_back(chat_message("assistant", *answer));
  return render(row, messages, add_generation_prompt);
}

const ToolDialect& RowEncoder::dialect() {
  if (!dialect_) dialect_.emplace(chat_template());
  return *dialect_;
}

Json RowEncoder::variables_of(const Row& row) const {
  Json variables = variables_;
  if (row.template_variables) variables.update(parse_json(*row.template_variables, "template variables"));
  return variables;
}

void RowEncoder::require_all_shown(const Row& row, const std::optional<std::string>& answer,
                                   bool add_generation_prompt) {
  Json messages = messages_of(row);
  if (answer) messages.push_back(chat_message("assistant", *answer));
  Json variables = variables_of(row);
  if (messages.size() > 1 || ToolDialect::concerns(messages, variables)) {
    dialect().require_all_shown(std::move(messages), std::move(variables), add_generation_prompt);
  }
}

/// Whether all of the row goes through the chat template.
bool RowEncoder::is_conversation(const Row& row) { return row.messages || (row.completion && is_chat(row)); }

/// A stored run goes on with the rows that it began with.
void RowEncoder::check_example(const Row& row) {
  if (!is_conversation(row) || files_.text().token_rules() == TokenRules::kFormat1) return;
  // An encoder reads only the prompt.
  const bool has_encoder = facts_.decoder_start.has_value();
  require_all_shown(row, has_encoder ? std::nullopt : row.completion, has_encoder);
}

std::string RowEncoder::render(const Row& row, const Json& messages, bool add_generation_prompt) {
  Json variables = variables_of(row);
  std::optional<Json> translated;
  if (files_.text().token_rules() != TokenRules::kFormat1 &&
      (ToolDialect::concerns(messages, variables) || ToolDialect::has_system_and_answer(messages))) {
    dialect().keep_system_text(translated.emplace(messages));
    dialect().translate(*translated, variables);
  }
  if (variables.contains("documents") && markers() != nullptr) markers()->escape(variables["documents"]);
  std::string text = chat_template().render(translated ? *translated : messages, add_generation_prompt, variables);
  if (const size_t size = Markers::unescaped_size(text); size > longest_rendering_) {
    throw InputError("the chat template makes {} of it, which is over the limit of {}: raise --max-request-size",
                     format_size(size), format_size(longest_rendering_));
  }
  return text;
}

/// A template writes its own BOS and EOS.
std::vector<TokenId> RowEncoder::encode_rendered(std::string_view text) {
  return markers() != nullptr ? markers()->encode(text) : tokenizer().encode(text, false);
}

std::vector<TokenId> RowEncoder::encode_prompt(const Row& row) {
  if (row.input_ids) return *row.input_ids;
  if (translates()) {
    if (!prompting_.src_lang || !prompting_.tgt_lang) {
      const auto tags = files_.text().tokenizer()->languages();
      throw InputError("{} is missing: name one of the model's {} languages by its tag, such as {} or {}",
                       Message::of_option(prompting_.src_lang ? options_.tgt_lang.name : options_.src_lang.name),
                       tags.size(), tags.front(), tags.back());
    }
    files_.text().tokenizer()->set_source_language(*prompting_.src_lang);
  }
  if (is_chat(row)) return encode_rendered(render_with(row, std::nullopt, true));
  // Where prompts get no chat template, text to continue is a prompt too.
  const bool is_prompt = row.prompt || (frame_ && !is_chat({.prompt = ""}));
  const std::string& text = row.text ? *row.text : *row.prompt;
  // An encoder reads a whole text, and a decoder goes on with it.
  return tokenizer().encode_framed(is_prompt ? framed(row, text) : text, facts_.decoder_start.has_value());
}

std::vector<TokenId> RowEncoder::whole(const Row& row) {
  if (row.input_ids) {
    check_ids(*row.input_ids, false);
    return *row.input_ids;
  }
  if (is_conversation(row)) return encode_rendered(render_with(row, row.completion, false));
  return tokenizer().encode_framed((row.text ? *row.text : framed(row, *row.prompt)) + row.completion.value_or(""),
                                   true);
}

std::vector<TokenId> RowEncoder::closed(const Row& row) {
  std::vector<TokenId> tokens = whole(row);
  if (row.input_ids || is_conversation(row)) return tokens;
  const std::optional<TokenId> end = files_.text().tokenizer()->end_of_text();
  if (!end) throw InputError("the tokenizer of {} names no eos_token to close the text with", files_.name());
  if (tokens.empty() || tokens.back() != *end) tokens.push_back(*end);
  return tokens;
}

/// Few templates mark the assistant's turns, so each is found by rendering the conversation up to it and through it.
void RowEncoder::keep_assistant_labels(const Row& row, std::span<TokenId> labels) {
  const Json messages = escaped_messages_of(row);
  const std::string text = render(row, messages, false);
  const auto tokens_before = [&](size_t end) {
    return std::min(labels.size(), encode_rendered(std::string_view(text).substr(0, end)).size());
  };
  Json earlier = Json::array();
  size_t done = 0;
  for (const Json& message : messages) {
    if (message.value("role", Json()) != "assistant") {
      earlier.push_back(message);
      continue;
    }
    size_t start = 0;
    if (!earlier.empty()) {
      start = std::ranges::mismatch(text, render(row, earlier, true)).in1 - text.begin();
      while (start > 0 && is_continuation(text[start])) --start;
    }
    const bool starts_alike = earlier.empty() || start >= render(row, earlier, false).size();
    earlier.push_back(message);
    const std::string through = render(row, earlier, false);
    size_t end = through.size();
    if (!text.starts_with(through)) {
      // A template may write the last turn differently, with its reasoning. Then go by what closes a turn.
      constexpr std::string_view kMark = "\uE000";
      earlier.back() = chat_message("assistant", std::string(kMark));
      const std::string marked = render(row, earlier, false);
      earlier.back() = message;
      const std::string closing =
          marked.substr(std::min(marked.rfind(kMark), marked.size() - kMark.size()) + kMark.size());
      end = closing.empty() ? std::string::npos : text.find(closing, start);
      if (end != std::string::npos) end += closing.size();
    }
    if (!starts_alike || end == std::string::npos) {
      throw InputError(
          "--assistant-only-loss cannot find the assistant's turns: the chat template rewrites earlier ones");
    }
    std::fill(labels.begin() + done, labels.begin() + std::max(done, tokens_before(start)), kNoLabel);
    done = std::max(done, tokens_before(end));
  }
  std::ranges::fill(labels.subspan(done), kNoLabel);
}

EncodedRow RowEncoder::encode_continuation(const Row& row, Labelling labelling) {
  std::vector<TokenId> tokens = labelling.closes_text ? closed(row) : whole(row);
  std::vector<TokenId> labels = row.labels.value_or(tokens);
  if (labels.size() != tokens.size()) {
    throw InputError("there are {} input_ids but {} labels", tokens.size(), labels.size());
  }
  if (row.completion) {
    // A prompt's last space often joins the answer's first word in one token, which must be learnt.
    const std::vector<TokenId> prompt = encode_prompt(row);
    const size_t shared = std::ranges::mismatch(tokens, prompt).in1 - tokens.begin();
    std::fill_n(labels.begin(), labelling.closes_text ? shared : std::min(labels.size(), prompt.size()), kNoLabel);
  }
  if (labelling.assistant_only && row.messages && !row.completion) keep_assistant_labels(row, labels);
  // Nothing predicts the first token, and the last predicts nothing.
  if (!labels.empty()) *std::shift_left(labels.begin(), labels.end(), 1) = kNoLabel;
  return {{}, std::move(tokens), std::move(labels)};
}

EncodedRow RowEncoder::encode_pair(const Row& row) {
  if (is_blank(row) && !row.completion) return {};
  if (!row.labels && !row.completion) {
    throw InputError(
        "an encoder-decoder scores a target: give `completion` with `prompt`, or `labels` with `input_ids`");
  }
  EncodedRow pair{.source = encode_prompt(row)};
  if (pair.source.empty()) throw InputError("the source has no tokens");
  if (row.completion && translates()) files_.text().tokenizer()->set_source_language(*prompting_.tgt_lang);
  pair.targets = row.labels ? *row.labels : tokenizer().encode_framed(*row.completion, true);
  for (size_t i = 0; i < pair.targets.size(); ++i) {
    pair.tokens.push_back(i == 0                            ? *facts_.decoder_start
                          : pair.targets[i - 1] == kNoLabel ? facts_.padding
                                                            : pair.targets[i - 1]);
  }
  return pair;
}

void RowEncoder::check_ids(std::span<const TokenId> ids, bool are_labels) const {
  for (const TokenId id : ids) {
    if (static_cast<size_t>(id) >= facts_.vocabulary && !(are_labels && id == kNoLabel)) {
      throw InputError("the token id {} is outside the model's vocabulary of {}", id, facts_.vocabulary);
    }
    if (!are_labels && facts_.padding_shifts_positions && id == facts_.padding) {
      throw InputError("this model takes no padding (id {}, or a label of -100) before a row's end: leave it out", id);
    }
  }
}

std::vector<TokenId> RowEncoder::prompt(const Row& row) {
  require_logits(facts_, files_.name());
  if (is_blank(row)) return {};
  return naming(row.origin, [&] {
    if (row.rejected && !row.completion) throw InputError("this pair has no prompt of its own: make one with --prompt");
    std::vector<TokenId> tokens = encode_prompt(row);
    if (!row.input_ids && is_chat(row)) require_all_shown(row, std::nullopt, true);
    if (tokens.empty() && !row.text) throw InputError("the prompt has no tokens to continue");
    check_ids(tokens, false);
    return tokens;
  });
}

EncodedRow RowEncoder::rating(const Row& row) {
  return naming(row.origin, [&] {
    EncodedRow rated{.tokens = closed(row)};
    check_example(row);
    check_ids(rated.tokens, false);
    rated.length = rated.tokens.size();
    // As in transformers, so that the adapter gives the same scores there.
    const auto padding = files_.config().get("text_config", files_.config()).find<int64_t>("pad_token_id");
    while (rated.tokens.size() > 1 && rated.tokens.back() == padding) rated.tokens.pop_back();
    if (rated.tokens.empty()) throw InputError("there is no token to read a reward at");
    rated.targets.assign(rated.tokens.size(), kNoLabel);
    rated.targets.back() = rated.tokens.back();
    return rated;
  });
}

EncodedRow RowEncoder::example(const Row& row, Labelling labelling) {
  require_logits(facts_, files_.name());
  return naming(row.origin, [&] {
    EncodedRow example = facts_.decoder_start ? encode_pair(row) : encode_continuation(row, labelling);
    check_example(row);
    check_ids(example.targets, true);
    example.length = std::max(example.source.size(), example.tokens.size());
    example.trim();
    check_ids(example.tokens, false);
    check_ids(example.source, false);
    return example;
  });
}

uint64_t RowEncoder::planned_text(uint64_t text) const {
  return text + added_text_ + framing_bytes(text) + prompting_.system.value_or("").size() +
         prompting_.chat_template_kwargs.value_or("").size();
}

void RowEncoder::reserve(Ledger& ledger, const RowSizes& row, Phase phase) const {
  constexpr uint64_t kParsedBytesPerByte = 16;
  const uint64_t text = planned_text(row.text);
  const uint64_t rendering = template_ ? ChatTemplate::rendering_bytes(text) + kParsedBytesPerByte * text : 0;
  const uint64_t reading = row_reading_bytes(std::max(row.record, text));
  const uint64_t encoding = std::max(rendering, Tokenizer::encoding_bytes(text + kTemplateText));
  // Not every job has the spool that read_all() leaves room for.
  const uint64_t spool = row.has_unread() ? TokenSpool::kBytes : 0;
  if (template_) ledger.reserve("chat template", template_->memory_bytes());
  ledger.reserve("data reader", reader_.retained_bytes);
  ledger.reserve("data reader's buffers", reader_.working_bytes - reader_.retained_bytes + spool, phase);
  ledger.reserve_shared("tokenizing the longest example", reading + encoding, phase);
}

RowSizes RowEncoder::read_all(RowSource& rows, const Resources& resources, FunctionRef<void(const Row&)> use) {
  const uint64_t budget = resources.budget;
  // A budget that is too small anyway still reads ordinary rows, so that its refusal can name the exact minimum.
  constexpr uint64_t kLeastRoom = 16 * kMiB;
  constexpr uint64_t kUsualTemplateTokens = 256;
  const auto needs = [&](const RowSizes& row) {
    Ledger own;
    reserve(own, row);
    return own;
  };
  // No process starts in less than this, so such a budget only asks for the minimum, which takes reading the rows.
  constexpr uint64_t kSmallestProcess = 4 * kMiB;
  const bool is_passed = budget < kSmallestProcess;
  const auto room = [&] {
    Ledger held = resources.reserved;
    files_.reserve(held);
    held.reserve("encoder and spool", needs({}).bytes_in(Phase::kAlways) + TokenSpool::kBytes);
    return std::max(budget - std::min(budget, held.peak()), kLeastRoom + (is_passed ? reader_.working_bytes : 0));
  };
  rows.limit_records((is_passed ? available_memory() : room()) / kReadingBytesPerByte);
  RowSizes largest;
  const auto count = [&](const RowSizes& sizes) {
    largest.add(sizes);
    reader_ = {std::max(reader_.working_bytes, rows.memory().working_bytes),
               std::max(reader_.retained_bytes, rows.memory().retained_bytes)};
  };
  // A token is at least a byte of text, or two of a list of ids.
  const auto count_unread = [&](const RecordsSkipped::Sizes& sizes) {
    const uint64_t longest = std::max(planned_text(sizes.text) + kTemplateText, sizes.record / 2);
    count({sizes.record, sizes.text, longest, sizes.total});
  };
  const auto next = [&]() -> std::optional<Row> {
    while (true) {
      try {
        return rows.next();
      } catch (const RecordsSkipped& skipped) {
        if (files_.text().tokenizer() != nullptr) has_template();  // They may need both, which then count.
        count_unread(skipped.sizes);
      }
    }
  };
  // Making the ledgers takes longer than reading a short row, so it is done only when something has grown.
  auto fits = [&, checked = std::array<uint64_t, 6>{UINT64_MAX}]() mutable {
    const std::array<uint64_t, 6> now{largest.record,
                                      largest.text,
                                      reader_.working_bytes,
                                      reader_.retained_bytes,
                                      files_.text().has_read_tokenizer(),
                                      sought_template_};
    return std::exchange(checked, now) == now || needs(largest).bytes_in(Phase::kSetup) <= room();
  };
  while (const auto row = next()) {
    // The sides of a pair are encoded one after the other.
    const uint64_t text = std::max(own_text_bytes(*row), row->rejected ? own_text_bytes(*row->rejected) : 0);
    count({row->source_bytes, text});
    if (!row->input_ids) files_.text().tokenizer();
    if (!largest.has_unread() && fits()) {
      use(*row);
    } else {
      is_chat(*row);  // Loads the template, so that it counts.
      count_unread({row->source_bytes, text, row->source_bytes + planned_text(0) + kUsualTemplateTokens});
    }
  }
  rows.close();
  count({});
  if (largest.has_unread()) {
    files_.progress().note(
        "some rows are too large to read within this budget, so the plan allows for the most that they can need. "
        "--plan with no --memory names the smallest budget");
  }
  return largest;
}

}  // namespace pintpot
