#include "setup/weights/editor.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "backends/cpu/rowwise.h"
#include "pintpot/error.h"
#include "setup/weights/block_feeder.h"
#include "util/random.h"

namespace pintpot {
namespace {

/// A small left factor is cached whole, after the right one, which saves each block a read. Returns 0 for a large one.
size_t held_left_floats(const edit::LowRank& update) {
  constexpr uint64_t kMostFloats = 4 * kMiB / sizeof(float);
  const uint64_t floats = element_count(update.left.shape);
  return floats == update.rows_each * update.rank && floats <= kMostFloats ? floats : 0;
}

Matrix float_rows(void* data, size_t rows, size_t columns) {
  return {static_cast<std::byte*>(data), DType::kF32, rows, columns, columns * sizeof(float)};
}

Matrix held_left(const edit::LowRank& update, size_t columns, float* operands) {
  return float_rows(operands + cpu::PackedFactor::floats(update.rank, columns), held_left_floats(update) / update.rank,
                    update.rank);
}

size_t operand_floats(const Edit& any, size_t columns) {
  if (const auto* update = std::get_if<edit::LowRank>(&any)) {
    return cpu::PackedFactor::floats(update->rank, columns) +
           round_up(held_left_floats(*update), cpu::PackedFactor::kStripColumns);
  }
  const bool needs_row = std::holds_alternative<edit::NormalizeColumns>(any) || std::holds_alternative<edit::Grow>(any);
  return needs_row ? cpu::PackedFactor::floats(1, columns) : 0;
}

/// Where the operands of edit `step` begin. The operands lie one after another, after a source that is held whole.
size_t operand_offset(const Recipe& recipe, size_t step) {
  size_t floats = TensorReader::held_bytes(recipe) / sizeof(float);
  for (const Edit& any : std::span(recipe.edits).first(step)) floats += operand_floats(any, recipe.columns);
  return floats;
}

/// The rows of one matrix if the tensor is a stack of them.
uint64_t stacked_rows(const Recipe& recipe) {
  if (recipe.shape.size() > 2 && operand_offset(recipe, 0) > 0) return recipe.shape[recipe.shape.size() - 2];
  for (const Edit& any : recipe.edits) {
    const auto* update = std::get_if<edit::LowRank>(&any);
    if (update != nullptr && element_count(update->right.shape) > update->rank * recipe.columns) {
      return update->rows_each;
    }
  }
  return INT64_MAX;
}

size_t result_columns(const Recipe& recipe) {
  const auto* last = recipe.edits.empty() ? nullptr : std::get_if<edit::NormalizeRows>(&recipe.edits.back());
  return last != nullptr && last->only_gains ? 1 : recipe.columns;
}

/// Rows that keep their type keep their bits.
void copy_rows(const Matrix& from, const Matrix& to) {
  const size_t row_bytes = to.columns * dtype_bytes(to.dtype);
  if (from.dtype == to.dtype && from.stride == row_bytes) {
    return void(std::memcpy(to.data, from.data, to.rows * row_bytes));
  }
  if (from.columns > 1 || from.stride != dtype_bytes(from.dtype)) return cpu::convert(from, to);
  cpu::convert({from.data, from.dtype, 1, to.rows}, {to.data, to.dtype, 1, to.rows});
}

/// The matrix as one row, if its rows are contiguous.
Matrix flattened(const Matrix& rows) {
  return rows.stride == rows.columns * dtype_bytes(rows.dtype)
             ? Matrix{rows.data, rows.dtype, 1, rows.rows * rows.columns}
             : rows;
}

/// Includes the rows that straddle a block's ends, which would otherwise cost two more waits for the disk.
uint64_t source_bytes(const EditingNeeds& needs, uint64_t block_bytes) {
  return block_bytes + 2 * round_up(needs.row_bytes, kIoAlignment);
}

/// Enough for a block of f32 rows at 8 bits.
uint64_t packed_bytes(const EditingNeeds& needs, uint64_t block_bytes) {
  return needs.packed_bytes == 0 ? 0 : needs.packed_bytes + round_up(block_bytes / 4, kIoAlignment);
}

InputError f16_overflow(std::string_view tensor) {
  return InputError("a value of {} overflows float16, whose largest is 65504: write bfloat16 or float32", tensor);
}

}  // namespace

void EditingNeeds::add(const Recipe& recipe) {
  if (recipe.edits.empty() && !recipe.source.encoding && !recipe.encoder) return;
  if (!recipe.edits.empty()) {
    has_edits = true;
    has_steps |=
        recipe.encoder || recipe.edits.size() > 1 || !std::holds_alternative<edit::LowRank>(recipe.edits.front());
  }
  if (recipe.encoder) {
    row_bytes = std::max(row_bytes, recipe.encoder->block().bytes);
    operations += recipe.encoder->operations_each() * element_count(recipe.shape);
  }
  tail_bytes = std::max(tail_bytes, TailStore::slot_bytes(recipe));
  packed_bytes = std::max(packed_bytes, TensorReader::least_packed_bytes(recipe.source));
  feeder_bytes = std::max(feeder_bytes, BlockFeeder::buffer_bytes(recipe));
  row_bytes = std::max(row_bytes, recipe.columns * sizeof(float));
  operand_bytes =
      std::max(operand_bytes, round_up(operand_offset(recipe, recipe.edits.size()) * sizeof(float), kIoAlignment));
  for (const Edit& any : recipe.edits) {
    if (const auto* update = std::get_if<edit::LowRank>(&any)) {
      row_bytes = std::max(row_bytes, update->rank * sizeof(float));
      operations += 2.0 * element_count(update->left.shape) * recipe.columns;
    }
  }
}

uint64_t Editor::side_bytes(const EditingNeeds& needs, uint64_t block_bytes) {
  return needs.has_edits ? round_up(std::max(needs.row_bytes, block_bytes / 16), kIoAlignment) : 0;
}

Editor::Editor(std::span<const File> files, const EditingNeeds& needs, uint64_t block_bytes, SharedEditing& shared)
    : source_(files, source_bytes(needs, block_bytes), packed_bytes(needs, block_bytes)),
      side_(files, side_bytes(needs, block_bytes)),
      side_floats_(side_bytes(needs, block_bytes)),
      work_(needs.has_steps ? block_bytes : 0),
      feeder_buffer_(needs.feeder_bytes),
      shared_(shared) {}

uint64_t Editor::memory_bytes(const EditingNeeds& needs, uint64_t block_bytes) {
  const uint64_t side = side_bytes(needs, block_bytes);
  // The work rows, and a sum in double for each column.
  const uint64_t steps = needs.has_steps ? block_bytes + 2 * needs.row_bytes + kIoAlignment : 0;
  return TensorReader::memory_bytes(source_bytes(needs, block_bytes)) + TensorReader::memory_bytes(side) + side +
         steps + packed_bytes(needs, block_bytes) + needs.feeder_bytes;
}

void Editor::make(std::string_view name, const Recipe& recipe, uint64_t begin, uint64_t end, std::byte* out) {
  name_ = name;
  recipe_ = &recipe;
  if (recipe.encoder) return encode(begin, end, out);
  if (recipe.source.file == Recipe::kNoFile) return void(std::memset(out, 0, end - begin));
  if (recipe.edits.empty() && !recipe.source.encoding && recipe.dtype == recipe.source.dtype) {
    return void(std::memcpy(out, source_.bytes(recipe.source, begin, end - begin), end - begin));
  }
  const size_t columns = result_columns(recipe);
  const size_t stride = columns * dtype_bytes(recipe.dtype);
  out -= begin % stride;
  for_each_batch(begin / stride, ceil_div(end, stride), [&](uint64_t first, size_t count, float* operands) {
    const Matrix rows{out, recipe.dtype, count, columns, stride};
    edit_rows(recipe.edits.size(), first, count, operands, &rows);
    if (recipe.dtype == DType::kF16) check_overflow(first, rows);
    out += count * stride;
  });
}

void Editor::encode(uint64_t begin, uint64_t end, std::byte* out) {
  const Recipe& recipe = *recipe_;
  const bool has_tail = recipe.encoder->tail_bytes() > 0;
  const uint64_t code_bytes = recipe.bytes() - recipe.encoder->tail_bytes();
  const uint64_t middle = std::clamp(code_bytes, begin, end);
  if (begin < middle) {
    // Wait for the scales' slot before taking operands: an earlier worker may need those in order to free the slot.
    float* scales = has_tail ? shared_.tails.scales(recipe) : nullptr;
    BlockFeeder feeder(recipe, begin, middle, out, scales, feeder_buffer_.data());
    for_each_batch(feeder.first_row(), feeder.end_row(), [&](uint64_t first, size_t count, float* operands) {
      const Batch batch = edit_rows(recipe.edits.size(), first, count, operands, nullptr);
      shared_.cores.acquire();
      // Such an encoder only reorders 16-bit floats, so it must be given values that those hold.
      if (batch.is_tuned && batch.rows.dtype == DType::kF32 && recipe.encoder->block().weights == 1) {
        cpu::round_stochastically(batch.rows, recipe.dtype, noise_from(first), batch.rows);
      }
      feeder.feed(first, batch.rows);
      shared_.cores.release();
    });
    const BlockFeeder::Verdict verdict = feeder.finish();
    if (verdict == BlockFeeder::Verdict::kOverflowsF16) throw f16_overflow(name_);
    if (verdict == BlockFeeder::Verdict::kNotFinite) {
      throw InputError("{} holds a value that is not finite, so it cannot be encoded", name_);
    }
    if (has_tail) shared_.tails.add_codes(recipe, middle - begin);
  }
  if (middle < end) shared_.tails.take_tail(recipe, middle - code_bytes, {out + (middle - begin), end - middle});
}

void Editor::for_each_batch(uint64_t first, uint64_t end, FunctionRef<void(uint64_t, size_t, float*)> use) {
  const Recipe& recipe = *recipe_;
  const auto next_batch = [&](float* operands) {
    const size_t count = batch_rows(recipe.edits.size(), first, end);
    use(first, count, operands);
    first += count;
  };
  while (first < end) {
    if (operand_offset(recipe, recipe.edits.size()) == 0) {
      next_batch(nullptr);
    } else {
      const uint64_t matrix = first / stacked_rows(recipe);
      shared_.operands.with({&recipe, matrix}, [&](float* operands) { prepare(matrix, operands); }, next_batch);
    }
  }
}

size_t Editor::batch_rows(size_t steps, uint64_t first, uint64_t end) const {
  const size_t columns = recipe_->columns;
  const size_t side_floats = side_floats_.size() / sizeof(float);
  end =
      std::min({end, round_up(first + 1, stacked_rows(*recipe_)), first + source_.most_rows(recipe_->source, columns)});
  if (work_.size() > 0) end = std::min(end, first + work_.size() / sizeof(float) / columns);
  for (const Edit& any : std::span(recipe_->edits).first(steps)) {
    if (const auto* grow = std::get_if<edit::Grow>(&any)) {
      if (first < grow->from_row) end = std::min(end, grow->from_row);
    } else if (const auto* update = std::get_if<edit::LowRank>(&any)) {
      if (held_left_floats(*update) == 0) end = std::min(end, first + side_floats / update->rank);
    } else {
      end = std::min(end, first + side_floats / (std::holds_alternative<edit::Add>(any) ? columns : 1));
    }
  }
  return end - first;
}

Editor::Batch Editor::edit_rows(size_t steps, uint64_t first, size_t count, float* operands, const Matrix* out) {
  const Recipe& recipe = *recipe_;
  const auto adds_these_rows = [&](const Edit& any) {
    return std::holds_alternative<edit::Grow>(any) && std::get<edit::Grow>(any).from_row <= first;
  };
  size_t step = steps;
  while (step > 0 && !adds_these_rows(recipe.edits[step - 1])) --step;

  Batch batch{.first_row = first, .is_tuned = step == 0 && recipe.is_trained};
  if (step == 0) {
    batch.rows = operand_offset(recipe, 0) > 0
                     ? source_.held_rows(recipe, first, count, reinterpret_cast<std::byte*>(operands))
                     : source_.rows(recipe.source, recipe.columns, first, count);
  } else {
    batch.rows = float_rows(operands + operand_offset(recipe, step - 1), count, recipe.columns);
    batch.rows.stride = 0;
  }
  for (; step < steps; ++step) {
    batch.target = out != nullptr && step + 1 == steps ? *out : work_rows(count);
    batch.operands = operands + operand_offset(recipe, step);
    std::visit([&](const auto& edit) { apply(edit, batch); }, recipe.edits[step]);
  }
  if (out != nullptr && batch.rows.data != out->data) round_rows(batch, *out);
  return batch;
}

void Editor::round_rows(const Batch& batch, const Matrix& out) const {
  if (!batch.is_tuned || batch.rows.dtype != DType::kF32) return copy_rows(batch.rows, out);
  const bool is_dense = flattened(batch.rows).rows == 1;
  cpu::round_stochastically(is_dense ? flattened(batch.rows) : batch.rows, out.dtype, noise_from(batch.first_row),
                            is_dense ? flattened(out) : out);
}

RoundingNoise Editor::noise_from(uint64_t row) const {
  return {std::accumulate(name_.begin(), name_.end(), uint64_t{0}, mix), row * recipe_->columns};
}

/// A value that was not finite in the source, such as a mask, may stay so.
void Editor::check_overflow(uint64_t first, const Matrix& out) {
  const Matrix flat{out.data, out.dtype, 1, out.rows * out.columns};
  if (cpu::all_finite(flat)) return;
  const StoredTensor& source = recipe_->source;
  const bool is_stored = !source.encoding && (first + out.rows) * out.columns <= element_count(source.shape);
  const Matrix before = is_stored ? source_.rows(source, 1, first * out.columns, flat.columns) : Matrix{};
  for (size_t i = 0; i < flat.columns; ++i) {
    if (cpu::all_finite(flat.slice_columns(i, 1)) || (is_stored && !cpu::all_finite(before.slice_rows(i, 1)))) continue;
    throw f16_overflow(name_);
  }
}

void Editor::prepare(uint64_t matrix, float* operands) {
  const size_t columns = recipe_->columns;
  if (operand_offset(*recipe_, 0) > 0) source_.hold(*recipe_, matrix, reinterpret_cast<std::byte*>(operands));
  for (size_t step = 0; step < recipe_->edits.size(); ++step) {
    const Edit& any = recipe_->edits[step];
    float* own = operands + operand_offset(*recipe_, step);
    if (const auto* update = std::get_if<edit::LowRank>(&any)) {
      const cpu::PackedFactor right{own, update->rank, columns};
      const size_t most = source_.most_rows(update->right, columns);
      for (size_t k = 0; k < right.rank; k += most) {
        const Matrix rows =
            source_.rows(update->right, columns, matrix * right.rank + k, std::min(most, right.rank - k));
        require_finite(rows);
        right.set_rows(k, rows);
      }
      const Matrix left = held_left(*update, columns, own);
      const size_t most_left = source_.most_rows(update->left, left.columns);
      for (size_t r = 0; r < left.rows; r += most_left) {
        const Matrix rows = source_.rows(update->left, left.columns, r, std::min(most_left, left.rows - r));
        require_finite(rows);
        copy_rows(rows, left.slice_rows(r, rows.rows));
      }
    } else if (const auto* grow = std::get_if<edit::Grow>(&any)) {
      const std::vector<double> sums = sum_columns(step, grow->from_row, false, operands);
      for (size_t c = 0; c < columns; ++c) own[c] = sums[c] / grow->from_row;
    } else if (const auto* normalize = std::get_if<edit::NormalizeColumns>(&any)) {
      const std::vector<double> squares = sum_columns(step, normalize->rows, true, operands);
      const float* lengths = side_floats(normalize->lengths, columns, 0, 1).row<float>(0);
      for (size_t c = 0; c < columns; ++c) own[c] = lengths[c] / std::sqrt(squares[c]);
      require_finite(float_rows(own, 1, columns));
    }
  }
}

std::vector<double> Editor::sum_columns(size_t steps, uint64_t rows, bool squares, float* operands) {
  std::vector<double> sums(recipe_->columns);
  for (uint64_t first = 0; first < rows;) {
    Batch batch = edit_rows(steps, first, batch_rows(steps, first, rows), operands, nullptr);
    move_to_work(batch);
    for (size_t r = 0; r < batch.rows.rows; ++r) {
      const float* row = batch.rows.row<float>(r);
      for (size_t c = 0; c < sums.size(); ++c) sums[c] += squares ? row[c] * row[c] : row[c];
    }
    first += batch.rows.rows;
  }
  return sums;
}

void Editor::apply(const edit::LowRank& edit, Batch& batch) {
  const Matrix held = held_left(edit, recipe_->columns, batch.operands);
  const Matrix left = held.rows > 0 ? held.slice_rows(batch.first_row, batch.rows.rows)
                                    : side_floats(edit.left, edit.rank, batch.first_row, batch.rows.rows);
  shared_.cores.acquire();
  cpu::add_low_rank(batch.rows, left, {batch.operands, edit.rank, recipe_->columns}, edit.scale,
                    noise_from(batch.first_row), batch.target);
  shared_.cores.release();
  batch.rows = batch.target;
  batch.is_tuned = true;
}

void Editor::apply(const edit::NormalizeRows& edit, Batch& batch) {
  move_to_work(batch);
  const size_t count = batch.rows.rows;
  const Matrix gains = side_floats(edit.lengths, 1, batch.first_row, count);
  for (size_t r = 0; r < count; ++r) {
    const std::span row(batch.rows.row<float>(r), batch.rows.columns);
    const float gain = *gains.row<float>(r) /= std::sqrt(cpu::sum_of_squares(row));
    for (float& value : row) value *= gain;
  }
  require_finite(float_rows(gains.data, 1, count));
  if (edit.only_gains) batch.rows = gains;
  batch.is_tuned = !edit.only_gains;
}

void Editor::apply(const edit::NormalizeColumns& /*edit*/, Batch& batch) {
  move_to_work(batch);
  cpu::scale_columns(batch.rows, float_rows(batch.operands, 1, batch.rows.columns), batch.rows);
}

void Editor::apply(const edit::Add& edit, Batch& batch) {
  move_to_work(batch);
  cpu::add(batch.rows, side_floats(edit.values, batch.rows.columns, batch.first_row, batch.rows.rows), edit.scale,
           batch.rows);
  batch.is_tuned = true;
}

void Editor::apply(const edit::SetRows& edit, Batch& batch) {
  if (batch.rows.data != batch.target.data) round_rows(batch, batch.target);
  batch.rows = batch.target;
  for (size_t i = 0; i < edit.rows.size(); ++i) {
    const uint64_t row = edit.rows[i] - batch.first_row;
    if (row >= batch.rows.rows) continue;
    const Matrix values = side_floats(edit.values, batch.rows.columns, i, 1);
    round_rows({.first_row = batch.first_row + row, .rows = values, .is_tuned = true}, batch.rows.slice_rows(row, 1));
  }
}

Matrix Editor::work_rows(size_t count) const { return float_rows(work_.data(), count, recipe_->columns); }

void Editor::move_to_work(Batch& batch) const {
  const Matrix work = work_rows(batch.rows.rows);
  if (batch.rows.data != work.data) cpu::convert(batch.rows, work);
  batch.rows = work;
}

Matrix Editor::side_floats(const StoredTensor& tensor, size_t columns, uint64_t first, size_t count) {
  const Matrix flat = float_rows(side_floats_.data(), 1, count * columns);
  cpu::convert({side_.rows(tensor, columns, first, count).data, tensor.dtype, 1, flat.columns}, flat);
  require_finite(flat);
  return float_rows(flat.data, count, columns);
}

void Editor::require_finite(const Matrix& values) const {
  if (cpu::all_finite(values)) return;
  throw InputError("the adapter's update of {} is not finite, as happens when training diverges", name_);
}

}  // namespace pintpot
