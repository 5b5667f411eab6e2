#pragma once

#include "backends/kernels.h"
#include "backends/workspace.h"

namespace pintpot {

class ExpertSource;

using WeightId = uint32_t;

/// Where an op gets its weight: from the checkpoint, or from a parameter that is trained in its place.
class WeightSource {
 public:
  using Use = PanelsUser;

  /// Shows all of a weight in its working form, as many panels at a time as have arrived: runs of whole rows in order,
  /// or for an input-major weight, that for each run of columns in order. Panels shown together share their columns.
  virtual void visit(WeightId id, const Workers& workers, Use use) = 0;

  /// Decodes one row into `out`, from memory if it is there and else through `buffer`, which is page-aligned.
  /// Several threads may call it at once.
  virtual void copy_row(WeightId id, size_t row, const Matrix& out, std::span<std::byte> buffer) const = 0;

  /// Null unless this is the checkpoint.
  virtual ExpertSource* experts() { return nullptr; }

 protected:
  ~WeightSource() = default;
};

}  // namespace pintpot
