#include <filesystem>
#include <utility>

#include "jobs/ranks/row_messages.h"
#include "os/paths.h"
#include "pintpot/processes.h"
#include "setup/ranks/joining.h"

namespace pintpot {
namespace {

/// Broadcasts the rows of a source that only the first rank can read, a batch at a time.
class RelayedRows final : public RowSource {
 public:
  /// `rows` is null on the other ranks.
  RelayedRows(Ranks& ranks, std::unique_ptr<RowSource> rows, RowFormat format)
      : ranks_(ranks), rows_(std::move(rows)), format_(std::move(format)) {}

  std::optional<Row> next() override {
    if (unread_.empty()) {
      batch_ = ranks_.from_first(rows_ ? read_batch() : "");
      unread_ = batch_;
      largest_batch_ = std::max(largest_batch_, batch_.size());
    }
    return unread_.empty() ? std::nullopt : std::optional(unpack_row(unread_));
  }

  void limit_records(uint64_t bytes) override {
    if (rows_) rows_->limit_records(bytes);
  }

  void default_to(const TunedTemplates& templates) override {
    if (rows_) rows_->default_to(templates);
  }

  RowFormat format() const override { return format_; }

  void close() override {
    if (rows_) rows_->close();
    unread_ = {};
    std::string().swap(batch_);
  }

  ReaderMemory memory() const override {
    // A broadcast copies a message several times.
    constexpr uint64_t kCopies = 8;
    const ReaderMemory source = rows_ ? rows_->memory() : ReaderMemory();
    return {source.working_bytes + kCopies * largest_batch_, source.retained_bytes};
  }

 private:
  /// A bad row is refused only once it is due, since --max-samples may end the reading before it.
  std::string read_batch() {
    constexpr size_t kBatchBytes = 32 * kKiB;
    std::string batch;
    try {
      while (!failure_ && batch.size() < kBatchBytes) {
        const std::optional<Row> row = rows_->next();
        if (!row) break;
        pack_row(batch, *row);
      }
    } catch (...) {
      failure_ = std::current_exception();
    }
    if (failure_ && batch.empty()) std::rethrow_exception(std::exchange(failure_, nullptr));
    return batch;
  }

  Ranks& ranks_;
  const std::unique_ptr<RowSource> rows_;
  const RowFormat format_;
  std::exception_ptr failure_;
  std::string batch_;
  std::string_view unread_;
  size_t largest_batch_ = 0;
};

}  // namespace

std::unique_ptr<RowSource> open_rows_on_every_rank(const std::string& name, const RowFormat& format,
                                                   const ResourceOptions& resources, Progress* progress) {
  Ranks& ranks = ranks_for(resources);
  std::error_code absent;
  const bool is_stream =
      name == "-" || name == standard_stream_path(StandardStream::kInput) || std::filesystem::is_other(name, absent);
  if (ranks.size() == 1 || !ranks.from_first(is_stream)) return open_rows(name, format, progress);
  return std::make_unique<RelayedRows>(ranks, ranks.is_first() ? open_rows(name, format, progress) : nullptr, format);
}

}  // namespace pintpot
