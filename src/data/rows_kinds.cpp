#include "data/rows_kinds.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "pintpot/error.h"
#include "util/json.h"
#include "util/strings.h"

namespace pintpot {
namespace {

std::vector<int32_t> integers(const Column& column, bool are_labels = false) {
  const JsonView list = column.list();
  std::vector<int32_t> values;
  values.reserve(std::ranges::count(list.text(), ',') + 1);
  list.for_each_element([&](JsonView element) {
    std::string_view digits = element.text();
    if (digits.ends_with(".0")) digits.remove_suffix(2);  // As pandas writes a column that once held a gap.
    const auto value = parse_number<int32_t>(digits);
    if (!value || (*value < 0 && !(are_labels && value == kNoLabel))) {
      throw InputError("`{}` holds {}, which is not a token id", column.name, first_characters(digits));
    }
    values.push_back(*value);
  });
  return values;
}

/// As in TRL, the labels are the ids, masked wherever any mask is zero. Returns nothing for a row with no mask.
std::optional<std::vector<int32_t>> masked_labels(const Record& record, const std::vector<int32_t>& ids) {
  std::optional<std::vector<int32_t>> labels;
  for (const char* name : {"completion_mask", "assistant_masks"}) {
    const Column* column = record.filled(name);
    if (!column) continue;
    const std::vector<int32_t> mask = integers(*column);
    if (mask.size() != ids.size()) {
      throw InputError("there are {} input_ids but {} values in `{}`", ids.size(), mask.size(), name);
    }
    if (!labels) labels = ids;
    for (size_t i = 0; i < mask.size(); ++i) (*labels)[i] = mask[i] == 0 ? kNoLabel : (*labels)[i];
  }
  return labels;
}

Row token_row(const Record& record) {
  if (const Column* mask = record.filled("attention_mask"); mask && std::ranges::count(integers(*mask), 0) > 0) {
    throw InputError("`attention_mask` with zeros is not supported: leave padding out");
  }
  Row row{.input_ids = integers(record.at("input_ids"))};
  const Column* labels = record.filled("labels");
  row.labels = labels ? integers(*labels, true) : masked_labels(record, *row.input_ids);
  return row;
}

/// Errors name the message that they are about.
void for_each_message(const Column& column, FunctionRef<void(const Record&)> visit) {
  size_t count = 0;
  column.list().for_each_element([&](JsonView message) {
    ++count;
    try {
      visit(Record::from_json(message));
    } catch (const InputError& error) {
      throw InputError("message {} of `{}`: {}", count, column.name, error.message);
    }
  });
  if (count == 0) throw InputError("`{}` has no messages", column.name);
}

std::string json_of(const Column& column) {
  const auto* json = std::get_if<JsonView>(&column.value);
  return json ? std::string(json->text()) : dump_json(column.text());
}

/// Builds a JSON array of messages.
class Conversation {
 public:
  void add(std::string_view role, const Column& content) {
    if (!content.is_text()) content.reject("text");
    open_message().append(R"("role":")").append(role).append(R"(","content":)").append(json_of(content)) += '}';
  }

  /// Keeps every key, such as `tool_calls`, for the chat template.
  void add(const Record& message) {
    const Column& role = message.at("role");
    if (!role.is_text()) role.reject("text");
    const Column* content = message.filled("tool_calls") ? message.find("content") : &message.at("content");
    if (!message.filled("tool_calls") && !content->is_text() && !content->is_list()) content->reject("text");
    open_message();
    for (const Column& column : message.columns) {
      json_ += dump_json(&column == &role ? "role" : &column == content ? "content" : column.name) + ':';
      json_.append(json_of(column)) += ',';
    }
    json_.back() = '}';
  }

  bool empty() const { return json_.empty(); }
  std::string finish() && { return std::move(json_ += ']'); }

 private:
  std::string& open_message() { return json_ += json_.empty() ? "[{" : ",{"; }

  std::string json_;
};

std::string_view sharegpt_role(const Column& from) {
  using Speaker = std::pair<std::string_view, std::string_view>;
  constexpr auto kSpeakers = std::to_array<Speaker>({{"human", "user"},
                                                     {"user", "user"},
                                                     {"gpt", "assistant"},
                                                     {"chatgpt", "assistant"},
                                                     {"assistant", "assistant"},
                                                     {"system", "system"},
                                                     {"tool", "tool"},
                                                     {"observation", "tool"}});
  const auto speaker = std::ranges::find(kSpeakers, folded(from.text()), &Speaker::first);
  if (speaker == kSpeakers.end()) from.reject("human, gpt, system or tool");
  return speaker->second;
}

const Column* nonempty_text(const Record& record, std::string_view name) {
  const Column* column = record.filled(name);
  return column && !column->text().empty() ? column : nullptr;
}

/// Accepts both OpenAI's role/content messages and ShareGPT's from/value ones, in either column.
Row chat_row(const Record& record, const Column& messages) {
  Conversation conversation;
  const Column* system = nonempty_text(record, "system");
  for_each_message(messages, [&](const Record& message) {
    const Column* from = message.find("role") ? nullptr : message.find("from");
    if (system && (from ? sharegpt_role(*from) : message.at("role").text()) != "system") {
      conversation.add("system", *system);
    }
    system = nullptr;
    if (from) {
      conversation.add(sharegpt_role(*from), message.at("value"));
    } else {
      conversation.add(message);
    }
  });
  return {.messages = std::move(conversation).finish()};
}

void add_history(const Column& history, Conversation& conversation) {
  history.list().for_each_element([&](JsonView exchange) {
    int turns = 0;
    if (exchange.is_array()) {
      exchange.for_each_element(
          [&](JsonView turn) { conversation.add(++turns == 1 ? "user" : "assistant", {history.name, turn}); });
    }
    if (turns != 2) history.reject("a list of [instruction, output] pairs");
  });
}

/// A row with a `system` column or earlier turns needs messages; any other keeps its bare prompt.
Row prompt_row(const Record& record, std::string prompt) {
  const Column* system = nonempty_text(record, "system");
  const Column* history = record.filled("history");
  Conversation conversation;
  if (system) conversation.add("system", *system);
  if (history) add_history(*history, conversation);
  if (conversation.empty()) return {.prompt = std::move(prompt)};
  conversation.add("user", {"prompt", prompt});
  return {.messages = std::move(conversation).finish()};
}

Row prompt_row(const Record& record, const Column& prompt) {
  return prompt.is_list() ? chat_row(record, prompt) : prompt_row(record, prompt.text());
}

/// Other layouts have an `instruction` too, beside a context that it would be wrong to drop.
bool is_alpaca(const Record& record) {
  return record.filled("instruction") && (record.find("input") || record.find("output") || record.columns.size() == 1 ||
                                          (record.find("chosen") && record.find("rejected")));
}

Row alpaca_question(const Record& record) {
  std::string prompt = record.at("instruction").text();
  if (const Column* input = nonempty_text(record, "input")) prompt.append("\n\n").append(input->text());
  return prompt_row(record, std::move(prompt));
}

Row alpaca_row(const Record& record) {
  Row row = alpaca_question(record);
  const Column* output = record.filled("output");
  if (!output) return row;
  if (!output->is_list()) {
    row.completion = output->text();
    return row;
  }
  std::vector<std::string> answers;
  output->list().for_each_element([&](JsonView answer) { answers.push_back(Column{output->name, answer}.text()); });
  if (answers.size() != 2) output->reject("text, or a pair with the better answer first");
  return preference_of(row, std::move(answers[0]), std::move(answers[1]));
}

/// Text, or one message from the assistant that has nothing but content. Nothing for other messages.
std::optional<std::string> plain_answer(const Column& column) {
  if (column.is_text()) return column.text();
  std::optional<std::string> content;
  size_t count = 0;
  const auto visit = [&](const Record& message) {
    const bool is_sharegpt = !message.find("role") && message.find("from");
    const auto filled = std::ranges::count_if(message.columns, [](const Column& key) { return !key.is_null(); });
    ++count;
    if ((is_sharegpt ? sharegpt_role(message.at("from")) : message.at("role").text()) == "assistant" && filled <= 2) {
      content = message.at(is_sharegpt ? "value" : "content").text();
    }
  };
  if (const auto json = std::get<JsonView>(column.value); json.is_object()) {
    visit(Record::from_json(json));
  } else {
    for_each_message(column, visit);
  }
  return count == 1 ? content : std::nullopt;
}

bool holds_numbers(const Column& column) {
  if (!column.is_list()) return false;
  const std::string_view text = column.list().text();
  return text.find_first_of("{\"") == std::string_view::npos &&
         text.find_first_of("0123456789") != std::string_view::npos;
}

/// One side of a preference, whole in its column or after `prompt`'s messages.
Row whole_side(const Record& record, const Column& side) {
  if (side.is_text()) return {.text = side.text()};
  if (holds_numbers(side)) return {.input_ids = integers(side)};
  const Column* prompt = record.filled("prompt");
  if (!prompt || !prompt->is_list()) return chat_row(record, side);
  Row row = chat_row(record, *prompt);
  row.messages->back() = ',';
  row.messages->append(*chat_row({}, side).messages, 1);
  return row;
}

Row preference_row(const Record& record, const Column& chosen, const Column& rejected) {
  if (holds_question(record) && !holds_numbers(chosen)) {
    auto better = plain_answer(chosen), worse = plain_answer(rejected);
    if (better && worse) return preference_of(question_from_columns(record), std::move(*better), std::move(*worse));
  }
  if (chosen.is_text() != rejected.is_text()) rejected.reject(chosen.is_text() ? "text" : "a list");
  return preference_of(whole_side(record, chosen), whole_side(record, rejected));
}

/// Tables store a value whose shape varies as a string of JSON.
void with_json(const Column& column, FunctionRef<void(JsonView)> visit) {
  if (!column.is_text()) return visit(std::get<JsonView>(column.value));
  const std::string text = column.text();
  if (!text.empty()) naming(std::format("`{}`", column.name), [&] { visit(JsonView::checked(text)); });
}

}  // namespace

Row preference_of(Row chosen, Row rejected) {
  chosen.rejected = std::make_shared<Row>(std::move(rejected));
  return chosen;
}

Row preference_of(const Row& question, std::string chosen, std::string rejected) {
  Row better = question, worse = question;
  better.completion = std::move(chosen);
  worse.completion = std::move(rejected);
  return preference_of(std::move(better), std::move(worse));
}

Row with_margin(Row pair, const Record& record) {
  const Column* column = record.filled("margin");
  const std::string digits = column ? folded(column->printed()) : "";
  if (digits.empty()) return pair;
  const auto margin = parse_number<float>(digits);
  if (!margin || !std::isfinite(*margin)) column->reject("a number");
  pair.margin = *margin;
  return pair;
}

bool holds_question(const Record& record) {
  return record.filled("prompt") || record.filled("messages") || record.filled("conversations") || is_alpaca(record);
}

Row question_from_columns(const Record& record) {
  if (const Column* prompt = record.filled("prompt")) return prompt_row(record, *prompt);
  for (const char* name : {"messages", "conversations"}) {
    if (const Column* messages = record.filled(name)) return chat_row(record, *messages);
  }
  if (is_alpaca(record)) return alpaca_question(record);
  throw InputError("--completion needs a prompt to follow: add --prompt. The columns are {}", record.column_names());
}

Row answered_from_columns(Row question, const Record& record) {
  const auto answer = [](const Column& column) {
    if (auto text = plain_answer(column)) return std::move(*text);
    throw InputError("`{}`: only one assistant message with just `role` and `content` is supported: use `messages`",
                     column.name);
  };
  const Column *chosen = record.filled("chosen"), *rejected = record.filled("rejected");
  if (const Column* completion = record.filled("completion")) {
    question.completion = answer(*completion);
  } else if (chosen && rejected) {
    return preference_of(question, answer(*chosen), answer(*rejected));
  }
  return question;
}

Row row_from_columns(const Record& record) {
  // Datasets often carry several forms of a row. The most informative one wins.
  if (record.filled("input_ids")) return token_row(record);
  for (const std::string ending : {"_input_ids", "_ids"}) {
    if (const Column* chosen = record.filled("chosen" + ending)) {
      const Column& rejected = record.at("rejected" + ending);
      return preference_of({.input_ids = integers(*chosen)}, {.input_ids = integers(rejected)});
    }
  }
  if (const Column *chosen = record.filled("chosen"), *rejected = record.filled("rejected"); chosen && rejected) {
    return preference_row(record, *chosen, *rejected);
  }
  const Column* prompt = record.filled("prompt");
  if (prompt && record.filled("completion")) return answered_from_columns(prompt_row(record, *prompt), record);
  for (const char* name : {"messages", "conversations"}) {
    if (const Column* messages = record.filled(name)) return answered_from_columns(chat_row(record, *messages), record);
  }
  if (is_alpaca(record)) return alpaca_row(record);
  if (prompt) return prompt_row(record, *prompt);
  if (const Column* text = record.filled("text")) return {.text = text->text()};
  throw InputError(
      {.kind = ErrorKind::kUnknownColumns},
      "expected `text`, `prompt`, `messages`, `conversations`, Alpaca's columns, `chosen` and `rejected`, or "
      "`input_ids`; found {}",
      record.column_names());
}

std::optional<std::string> template_variables_of(const Record& record) {
  std::string variables;
  const auto add = [&](std::string_view key, JsonView value) {
    variables.append(variables.empty() ? "{" : ",").append(key).append(":").append(value.text());
  };
  if (const Column* tools = record.filled("tools")) {
    with_json(*tools, [&](JsonView list) {
      if (!list.is_array()) tools->reject("a list");
      add(R"("tools")", list);
    });
  }
  if (const Column* kwargs = record.filled("chat_template_kwargs")) {
    with_json(*kwargs, [&](JsonView object) {
      if (!object.is_object()) kwargs->reject("an object");
      object.for_each_member([&](JsonView key, JsonView value) { add(key.text(), value); });
    });
  }
  if (variables.empty()) return std::nullopt;
  return std::move(variables += '}');
}

}  // namespace pintpot
