#include "data/rows.h"

#include <algorithm>
#include <map>

#include "data/rows_containers.h"
#include "data/rows_kinds.h"
#include "data/rows_template.h"
#include "pintpot/error.h"
#include "pintpot/interruption.h"

namespace pintpot {
namespace {

/// A size larger than any budget.
constexpr uint64_t kNoRecordLimit = uint64_t{1} << 44;

std::optional<ColumnTemplate> template_of(const std::optional<std::string>& pattern, const Message& option) {
  return pattern ? std::optional(ColumnTemplate(*pattern, option)) : std::nullopt;
}

class GivenRecords final : public Container {
 public:
  GivenRecords(RecordSource records, std::string name) : records_(std::move(records)), name_(std::move(name)) {}

  std::optional<Record> next() override {
    ++count_;
    text_ = records_();
    if (!text_) return std::nullopt;
    check_size(text_->size());
    return Record::from_json(JsonView::checked(*text_));
  }

  std::string origin() const override { return std::format("{} {}", name_, count_); }

 private:
  RecordSource records_;
  std::string name_;
  std::optional<std::string> text_;
  size_t count_ = 0;
};

class NoFiles final : public RowFiles {
 public:
  std::optional<std::string> next_path() override { return std::nullopt; }
};

class FileRows final : public RowSource {
 public:
  /// `first` is read before the files.
  FileRows(std::unique_ptr<Container> first, std::unique_ptr<RowFiles> files, const RowFormat& format)
      : prompt_(template_of(format.prompt, "--prompt")),
        completion_(template_of(format.completion, "--completion")),
        chosen_(template_of(format.chosen, "--chosen")),
        rejected_(template_of(format.rejected, "--rejected")),
        format_(format),
        files_(std::move(files)),
        container_(std::move(first)) {
    if (chosen_.has_value() != rejected_.has_value()) throw InputError("--chosen and --rejected go together");
    if (chosen_ && completion_) throw InputError("give --completion, or --chosen and --rejected, not both");
    if (format.dataset_text_field && (prompt_ || completion_ || chosen_)) {
      throw InputError("--dataset-text-field names a row's whole text, so it goes with no template");
    }
    if (!container_) open_next();
  }

  std::optional<Row> next() override {
    Interruptible::poll();
    for (; container_; open_next()) {
      container_->max_record_bytes = std::min(record_limit_, kMaxRecordBytes);
      container_->room_bytes = record_limit_ * kReadingBytesPerByte;
      try {
        if (const std::optional<Record> record = container_->next()) return row_from(*record);
      } catch (const InputError& error) {
        ErrorFields fields = error.fields;
        if (fields.path.empty()) fields.path = local_path().value_or("");
        const Message advice = format_.takes_templates ? Message(
                                                             ". Name another column with --dataset-text-field, or "
                                                             "several in a template, as in --prompt '{question}'")
                                                       : Message(". Rename the column to read to `text`");
        throw InputError(fields, "{}: {}{}", container_->origin(), error.message,
                         fields.kind == ErrorKind::kUnknownColumns ? advice : "");
      } catch (const RecordsSkipped& skipped) {
        throw RecordsSkipped(skipped.minimum_memory_bytes, through_templates(skipped.sizes));
      }
    }
    return std::nullopt;
  }

  void limit_records(uint64_t bytes) override { record_limit_ = std::min(bytes, kNoRecordLimit); }

  void default_to(const TunedTemplates& templates) override {
    if (prompt_) return;
    tuned_prompt_ = template_of(templates.prompt, "the tuned prompt");
    if (!chosen_) tuned_completion_ = template_of(templates.completion, "the tuned completion");
    needs_answer_ = templates.need_answer;
  }

  RowFormat format() const override { return format_; }

  void close() override {
    close_container();
    files_->close();
  }

  ReaderMemory memory() const override {
    const ReaderMemory format = most_for_a_format(), files = files_->memory();
    return {format.working_bytes + files.working_bytes, format.retained_bytes + files.retained_bytes};
  }

  std::optional<std::string> local_path() const override { return files_->local_path; }

 private:
  ReaderMemory most_for_a_format() const {
    const ReaderMemory open = container_ ? container_->memory() : ReaderMemory();
    return {std::max(open.working_bytes, closed_.working_bytes), std::max(open.retained_bytes, closed_.retained_bytes)};
  }

  /// Templates add their own text, and may use a column several times.
  RecordsSkipped::Sizes through_templates(const RecordsSkipped::Sizes& sizes) const {
    std::map<std::string, uint64_t> uses;
    uint64_t copies = 1, added = 0;
    for (const auto* one : {&prompt_, &completion_, &chosen_, &rejected_, &tuned_prompt_, &tuned_completion_}) {
      if (!*one) continue;
      for (const std::string& column : (*one)->columns()) copies = std::max(copies, ++uses[folded(column)]);
      for (const std::string& literal : (*one)->literals()) added += literal.size();
    }
    return {copies * sizes.record + 2 * added, copies * sizes.text + added, copies * sizes.total + added};
  }

  void close_container() {
    closed_ = most_for_a_format();
    container_.reset();
  }

  void open_next() {
    close_container();
    if (const std::optional<std::string> path = files_->next_path())
      container_ = open_container(*path, named_columns());
  }

  std::vector<std::string> named_columns() const {
    std::vector<std::string> names;
    if (format_.dataset_text_field) names.push_back(*format_.dataset_text_field);
    for (const auto* one : {&prompt_, &completion_, &chosen_, &rejected_}) {
      if (*one) names.insert(names.end(), (*one)->columns().begin(), (*one)->columns().end());
    }
    // A template calls a line of plain text `text`.
    if (!format_.dataset_text_field) std::erase(names, "text");
    return names;
  }

  /// The templates that make a record's row. Each may be null.
  struct Templates {
    const ColumnTemplate* prompt;
    const ColumnTemplate* completion;
  };

  Templates templates_for(const Record& record) const {
    const auto given = [](const auto& own) { return own ? &*own : nullptr; };
    const auto fitting = [&](const auto& tuned) { return tuned && tuned->has_columns_in(record) ? &*tuned : nullptr; };
    const ColumnTemplate* prompt = container_->holds_bare_lines() ? nullptr : fitting(tuned_prompt_);
    // A `prompt` column may hold messages, or have a `system` column beside it. The tuned template is applied later.
    if (prompt != nullptr && prompt->columns() == std::vector<std::string>{"prompt"}) prompt = nullptr;
    const bool has_own_answer = chosen_ || record.filled("completion") || record.filled("chosen");
    const bool takes_answer = needs_answer_ && !has_own_answer && (prompt != nullptr || record.filled("prompt"));
    const ColumnTemplate* completion = completion_ || !takes_answer ? given(completion_) : fitting(tuned_completion_);
    if (needs_answer_ && completion == nullptr && !has_own_answer) prompt = nullptr;
    return {prompt_ ? &*prompt_ : prompt, completion};
  }

  /// The prompt or messages that the answers follow.
  Row question_from(const Record& record, const Templates& templates) const {
    if (templates.prompt != nullptr) return {.prompt = templates.prompt->fill(record), .is_templated = true};
    if (container_->holds_bare_lines()) return {.prompt = record.at("text").text(), .is_bare_line = true};
    return chosen_ || templates.completion != nullptr ? question_from_columns(record) : row_from_columns(record);
  }

  Row contents_of(const Record& record) const {
    if (format_.dataset_text_field) return {.text = record.at(*format_.dataset_text_field).text()};
    const Templates templates = templates_for(record);
    if (chosen_ && templates.prompt == nullptr && !holds_question(record)) {
      return preference_of({.text = chosen_->fill(record)}, {.text = rejected_->fill(record)});
    }
    Row row = question_from(record, templates);
    if (row.prompt || row.messages) row.template_variables = template_variables_of(record);
    if (row.rejected) row.rejected->template_variables = row.template_variables;
    if (chosen_) return preference_of(row, chosen_->fill(record), rejected_->fill(record));
    if (templates.completion != nullptr) {
      row.completion = templates.completion->fill(record);
    } else if (templates.prompt != nullptr) {
      return answered_from_columns(std::move(row), record);
    }
    return row;
  }

  Row row_from(const Record& record) const {
    Row row = contents_of(record);
    if (row.rejected) row = with_margin(std::move(row), record);
    uint64_t made = 0;
    for (Row* side = &row; side != nullptr; side = side->rejected.get()) {
      for (const auto* text : {&side->text, &side->prompt, &side->messages, &side->completion}) {
        made += *text ? (*text)->size() : 0;
      }
      side->origin = container_->origin();
    }
    row.source_bytes = std::max(record.bytes, made);
    return row;
  }

  std::optional<ColumnTemplate> prompt_;
  std::optional<ColumnTemplate> completion_;
  std::optional<ColumnTemplate> chosen_;
  std::optional<ColumnTemplate> rejected_;
  const RowFormat format_;
  std::optional<ColumnTemplate> tuned_prompt_;
  std::optional<ColumnTemplate> tuned_completion_;
  bool needs_answer_ = false;
  std::unique_ptr<RowFiles> files_;
  std::unique_ptr<Container> container_;
  ReaderMemory closed_;
  uint64_t record_limit_ = kNoRecordLimit;
};

}  // namespace

std::unique_ptr<RowSource> read_rows(std::unique_ptr<RowFiles> files, const RowFormat& format) {
  return std::make_unique<FileRows>(nullptr, std::move(files), format);
}

std::unique_ptr<RowSource> open_rows(RecordSource records, std::string name, const RowFormat& format) {
  if (format.split.value_or("train") != "train" || format.dataset_config) {
    throw InputError("splits and subsets are for a folder or a Hub data set");
  }
  return std::make_unique<FileRows>(std::make_unique<GivenRecords>(std::move(records), std::move(name)),
                                    std::make_unique<NoFiles>(), format);
}

}  // namespace pintpot
