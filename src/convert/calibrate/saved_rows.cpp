#include "convert/calibrate/saved_rows.h"

#include <algorithm>

namespace pintpot {

SavedRows::SavedRows(DType dtype, size_t rows, size_t columns, std::optional<File> file)
    : shape_{nullptr, dtype, rows, columns, columns * dtype_bytes(dtype)},
      file_(std::move(file)),
      memory_(file_ ? read_bytes(shape_.stride) : rows * shape_.stride) {
  if (file_) appender_.emplace(*file_);
}

void SavedRows::append(const Matrix& rows) {
  for (size_t r = 0; r < rows.rows; ++r, ++appended_) {
    if (file_) {
      appender_->append({rows.row(r), shape_.stride});
    } else {
      std::copy_n(rows.row(r), shape_.stride, memory_.data() + appended_ * shape_.stride);
    }
  }
  if (!file_ || appended_ < shape_.rows) return;
  appender_->finish();
  appender_.reset();
}

void SavedRows::read(size_t first, size_t count, FunctionRef<void(size_t, const Matrix&)> use) const {
  const size_t most = file_ ? (memory_.size() - kIoAlignment) / shape_.stride : count;
  for (size_t place = 0; place < count; place += most) {
    Matrix piece = shape_;
    piece.rows = std::min(most, count - place);
    const uint64_t offset = (first + place) * shape_.stride;
    piece.data =
        file_ ? file_->read_covering(offset, piece.rows * shape_.stride, memory_.data()) : memory_.data() + offset;
    use(place, piece);
  }
}

}  // namespace pintpot
