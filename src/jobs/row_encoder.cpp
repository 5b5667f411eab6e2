#include "jobs/row_encoder.h"

#include "text/rows.h"

namespace pintpot {
namespace {

bool is_blank(const std::string& text) { return text.find_first_not_of(" \t\r\n") == std::string::npos; }

}  // namespace

Json chat_message(std::string_view role, const std::string& content) { return {{"role", role}, {"content", content}}; }

RowEncoder::RowEncoder(ModelFiles& files, const InferenceOptions& options, size_t vocabulary)
    : files_(files),
      options_(options),
      vocabulary_(vocabulary),
      variables_(parse_json(options.chat_template_kwargs.value_or("{}"), "--chat-template-kwargs")) {
  if (!variables_.is_object()) throw InputError("--chat-template-kwargs must be a JSON object");
  if (options.system && options.raw) throw InputError("--system needs a chat template, which --raw turns off");
  if (options.system || options.chat_template) chat_template();
}

bool RowEncoder::has_template() {
  if (!std::exchange(sought_template_, true)) template_ = files_.chat_template(options_.chat_template);
  return template_.has_value();
}

const ChatTemplate& RowEncoder::chat_template() {
  if (!has_template())
    throw InputError("{} has no chat template for messages: give one with --chat-template", files_.name());
  return *template_;
}

bool RowEncoder::is_chat(const Row& row) { return row.messages || (row.prompt && !options_.raw && has_template()); }

std::string RowEncoder::render(const Row& row, const std::optional<std::string>& answer, bool add_generation_prompt) {
  Json messages =
      row.messages ? parse_json(*row.messages, "messages") : Json::array({chat_message("user", *row.prompt)});
  if (!messages.is_array() || messages.empty()) throw InputError("messages must be a list that is not empty");
  if (options_.system && !(messages[0].contains("role") && messages[0]["role"] == "system")) {
    messages.insert(messages.begin(), chat_message("system", *options_.system));
  }
  if (answer) messages.push_back(chat_message("assistant", *answer));
  Json variables = variables_;
  if (row.template_variables) variables.update(parse_json(*row.template_variables, "template variables"));
  return chat_template().render(messages, add_generation_prompt, variables);
}

std::vector<TokenId> RowEncoder::encode(std::string_view text, bool add_special_tokens) {
  const Tokenizer* tokenizer = files_.tokenizer();
  if (tokenizer == nullptr) throw InputError("{} has no tokenizer, so it takes only rows of input_ids", files_.name());
  return tokenizer->encode(text, add_special_tokens);
}

std::vector<TokenId> RowEncoder::encode_prompt(const Row& row) {
  if (row.input_ids) return *row.input_ids;
  // A template writes its own special tokens.
  return is_chat(row) ? encode(render(row, std::nullopt, true), false)
                      : encode(row.text ? *row.text : *row.prompt, true);
}

Example RowEncoder::encode_example(const Row& row) {
  std::vector<TokenId> tokens;
  if (row.input_ids) {
    tokens = *row.input_ids;
  } else if (row.messages || (row.completion && is_chat(row))) {
    tokens = encode(render(row, row.completion, false), false);
  } else {
    tokens = encode((row.text ? *row.text : *row.prompt) + row.completion.value_or(""), true);
  }
  std::vector<TokenId> labels = row.labels.value_or(tokens);
  if (labels.size() != tokens.size())
    throw InputError("there are {} labels for {} input_ids", labels.size(), tokens.size());
  if (row.completion) std::fill_n(labels.begin(), std::min(labels.size(), encode_prompt(row).size()), kNoLabel);
  return {std::move(tokens), std::move(labels)};
}

void RowEncoder::check_ids(std::span<const TokenId> ids, bool are_labels) const {
  for (const TokenId id : ids) {
    if (static_cast<size_t>(id) < vocabulary_ || (are_labels && id == kNoLabel)) continue;
    throw InputError("the token id {} is outside the model's vocabulary of {}", id, vocabulary_);
  }
}

std::vector<TokenId> RowEncoder::prompt(const Row& row) {
  if (row.prompt && is_blank(*row.prompt)) return {};
  return naming_row(row, [&] {
    std::vector<TokenId> tokens = encode_prompt(row);
    if (tokens.empty()) throw InputError("the prompt has no tokens to continue");
    check_ids(tokens, false);
    return tokens;
  });
}

Example RowEncoder::example(const Row& row) {
  return naming_row(row, [&] {
    Example example = encode_example(row);
    check_ids(example.tokens, false);
    check_ids(example.labels, true);
    return example;
  });
}

uint64_t RowEncoder::working_bytes(uint64_t row_bytes) const {
  constexpr uint64_t kParsedBytesPerByte = 16;
  constexpr uint64_t kTemplateText = 8 * kKiB;
  row_bytes += options_.system.value_or("").size() + options_.chat_template_kwargs.value_or("").size();
  const uint64_t rendering = template_ ? ChatTemplate::rendering_bytes(row_bytes) + kParsedBytesPerByte * row_bytes : 0;
  return row_reading_bytes(row_bytes) + std::max(rendering, Tokenizer::encoding_bytes(row_bytes + kTemplateText));
}

uint64_t size_of(const Row& row) {
  uint64_t bytes = 0;
  for (const auto* text : {&row.text, &row.prompt, &row.messages, &row.completion, &row.template_variables}) {
    bytes += *text ? (*text)->size() : 0;
  }
  return std::max(bytes, row.source_bytes);
}

}  // namespace pintpot
