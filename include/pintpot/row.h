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
  /// Tokenized as it is, with no chat template.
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
  /// For a preference pair: the rejected side. This row is the chosen side.
  std::shared_ptr<Row> rejected;
  /// For a preference pair: the margin by which a reward model should learn to prefer this side.
  float margin = 0;
  /// The row is a line of a plain text file. Generation treats it as a prompt, and training as a text.
  bool is_bare_line = false;
  /// A template has made `prompt`, so the one that the model was tuned with does not apply again.
  bool is_templated = false;

  /// For messages, such as "rows.jsonl line 7".
  std::string origin;
  /// For the memory budget: the size of its source record or of the templates' output, whichever is larger.
  uint64_t source_bytes = 0;
};

/// A reader's memory, excluding its records: the peak so far, and what stays allocated after close().
struct ReaderMemory {
  uint64_t working_bytes = 0;
  uint64_t retained_bytes = 0;
};

/// The templates that a model was trained with. They apply to records that have their columns.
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
  /// Returns nothing at the end. Throws InputError, naming the line.
  virtual std::optional<Row> next() = 0;
  /// Refuses a larger record before it is held whole, for the sake of the memory budget.
  virtual void limit_records(uint64_t /*bytes*/) {}
  /// Sets fallback templates, before the first row is read. Those of format() take precedence.
  virtual void default_to(const TunedTemplates& /*templates*/) {}
  virtual RowFormat format() const { return {}; }
  /// No more rows will be asked for.
  virtual void close() {}
  virtual ReaderMemory memory() const { return {}; }
  /// The file or folder on this machine that it reads, which a job must not write over.
  virtual std::optional<std::string> local_path() const { return std::nullopt; }
};

/// Calls `watch` with each row on its way to a job.
class WatchedRows final : public RowSource {
 public:
  WatchedRows(RowSource& rows, std::function<void(const Row&)> watch) : rows_(rows), watch_(std::move(watch)) {}

  std::optional<Row> next() override {
    std::optional<Row> row = rows_.next();
    if (row) watch_(*row);
    return row;
  }
  void limit_records(uint64_t bytes) override { rows_.limit_records(bytes); }
  void default_to(const TunedTemplates& templates) override { rows_.default_to(templates); }
  RowFormat format() const override { return rows_.format(); }
  void close() override { rows_.close(); }
  ReaderMemory memory() const override { return rows_.memory(); }
  std::optional<std::string> local_path() const override { return rows_.local_path(); }

 private:
  RowSource& rows_;
  std::function<void(const Row&)> watch_;
};

/// `name` is a file or a pipe of JSON, CSV, TSV, Parquet or plain text, "-" for stdin, a folder of such files, or a Hub
/// data set's id. `progress` follows downloads, and must outlive the result. Throws InputError.
std::unique_ptr<RowSource> open_rows(const std::string& name, const RowFormat& format, Progress* progress = nullptr);

/// Returns the next record as a JSON object, or nothing at the end.
using RecordSource = std::function<std::optional<std::string>()>;
/// Reads rows from records in memory. Messages identify a record by `name` and its number.
std::unique_ptr<RowSource> open_rows(RecordSource records, std::string name, const RowFormat& format);

}  // namespace pintpot
