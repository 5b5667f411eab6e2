#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "pintpot/error.h"
#include "pintpot/row.h"
#include "util/size.h"

namespace pintpot {

constexpr uint64_t kReadingBytesPerByte = 8;

/// A bound on the memory of a source from read_rows(), including the returned row but not memory(), if no
/// Row::source_bytes exceeds `source_bytes`.
constexpr uint64_t row_reading_bytes(uint64_t source_bytes) { return 512 * kKiB + kReadingBytesPerByte * source_bytes; }

/// Thrown when a source skips records that do not fit in memory. The records that follow can still be read.
struct RecordsSkipped : BudgetError {
  /// Bounds on the rows that the records would make.
  struct Sizes {
    /// Row::source_bytes of the largest.
    uint64_t record = 0;
    /// The text of the largest, or of the larger side of a pair.
    uint64_t text = 0;
    /// The text and token ids of all the records.
    uint64_t total = 0;
  };

  RecordsSkipped(uint64_t needed, Sizes bounds)
      : BudgetError(needed, "reading the rows takes {}", format_size(needed)), sizes(bounds) {}

  Sizes sizes;
};

/// The files of a data set, each downloaded when its turn comes.
class RowFiles {
 public:
  virtual ~RowFiles() = default;
  virtual std::optional<std::string> next_path() = 0;
  /// Frees all but the retained memory.
  virtual void close() {}
  virtual ReaderMemory memory() const { return {}; }

  std::optional<std::string> local_path;
};

/// Opens the first file at once. Throws InputError.
std::unique_ptr<RowSource> read_rows(std::unique_ptr<RowFiles> files, const RowFormat& format);

/// Whether a file of this name holds rows, in a format that is read or in one that is refused by name.
bool has_rows_extension(const std::string& name);

}  // namespace pintpot
