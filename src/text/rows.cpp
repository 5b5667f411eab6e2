#include "text/rows.h"

#include <algorithm>

#include "pintpot/error.h"
#include "pintpot/row.h"
#include "text/rows_containers.h"
#include "text/rows_kinds.h"
#include "text/rows_template.h"

namespace pintpot {
namespace {

class FileRows final : public RowSource {
 public:
  FileRows(const std::string& path, const RowFormat& format) {
    if (format.prompt) prompt_.emplace(*format.prompt, "--prompt");
    if (format.completion) completion_.emplace(*format.completion, "--completion");
    container_ = open_container(path);
    if (!prompt_ && container_->holds_bare_lines()) prompt_.emplace("{text}", "--prompt");
  }

  std::optional<Row> next() override {
    try {
      const std::optional<Record> record = container_->next();
      return record ? std::optional(row_from(*record)) : std::nullopt;
    } catch (const InputError& error) {
      throw InputError("{}: {}", container_->origin(), error.what());
    }
  }

  void limit_records(uint64_t bytes) override { container_->max_record_bytes = std::min(bytes, kMaxRecordBytes); }

 private:
  Row row_from(const Record& record) const {
    Row row = prompt_ ? Row{.prompt = prompt_->fill(record)} : row_from_columns(record);
    const bool is_chat = row.prompt || row.messages;
    if (completion_) {
      if (!is_chat) throw InputError("--completion needs a prompt to follow: add --prompt");
      row.completion = completion_->fill(record);
    } else if (prompt_) {
      row.completion = completion_of(record);
    }
    if (is_chat) row.template_variables = template_variables_of(record);

    const auto size = [](const std::optional<std::string>& text) -> uint64_t { return text ? text->size() : 0; };
    row.source_bytes = std::max(record.bytes, size(row.prompt) + size(row.messages) + size(row.completion));
    row.origin = container_->origin();
    return row;
  }

  std::optional<ColumnTemplate> prompt_;
  std::optional<ColumnTemplate> completion_;
  std::unique_ptr<Container> container_;
};

}  // namespace

std::unique_ptr<RowSource> open_rows(const std::string& path, const RowFormat& format) {
  return std::make_unique<FileRows>(path, format);
}

}  // namespace pintpot
