#include "convert/update_check.h"

#include <cmath>

#include "backends/cpu/rowwise.h"

namespace pintpot {
namespace {

Recipe in_f32(Recipe recipe) {
  recipe.dtype = DType::kF32;
  recipe.encoder = nullptr;
  return recipe;
}

/// Squared lengths, with update = exact - base, change = written - base and error = written - exact.
struct Squares {
  double update = 0;
  double change = 0;
  double error = 0;
};

double squared_distance(const Matrix& a, const Matrix& b, size_t row, std::span<float> work) {
  cpu::add(a.slice_rows(row, 1), b.slice_rows(row, 1), -1, Matrix::of(work));
  return cpu::sum_of_squares(work);
}

}  // namespace

void UpdateCheck::add(std::string_view name, const Recipe& recipe, const StoredTensor& written) {
  matrices_.push_back({name, in_f32(Recipe(recipe.source)), in_f32(recipe), in_f32(Recipe(written))});
}

void UpdateCheck::extend(EditingNeeds& needs) const {
  for (const Versions& matrix : matrices_) {
    needs.add(matrix.written);
    // A block must hold a row of each version, and one to work in.
    needs.row_bytes = std::max(needs.row_bytes, 4 * matrix.exact.columns * sizeof(float));
  }
}

uint64_t UpdateCheck::memory_bytes() const {
  uint64_t total = 0;
  uint64_t rows = 0;
  for (const Versions& matrix : matrices_) {
    total += 3 * sizeof(Versions) + 2 * matrix.exact.edits.size() * sizeof(Edit);
    rows = std::max(rows, matrix.exact.shape.front());
  }
  return total + rows * sizeof(Squares);
}

std::optional<UpdateSurvival> UpdateCheck::measure(Pipeline& pipeline) const {
  Squares all;
  for (const Versions& matrix : matrices_) {
    const size_t columns = matrix.exact.columns;
    const uint64_t row_bytes = columns * sizeof(float);
    const size_t step = (pipeline.block_bytes() / row_bytes - 1) / 3;
    std::vector<Squares> rows(matrix.exact.shape.front());
    pipeline.for_each(ceil_div(rows.size(), step), [&](size_t index, Editor& editor, std::byte* block) {
      const size_t first = index * step;
      const size_t count = std::min(step, rows.size() - first);
      const auto make = [&](const Recipe& recipe, size_t place) {
        std::byte* out = block + place * step * row_bytes;
        editor.make(matrix.name, recipe, first * row_bytes, (first + count) * row_bytes, out);
        return Matrix{out, DType::kF32, count, columns, row_bytes};
      };
      const Matrix base = make(matrix.base, 0);
      const Matrix exact = make(matrix.exact, 1);
      const Matrix written = make(matrix.written, 2);
      const std::span work(written.row<float>(step), columns);
      for (size_t r = 0; r < count; ++r) {
        rows[first + r] = {squared_distance(exact, base, r, work), squared_distance(written, base, r, work),
                           squared_distance(written, exact, r, work)};
      }
    });
    for (const Squares& row : rows) all = {all.update + row.update, all.change + row.change, all.error + row.error};
  }
  if (all.update == 0) return std::nullopt;
  // The law of cosines gives the dot product of the change and the update.
  return UpdateSurvival{.share = (all.change + all.update - all.error) / 2 / all.update,
                        .relative_error = std::sqrt(all.error / all.update)};
}

}  // namespace pintpot
