#pragma once

#include <memory>
#include <optional>
#include <string>

#include "data/rows_record.h"
#include "os/input_stream.h"
#include "pintpot/row.h"
#include "util/size.h"

namespace pintpot {

constexpr uint64_t kMaxRecordBytes = 16 * kMiB;

/// A file's records, one at a time. Each format of file is one of these.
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
  /// Rather than let memory() pass this, next() throws RecordsSkipped, as it does for a record over the limit above.
  uint64_t room_bytes = UINT64_MAX;

 protected:
  /// Throws RecordsSkipped if only the budget is in the way.
  void check_size(uint64_t record_bytes) const;
};

/// What the formats made of text share: the line count, and one record's bytes within the limit.
class TextContainer : public Container {
 public:
  explicit TextContainer(InputStream input) : input_(std::move(input)) {}

  std::string origin() const override;

 protected:
  /// Consumes a record. `find_end` sees the input piece by piece, and says where in a piece the record ends.
  std::string_view read_record(FunctionRef<size_t(std::string_view)> find_end);
  /// Passes over the ending of the line that was read last. False at the end of the input.
  bool start_line();

  InputStream input_;
  uint64_t line_ = 1;
  uint64_t record_line_ = 1;

 private:
  std::string record_;
  bool has_line_ending_ = false;
};

/// Tells the format by the extension, or else by the first bytes. Throws InputError.
std::unique_ptr<Container> open_container(const std::string& path);
std::unique_ptr<Container> open_table(InputStream input, char usual_delimiter);
std::unique_ptr<Container> open_parquet(const std::string& path);

}  // namespace pintpot
