#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace pintpot {

/// One unit of input. Exactly one of `text`, `prompt`, `messages` and `input_ids` is set.
struct Row {
  /// Used as it is.
  std::optional<std::string> text;
  /// Goes through the chat template, if there is one.
  std::optional<std::string> prompt;
  /// A JSON array of objects with `role` and `content`.
  std::optional<std::string> messages;
  std::optional<std::vector<int32_t>> input_ids;

  /// With `prompt` or `messages`: the answer to score.
  std::optional<std::string> completion;
  /// With `input_ids`: the tokens to score, -100 for none.
  std::optional<std::vector<int32_t>> labels;
  /// A JSON object of further variables for the chat template, such as `tools`.
  std::optional<std::string> template_variables;

  /// For messages, such as "rows.jsonl line 7".
  std::string origin;
  /// The size of the record that it came from, or of what templates made of it if that is more, for the memory budget.
  uint64_t source_bytes = 0;
};

/// Rows, one at a time, so that memory does not grow with their number.
class RowSource {
 public:
  virtual ~RowSource() = default;
  /// Nothing at the end. Throws InputError, naming the line.
  virtual std::optional<Row> next() = 0;
  /// Refuses a larger record before it is held whole, for the sake of the memory budget.
  virtual void limit_records(uint64_t /*bytes*/) {}
};

/// How a file's records become rows.
struct RowFormat {
  /// Templates over a record's columns, such as "Summarize:\n{dialogue}".
  std::optional<std::string> prompt;
  std::optional<std::string> completion;
};

/// JSON Lines, a JSON array or plain text, from a file, a pipe, or stdin for "-". A line of plain text becomes a row's
/// `prompt`. Throws InputError.
std::unique_ptr<RowSource> open_rows(const std::string& path, const RowFormat& format);

}  // namespace pintpot
