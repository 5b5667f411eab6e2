#include "backends/cpu/integer/matmul.h"

#include "backends/cpu/instruction_set.h"
#include "backends/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/integer/matmul.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/integer/codes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pintpot::cpu::HWY_NAMESPACE {
namespace {

/// Up to this many rows of x meet each stripe while it is in registers. More wait until a slab is unpacked.
constexpr size_t kMostFusedRows = 8;

/// The stripes whose lanes are summed before they are added to y: those of kColumnRun columns.
struct Run {
  HWY_INLINE Run(const Panel& w, size_t column)
      : end(std::min(column + kColumnRun, w.first_column + w.columns)),
        stripe(column / kStripeColumns),
        stripes(ceil_div(end - column, kStripeColumns)),
        first(stripe_start(stripe, end)) {}

  /// From `first`.
  HWY_INLINE size_t offset_of(size_t index) const { return stripe_start(stripe + index, end) - first; }

  size_t end, stripe, stripes, first;
};

using RowTotals = Floats[kTileColumns];

HWY_INLINE void store_row(const RowTotals& totals, const Run& run, float* y, size_t columns) {
  store_totals(add_lanes(totals[0], totals[1], totals[2], totals[3]), run.stripe > 0, y, columns);
}

/// Memory sets the pace, so each weight is read once where it lies, and the next rows are fetched meanwhile.
template <class Reader, bool kIsOneRow>
HWY_NOINLINE void multiply_in_place(const Matrix& x, const Panel& w, const Matrix& y) {
  using Form = Reader::Form;
  constexpr size_t kStripeBytes = kStripeColumns / Reader::kStep * Reader::kStepBytes;
  Reader reader(w);
  const size_t rows = kIsOneRow ? 1 : x.rows;
  for (size_t n = 0; n < w.rows; n += kTileColumns) {
    const std::byte* upcoming = ahead_of(w, w.first_row + n) + w.first_column / kStripeColumns * kStripeBytes;
    for (size_t column = w.first_column; column < w.first_column + w.columns; column += kColumnRun) {
      const Run run(w, column);
      RowTotals totals[kIsOneRow ? 1 : kMostFusedRows];
      for (size_t c = 0; c < kTileColumns; ++c) {
        reader.start(w.first_row + std::min(n + c, w.rows - 1), run.first, run.end - run.first);
        Floats only = hn::Zero(kFloats);
        for (size_t r = 0; r < rows; ++r) totals[r][c] = only;
        for (size_t i = 0; i < run.stripes; ++i, upcoming += kStripeBytes) {
          PINTPOT_UNROLL
          for (size_t byte = 0; byte < kStripeBytes; byte += kLineBytes) __builtin_prefetch(upcoming + byte);
          Stripe<Form> stripe;
          reader.read(run.offset_of(i), stripe);
          const std::byte* inputs = x.data + (run.stripe + i) * Form::kInputBytes;
          for (size_t r = 0; r < rows; ++r, inputs += x.stride) {
            add_stripe<Form, 1, 1>(&inputs, 0, &stripe,
                                   [&](size_t, size_t) -> Floats& { return kIsOneRow ? only : totals[r][c]; });
          }
        }
        if constexpr (kIsOneRow) totals[0][c] = only;
      }
      for (size_t r = 0; r < rows; ++r) store_row(totals[r], run, y.row<float>(r) + n, w.rows - n);
    }
  }
}

/// Unpacks one run of `rows` rows, in tiles of kTileColumns rows whose stripes take turns.
template <class Reader>
HWY_NOINLINE void unpack_slab(const Panel& w, const Run run, Stripe<typename Reader::Form>* slab) {
  constexpr size_t kStripeBytes = kStripeColumns / Reader::kStep * Reader::kStepBytes;
  Reader reader(w);
  for (size_t n = 0; n < round_up(w.rows, kTileColumns); ++n) {
    const size_t row = w.first_row + std::min(n, w.rows - 1);
    const std::byte* upcoming = codes_at(w, row) + kTileColumns * w.stride_bits / 8 + run.stripe * kStripeBytes;
    reader.start(row, run.first, run.end - run.first);
    for (size_t i = 0; i < run.stripes; ++i, upcoming += kStripeBytes) {
      for (size_t byte = 0; byte < kStripeBytes; byte += kLineBytes) __builtin_prefetch(upcoming + byte);
      reader.read(run.offset_of(i), slab[(n / kTileColumns * run.stripes + i) * kTileColumns + n % kTileColumns]);
    }
  }
}

/// The slab waits in the second-level cache, and a tile of x in the first.
template <class Form>
HWY_NOINLINE void multiply_slab(const Matrix& x, const Stripe<Form>* slab, const Run run, const Matrix& y) {
  // With 16 registers, a tile takes two rows of weights at a time, and is lower if it has sums in both int16 and int32.
  constexpr size_t kColumns = kTileRows < 6 ? 2 : kTileColumns;
  constexpr size_t kRows = kTileRows == 6                                ? 6
                           : kLanes == 4                                 ? 2
                           : Form::kShortSteps == 8 || Form::kHasAvxVnni ? 5
                           : Form::kShortSteps > 1                       ? 3
                                                                         : 4;
  for (size_t m = 0; m < x.rows; m += kRows) {
    const std::byte* inputs[kRows];
    for (size_t r = 0; r < kRows; ++r) inputs[r] = x.row(std::min(m + r, x.rows - 1)) + run.stripe * Form::kInputBytes;
    for (size_t n = 0; n < y.columns; n += kTileColumns) {
      // The first tiles each fetch a row of the next inputs.
      const std::byte* upcoming = inputs[0] + (n < kRows * kTileColumns ? kRows + n / kTileColumns : 0) * x.stride;
      RowTotals totals[kRows];
      for (size_t t = 0; t < kRows * kTileColumns; ++t) totals[t / kTileColumns][t % kTileColumns] = hn::Zero(kFloats);
      for (size_t i = 0; i < run.stripes; ++i) {
        const size_t offset = i * Form::kInputBytes;
        PINTPOT_UNROLL
        for (size_t byte = 0; byte < Form::kInputBytes; byte += kLineBytes)
          __builtin_prefetch(upcoming + offset + byte, 0, 2);
        PINTPOT_ROLLED
        for (size_t first = 0; first < kTileColumns; first += kColumns) {
          add_stripe<Form, kRows, kColumns>(inputs, offset, slab + n * run.stripes + i * kTileColumns + first,
                                            [&](size_t r, size_t c) -> Floats& { return totals[r][first + c]; });
        }
      }
      for (size_t r = 0; r < std::min(kRows, x.rows - m); ++r)
        store_row(totals[r], run, y.row<float>(m + r) + n, y.columns - n);
    }
  }
}

template <class Reader>
void multiply_unpacked(const Matrix& x, const Panel& w, const Matrix& y, std::span<std::byte> scratch) {
  using Form = Reader::Form;
  using Unpacked = Stripe<Form>;
  auto* multiply = multiply_slab<Form>;
  if constexpr (HWY_TARGET == HWY_AVX2) {
    if (has_avx_vnni()) multiply = multiply_slab<AvxVnniForm<Form::kIsWide, Form::kParts>>;
  }
  void* start = scratch.data();
  size_t room = scratch.size();
  auto* slab = static_cast<Unpacked*>(std::align(kVectorBytes, sizeof(Unpacked), start, room));
  for (size_t column = w.first_column; column < w.first_column + w.columns; column += kColumnRun) {
    const Run run(w, column);
    // With few rows of x, unpacking is much of the work, and a small slab stays in a nearer cache.
    const size_t most = round_down(std::min(room / (run.stripes * sizeof(Unpacked)), x.rows / 2), kTileColumns);
    const size_t step = round_up(ceil_div(w.rows, ceil_div(w.rows, most)), kTileColumns);
    for (size_t n = 0; n < w.rows; n += step) {
      const size_t rows = std::min(step, w.rows - n);
      unpack_slab<Reader>(w.slice_rows(n, rows), run, slab);
      multiply(x, slab, run, y.slice_columns(n, rows));
    }
  }
}

/// Rounds one group into its lane of a stripe's inputs.
template <class Form>
HWY_INLINE void round_group(const float* values, bool evens_first, std::byte* lane) {
  constexpr float kLargest = Form::kIsWide ? 32767 : 127;
  Floats most = hn::Zero(kFloats);
  Floats poison = hn::Zero(kFloats);
  for (size_t i = 0; i < kGroupColumns; i += kLanes) {
    most = hn::Max(most, hn::Abs(load<float>(values, i)));
    poison = hn::MulAdd(load<float>(values, i), hn::Zero(kFloats), poison);  // Max() may drop a NaN.
  }
  const float largest = hn::ReduceMax(kFloats, most);
  const Floats factor = hn::Set(kFloats, largest > 0x1p-100F ? kLargest / largest : 0);
  const float scale = largest / kLargest + hn::ReduceSum(kFloats, poison);

  using Code = std::conditional_t<Form::kIsWide, int16_t, int8_t>;
  const hn::Rebind<Code, FloatTag> narrow;
  HWY_ALIGN Code codes[kGroupColumns];
  Integers halves[2] = {hn::Zero(kIntegers), hn::Zero(kIntegers)};
  for (size_t i = 0; i < kGroupColumns; i += kLanes) {
    const Integers rounded = hn::NearestInt(hn::Mul(load<float>(values, i), factor));
    halves[i / 16] = hn::Add(halves[i / 16], rounded);
    hn::StoreU(hn::DemoteTo(narrow, rounded), narrow, codes + i);
  }
  const auto put = [&](size_t vector, auto word) { std::memcpy(lane + vector * kVectorBytes, &word, sizeof word); };
  for (size_t step = 0; step < Form::kSteps; ++step) {
    if constexpr (Form::kIsWide) {
      const Code* first = codes + step / 2 * 4 + step % 2;
      put(step, std::array{first[0], first[2]});
    } else if (evens_first) {
      const Code* first = codes + step % 4 * 8 + step / 4;
      put(step, std::array{first[0], first[2], first[4], first[6]});
    } else {
      std::memcpy(lane + step * kVectorBytes, codes + 4 * step, 4);
    }
  }
  put(Form::kSteps, scale);
  if constexpr (!Form::kIsWide) {
    const int32_t first = hn::ReduceSum(kIntegers, halves[0]), second = hn::ReduceSum(kIntegers, halves[1]);
    put(Form::kSteps + 1, scale * (first + second));
    put(Form::kSteps + 2, scale * first);
    put(Form::kSteps + 3, scale * second);
  }
}

template <class Form, class T>
void round_row(const std::byte* x, size_t columns, const Panel& panel, std::byte* to) {
  const uint32_t* order = panel.positions != nullptr ? panel.positions + columns : nullptr;
  const bool evens_first = panel.encoding->layout == Layout::kGrouped;
  for (size_t stripe = 0; stripe * kStripeColumns < columns; ++stripe, to += Form::kInputBytes) {
    for (size_t lane = 0; lane < kLanes; ++lane) {
      const size_t first = stripe_start(stripe, columns) + lane * kGroupColumns;
      T gathered[kGroupColumns];
      const void* group = x + first * sizeof(T);
      if (order != nullptr) {
        for (size_t i = 0; i < kGroupColumns; ++i) gathered[i] = scalar_at<T>(x + order[first + i] * sizeof(T));
        group = gathered;
      }
      HWY_ALIGN float values[kGroupColumns];
      for (size_t i = 0; i < kGroupColumns; i += kLanes) {
        store<float>(first < stripe * kStripeColumns ? hn::Zero(kFloats) : load<T>(group, i), values, i);
      }
      round_group<Form>(values, evens_first, to + lane * sizeof(float));
    }
  }
}

}  // namespace

void round_groups(const Matrix& x, const Panel& panel, const Matrix& staged) {
  with_operand_type(x.dtype, [&]<class T>(std::type_identity<T>) HWY_ATTR {
    const auto round = staged.dtype == DType::kI8 ? round_row<FormOf<4>, T> : round_row<FormOf<kWideBits>, T>;
    for (size_t r = 0; r < x.rows; ++r) round(x.row(r), x.columns, panel, staged.row(r));
  });
}

void multiply_integers(const Matrix& x, const Panel& w, const Matrix& y, std::span<std::byte> scratch) {
  with_codes(w, x.dtype, [&]<class Reader>(std::type_identity<Reader>) HWY_ATTR {
    if (x.rows > kMostFusedRows) return multiply_unpacked<Reader>(x, w, y, scratch);
    // Vectors this narrow wait on the arithmetic, so a kernel for one row would only add code.
    if (x.rows == 1) return multiply_in_place<Reader, (kLanes > 4)>(x, w, y);
    multiply_in_place<Reader, false>(x, w, y);
  });
}

}  // namespace pintpot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pintpot::cpu {

HWY_EXPORT(round_groups);
HWY_EXPORT(multiply_integers);

bool multiplies_as_integers(const Panel& panel, size_t columns) {
  // A stripe of the widest vectors. The limit is the same on every CPU, so that the kind of rounding is too.
  constexpr size_t kFewestColumns = 512;
  const Encoding& e = *panel.encoding;
  const size_t narrowest = panel.columns < columns ? (columns - 1) % kColumnRun + 1 : columns;
  if (narrowest < kFewestColumns || columns % 32 != 0) return false;
  if (e.layout != Layout::kGrouped) return block_size(e.layout).bytes > 0;
  const bool are_integers = e.bits == 4 ? e.row_alignment != 0 || !e.codebook.empty()
                                        : e.bits == 8 && (e.codes == DType::kU8 || e.codes == DType::kI8);
  return are_integers && panel.origins[kColumnGroups] == 0 && e.group_columns % 32 == 0;
}

void round_groups(const Matrix& x, const Panel& panel, const Matrix& staged) {
  HWY_DYNAMIC_DISPATCH(round_groups)(x, panel, staged);
}

void multiply_integers(const Matrix& x, const Panel& w, const Matrix& y, std::span<std::byte> scratch) {
  HWY_DYNAMIC_DISPATCH(multiply_integers)(x, w, y, scratch);
}

}  // namespace pintpot::cpu
#endif
