#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "pintpot/options.h"
#include "pintpot/progress.h"

namespace pintpot {

/// The label of a token that is not scored.
constexpr int32_t kNoLabel = -100;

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
  /// With `input_ids`: the tokens to score, kNoLabel for none.
  std::optional<std::vector<int32_t>> labels;
  /// A JSON object of further variables for the chat template, such as `tools`.
  std::optional<std::string> template_variables;
  /// For a preference: the worse side, this row being the better.
  std::shared_ptr<Row> rejected;
  /// For a preference: how far ahead a reward model should learn to put this side.
  float margin = 0;
  /// A line of plain text, which is a `prompt` to answer but a text to learn.
  bool is_bare_line = false;
  /// A template has made `prompt`, so the one that the model was tuned with does not apply again.
  bool is_templated = false;

  /// For messages, such as "rows.jsonl line 7".
  std::string origin;
  /// The size of the record that it came from, or of what templates made of it if that is more, for the memory budget.
  uint64_t source_bytes = 0;
};

/// What a reader takes beyond its records: at its most so far, and for good once it is closed.
struct ReaderMemory {
  uint64_t working_bytes = 0;
  uint64_t retained_bytes = 0;
};

/// The templates that a model was tuned with. They serve records that have their columns.
struct TunedTemplates {
  std::optional<std::string> prompt;
  std::optional<std::string> completion;
  /// Whether a record must also have an answer to score or to learn.
  bool need_answer = false;
};

/// Rows, one at a time, so that memory does not grow with their number.
class RowSource {
 public:
  virtual ~RowSource() = default;
  /// Nothing at the end. Throws InputError, naming the line.
  virtual std::optional<Row> next() = 0;
  /// Refuses a larger record before it is held whole, for the sake of the memory budget.
  virtual void limit_records(uint64_t /*bytes*/) {}
  /// Called before the first row. The templates of format() win.
  virtual void default_to(const TunedTemplates& /*templates*/) {}
  virtual RowFormat format() const { return {}; }
  /// No more rows will be asked for.
  virtual void close() {}
  virtual ReaderMemory memory() const { return {}; }
  /// The file or folder on this machine that it reads, which a job must not write over.
  virtual std::optional<std::string> local_path() const { return std::nullopt; }
};

/// `name` is a file or a pipe of JSON, CSV, TSV, Parquet or plain text, "-" for stdin, a folder of such files, or a Hub
/// data set's id. `progress` hears of downloads, and must outlive the result. Throws InputError.
std::unique_ptr<RowSource> open_rows(const std::string& name, const RowFormat& format, Progress* progress = nullptr);

/// Gives the next record as a JSON object, or nothing at the end.
using RecordSource = std::function<std::optional<std::string>()>;
/// The same for records that are in no file. Messages call each by `name` and its number.
std::unique_ptr<RowSource> open_rows(RecordSource records, std::string name, const RowFormat& format);

}  // namespace pintpot
