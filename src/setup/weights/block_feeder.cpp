#include "setup/weights/block_feeder.h"

#include <algorithm>

#include "backends/cpu/rowwise.h"
#include "checkpoint/encoder.h"
#include "os/file.h"

namespace pintpot {
namespace {

size_t pending_floats(const Encoder& encoder) { return round_up<size_t>(4096, encoder.block().weights); }

size_t row_run(const Encoder& encoder) { return std::max<size_t>(encoder.interleaved_rows(), 1); }

uint64_t stored_row(uint64_t row, size_t run) {
  const size_t within = row % run;
  return row - within + (within < run / 2 ? 2 * within : 2 * within - run + 1);
}

}  // namespace

uint64_t BlockFeeder::buffer_bytes(const Recipe& recipe) {
  return recipe.encoder ? round_up(2 * pending_floats(*recipe.encoder) * sizeof(float), kIoAlignment) : 0;
}

BlockFeeder::BlockFeeder(const Recipe& recipe, uint64_t begin, uint64_t end, std::byte* out, float* scales,
                         std::byte* buffer)
    : encoder_(*recipe.encoder),
      columns_(recipe.columns),
      begin_(begin),
      out_(out),
      all_scales_(scales),
      first_weight_(begin / encoder_.block().bytes * encoder_.block().weights),
      end_weight_(
          std::min(element_count(recipe.shape), ceil_div(end, encoder_.block().bytes) * encoder_.block().weights)),
      pending_(reinterpret_cast<float*>(buffer), pending_floats(encoder_)),
      pending_scales_(pending_.data() + pending_.size()) {}

uint64_t BlockFeeder::first_row() const { return round_down(first_weight_ / columns_, row_run(encoder_)); }

uint64_t BlockFeeder::end_row() const { return round_up(ceil_div(end_weight_, columns_), row_run(encoder_)); }

void BlockFeeder::feed(uint64_t first, const Matrix& rows) {
  for (size_t r = 0; r < rows.rows; ++r) {
    const uint64_t start = stored_row(first + r, row_run(encoder_)) * columns_;
    const uint64_t from = std::max(start, first_weight_);
    const uint64_t to = std::min(start + columns_, end_weight_);
    if (from < to) append(from, rows.slice_rows(r, 1).slice_columns(from - start, to - from));
  }
}

BlockFeeder::Verdict BlockFeeder::finish() {
  flush();
  return verdict_;
}

void BlockFeeder::append(uint64_t position, Matrix weights) {
  if (position != pending_position_ + pending_count_) {
    flush();
    pending_position_ = position;
  }
  while (weights.columns > 0) {
    const size_t count = std::min(weights.columns, pending_.size() - pending_count_);
    cpu::convert(weights.slice_columns(0, count), Matrix::of(pending_.subspan(pending_count_, count)));
    weights = weights.slice_columns(count, weights.columns - count);
    pending_count_ += count;
    if (pending_count_ == pending_.size()) flush();
  }
}

void BlockFeeder::flush() {
  const std::span weights = pending_.first(pending_count_);
  const BlockSize block = encoder_.block();
  const uint64_t first = pending_position_ / block.weights;
  pending_position_ += pending_count_;
  pending_count_ = 0;
  if (!cpu::all_finite(Matrix::of(weights))) {
    verdict_ = Verdict::kNotFinite;
  } else if (encoder_.rests_on_f16()) {
    // The scales' buffer is unused until they are computed.
    const Matrix halves{reinterpret_cast<std::byte*>(pending_scales_), DType::kF16, 1, weights.size()};
    cpu::convert(Matrix::of(weights), halves);
    if (!cpu::all_finite(halves)) verdict_ = Verdict::kOverflowsF16;
  }
  if (weights.empty() || verdict_ != Verdict::kEncoded) return;

  encoder_.encode(weights, first * block.weights, out_ + static_cast<int64_t>(first * block.bytes - begin_),
                  pending_scales_);
  if (all_scales_ == nullptr) return;
  const size_t skipped = first * block.bytes < begin_ ? 1 : 0;
  std::copy(pending_scales_ + skipped, pending_scales_ + ceil_div(weights.size(), block.weights),
            all_scales_ + first + skipped);
}

}  // namespace pintpot
