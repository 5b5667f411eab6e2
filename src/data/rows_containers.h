#pragma once

#include <memory>
#include <optional>
#include <string>

#include "data/rows_record.h"
#include "os/input_stream.h"
#include "pintpot/row.h"

namespace pintpot {

constexpr uint64_t kMaxRecordBytes = 16 * kMiB;

/// Reads a file's records one at a time. Each file format has a subclass.
class Container {
 public:
  virtual ~Container() = default;

  /// Nothing at the end. The record is valid until the next call. Throws InputError, which leaves out the origin.
  virtual std::optional<Record> next() = 0;
  /// Where the latest record starts, such as "rows.jsonl line 7".
  virtual std::string origin() const = 0;
  /// Whether its records are bare lines, which it gives as the column `text`.
  virtual bool holds_bare_lines() const { return false; }
  virtual ReaderMemory memory() const { return {}; }

  uint64_t max_record_bytes = kMaxRecordBytes;
  /// next() throws RecordsSkipped if memory() would exceed this, or if a record exceeds `max_record_bytes`.
  uint64_t room_bytes = UINT64_MAX;

 protected:
  /// Throws InputError above kMaxRecordBytes, and RecordsSkipped if the record only exceeds the budget.
  void check_size(uint64_t record_bytes) const;
};

/// The base of the text formats. It counts lines, and buffers one record within the size limit.
class TextContainer : public Container {
 public:
  explicit TextContainer(InputStream input) : input_(std::move(input)) {}

  std::string origin() const override;

 protected:
  /// Consumes a record. `find_end` sees the input piece by piece, and says where in a piece the record ends.
  std::string_view read_record(FunctionRef<size_t(std::string_view)> find_end);
  /// Skips the previous line's ending. Returns false at the end of the input.
  bool start_line();

  InputStream input_;
  uint64_t line_ = 1;
  uint64_t record_line_ = 1;

 private:
  std::string record_;
  bool has_line_ending_ = false;
};

/// Detects the format by the extension, or else by the first bytes. Throws InputError.
/// A file with no known extension, such as a pipe, is a table if its first line names one of the `wanted` columns.
std::unique_ptr<Container> open_container(const std::string& path, std::span<const std::string> wanted);
std::unique_ptr<Container> open_table(InputStream input, char usual_delimiter);
std::unique_ptr<Container> open_parquet(const std::string& path);

}  // namespace pintpot
