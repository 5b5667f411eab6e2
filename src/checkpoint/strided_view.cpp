#include "checkpoint/strided_view.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "os/file_appender.h"

namespace pintpot {
namespace {

/// The output is gathered in slabs of this size. A larger slab gives longer reads of a transposed tensor.
constexpr uint64_t kSlabBytes = 4 * kMiB;
/// The longest single read, bytes between the wanted elements included.
constexpr uint64_t kWindowBytes = 8 * kKiB;

/// Copies one view to row-major order, slab by slab. Offsets and strides here are in bytes.
class Gatherer {
 public:
  Gatherer(const StridedView& view, const File& source, std::byte* slab, FileAppender& output)
      : source_(source), slab_(slab), output_(output), width_(dtype_bytes(view.tensor.dtype)) {
    uint64_t step = view.tensor.bytes;
    for (size_t i = 0; i < view.strides.size(); ++i) {
      const uint64_t count = view.tensor.shape[i];
      step /= count;
      if (count > 1) axes_.push_back({count, view.strides[i] * width_, step});
    }
  }

  /// Halves the outermost axis until what is left fits in the slab.
  void write(uint64_t from) {
    const auto outer = std::ranges::find_if(axes_, [](const Axis& axis) { return axis.count > 1; });
    const uint64_t bytes = outer == axes_.end() ? width_ : outer->count * outer->to;
    if (bytes > kSlabBytes) return for_halves(*outer, [&](uint64_t index) { write(from + index * outer->from); });
    fill(from, slab_);
    output_.append({slab_, bytes});
  }

 private:
  struct Axis {
    uint64_t count, from, to;
  };

  /// Calls `work` with the first index of each half, while the axis is narrowed to that half.
  template <class Work>
  static void for_halves(Axis& axis, const Work& work) {
    const uint64_t count = axis.count;
    axis.count = count / 2;
    work(0);
    axis.count = count - count / 2;
    work(count / 2);
    axis.count = count;
  }

  /// Halves the axis with the longest stride until what is left fits in one read.
  void fill(uint64_t from, std::byte* to) {
    uint64_t reach = width_;
    for (const Axis& axis : axes_) reach += (axis.count - 1) * axis.from;
    if (reach > kWindowBytes) {
      Axis& widest = *std::ranges::max_element(axes_, {}, [](const Axis& a) { return a.count > 1 ? a.from : 0; });
      return for_halves(widest, [&](uint64_t index) { fill(from + index * widest.from, to + index * widest.to); });
    }
    source_.read(from, std::span(window_).first(reach));
    copy(axes_, window_.data(), to);
  }

  void copy(std::span<const Axis> axes, const std::byte* from, std::byte* to) const {
    while (!axes.empty() && axes.back().count == 1) axes = axes.first(axes.size() - 1);
    if (axes.empty()) return void(std::memcpy(to, from, width_));
    const auto [count, from_step, to_step] = axes.front();
    for (uint64_t i = 0; i < count; ++i) copy(axes.subspan(1), from + i * from_step, to + i * to_step);
  }

  const File& source_;
  std::byte* slab_;
  FileAppender& output_;
  uint64_t width_;
  std::vector<Axis> axes_;
  std::array<std::byte, kWindowBytes> window_{};
};

}  // namespace

uint64_t row_major_working_bytes() { return kSlabBytes + FileAppender::kMemoryBytes; }

File copy_row_major(std::span<const StridedView> views, std::span<const File> sources, const Path& folder) {
  File target = File::temporary(folder, File::Caching::kUncached);
  const Mapping slab(kSlabBytes);
  FileAppender output(target);
  for (const StridedView& view : views) {
    // Cached, because every slab of a transposed tensor reads a little of each of its pages.
    const File source = sources[view.tensor.file].reopen(File::Caching::kCached);
    Gatherer(view, source, slab.data(), output).write(view.tensor.offset);
    source.drop_cached_pages();
  }
  output.finish();
  return target;
}

}  // namespace pintpot
