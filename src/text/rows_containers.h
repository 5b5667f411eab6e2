#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/size.h"
#include "text/rows_record.h"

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

  uint64_t max_record_bytes = kMaxRecordBytes;
};

/// Tells the format by the extension, or else by the first bytes. Throws InputError.
std::unique_ptr<Container> open_container(const std::string& path);

}  // namespace pintpot
