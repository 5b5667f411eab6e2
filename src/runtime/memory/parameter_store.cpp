#include "runtime/memory/parameter_store.h"

#include <bit>
#include <cmath>
#include <numbers>
#include <numeric>

#include "backends/cpu/training/rowwise_gradients.h"
#include "pintpot/error.h"

namespace pintpot {
namespace {

double standard_normal(uint64_t bits) {
  return std::sqrt(-2 * std::log(unit_interval(bits))) * std::cos(2 * std::numbers::pi * unit_interval(mix(bits, 0)));
}

/// As peft draws it, and for a new head as transformers does.
float first_value(const Parameter& parameter, uint64_t bits) {
  using enum Parameter::Role;
  if (parameter.role == kLoraA) return (2 * unit_interval(bits) - 1) / std::sqrt(parameter.shape[1]);
  if (parameter.role == kEmbeddingB) return standard_normal(bits);
  return parameter.role == kNewHead ? 0.02 * standard_normal(bits) : 0;
}

}  // namespace

ParameterStore::ParameterStore(const std::vector<Parameter>& parameters, const TrainingPlan& layout, Regions& regions,
                               ParameterExchange& exchange, Ranks& ranks, std::span<std::byte> arena,
                               const Workers& workers)
    : parameters_(parameters),
      layout_(layout),
      regions_(regions),
      exchange_(exchange),
      ranks_(ranks),
      arena_(arena),
      workers_(workers),
      blocks_(2 * layout.block_bytes) {}

void ParameterStore::over_blocks(size_t index, Part part, size_t first_row, size_t rows, bool changes, RowsUser use) {
  const size_t columns = parameters_[index].shape.back();
  const size_t stride = columns * sizeof(float);
  const size_t fitting = (layout_.block_bytes - kIoAlignment) / stride;
  const size_t most = fitting >= rows ? rows : round_down(fitting, kBlockRows);
  std::byte* buffer = blocks_.data() + (part == Part::kValues ? 0 : layout_.block_bytes);
  for (size_t first = first_row; first < first_row + rows; first += most) {
    const size_t count = std::min(most, first_row + rows - first);
    const RegionPlace place = place_of(index, part, first * columns);
    use(first, {exchange_.view(place, count * stride, buffer), DType::kF32, count, columns, stride});
    if (changes) exchange_.save(place, count * stride, buffer);
  }
}

void ParameterStore::visit(WeightId index, const Workers& /*workers*/, Use use) {
  over_blocks(index, Part::kValues, 0, rows_of(index), false, [&](size_t first, const Matrix& rows) {
    const Panel panel(rows, first);
    use({&panel, 1});
  });
}

void ParameterStore::copy_row(WeightId index, size_t row, const Matrix& out, std::span<std::byte> buffer) const {
  const size_t most = (buffer.size() - kIoAlignment) / sizeof(float);
  for (size_t first = 0; first < out.columns; first += most) {
    const size_t count = std::min(most, out.columns - first);
    const RegionPlace place = place_of(index, Part::kValues, row * out.columns + first);
    cpu::convert({regions_.view(place, count * sizeof(float), buffer.data()), DType::kF32, 1, count},
                 out.slice_columns(first, count));
  }
}

void ParameterStore::change_gradient(size_t index, size_t first_row, size_t rows, RowsUser change) {
  over_blocks(index, Part::kGradients, first_row, rows, true, change);
}

void ParameterStore::initialize(uint64_t seed, const WeightSource& base) {
  for (size_t index = 0; index < parameters_.size(); ++index) {
    const Parameter& parameter = parameters_[index];
    if (parameter.role == Parameter::Role::kWhole) {
      over_blocks(index, Part::kValues, 0, rows_of(index), true, [&](size_t first, const Matrix& rows) {
        workers_.pool.run(rows.rows, [&](size_t row, size_t worker) {
          base.copy_row(parameter.weight, first + row, rows.slice_rows(row, 1),
                        {workers_.scratch_of(worker), workers_.scratch_bytes_each});
        });
      });
      continue;
    }
    if (parameter.role == Parameter::Role::kTokenRows) require_tie(parameter, base);
    // By name, so that a parameter starts the same whatever else is trained.
    const uint64_t key = std::accumulate(parameter.name.begin(), parameter.name.end(), seed, mix);
    access(index, Part::kValues, true, [&](size_t first, std::span<float> run) {
      for (size_t i = 0; i < run.size(); ++i) run[i] = first_value(parameter, mix(key, first + i));
    });
  }
}

void ParameterStore::over_base_rows(const Parameter& parameter, WeightId weight, const WeightSource& base,
                                    FunctionRef<void(size_t, std::span<const float>)> use) const {
  std::vector<float> row(parameter.shape[1]);
  for (size_t i = 0; i < parameter.tokens.size(); ++i) {
    base.copy_row(weight, parameter.tokens[i], Matrix::of(row), {workers_.scratch, workers_.scratch_bytes_each});
    use(i, row);
  }
}

/// Some checkpoints declare a tie between matrices that differ. Their head would get the embedding's rows.
void ParameterStore::require_tie(const Parameter& parameter, const WeightSource& base) const {
  const auto hash_of = [&](WeightId weight) {
    uint64_t hash = 0;
    over_base_rows(parameter, weight, base, [&](size_t, std::span<const float> row) {
      for (const float value : row) hash = mix(hash, std::bit_cast<uint32_t>(value));
    });
    return hash;
  };
  if (parameter.weight == parameter.tied_weight || hash_of(parameter.weight) == hash_of(parameter.tied_weight)) return;
  throw InputError(
      "config.json ties the head to the embedding, but they differ: set tie_word_embeddings to false, or give "
      "--trainable-token-indices none");
}

void ParameterStore::add_base_rows(size_t index, float factor, const WeightSource& base, std::span<float> rows) const {
  over_base_rows(parameters_[index], parameters_[index].weight, base, [&](size_t i, std::span<const float> row) {
    for (size_t c = 0; c < row.size(); ++c) rows[i * row.size() + c] += factor * row[c];
  });
}

void ParameterStore::access(size_t index, Part part, bool changes, FunctionRef<void(size_t, std::span<float>)> use) {
  const Parameter& parameter = parameters_[index];
  if (parameter.role >= Parameter::Role::kWhole) {
    return over_blocks(index, part, 0, rows_of(index), changes, [&](size_t first, const Matrix& rows) {
      use(first * rows.columns, {rows.row<float>(0), rows.rows * rows.columns});
    });
  }
  // The arena has room for any factor, since passes bring them there.
  const RegionPlace place = place_of(index, part, 0);
  const size_t count = parameter.elements();
  auto* values = reinterpret_cast<float*>(exchange_.view(place, count * sizeof(float), arena_.data()));
  if (parameter.is_transposed()) {
    const auto stored = [&](size_t i) -> float& {
      return values[i % parameter.shape[1] * parameter.shape[0] + i / parameter.shape[1]];
    };
    const size_t most = workers_.scratch_bytes_each / sizeof(float);
    for (size_t first = 0; first < count; first += most) {
      const std::span run(reinterpret_cast<float*>(workers_.scratch), std::min(most, count - first));
      for (size_t i = 0; i < run.size(); ++i) run[i] = stored(first + i);
      use(first, run);
      for (size_t i = 0; changes && i < run.size(); ++i) stored(first + i) = run[i];
    }
  } else {
    use(0, {values, count});
  }
  if (changes) exchange_.save(place, count * sizeof(float), arena_.data());
}

void ParameterStore::over_chunks(size_t parts, FunctionRef<void(uint64_t, uint64_t, std::byte*)> use) {
  const size_t most_chunks = ranks_.size() == 1 ? 8 : 1;
  const uint64_t total = layout_.part_bytes();
  const size_t fitting = arena_.size() / (parts * kChunkBytes);
  const size_t threads = std::min(fitting, workers_.pool.size());
  const uint64_t run = std::min(fitting / threads, most_chunks) * kChunkBytes;
  std::atomic<uint64_t> next = ranks_.rank() * kChunkBytes;
  workers_.pool.run(threads, [&](size_t thread, size_t) {
    for (uint64_t offset = 0; (offset = next.fetch_add(run * ranks_.size())) < total;) {
      use(offset, std::min(run, total - offset), arena_.data() + thread * parts * run);
    }
  });
}

double ParameterStore::gradient_norm() {
  std::vector<double> chunks(ceil_div(layout_.part_bytes(), kChunkBytes));
  over_chunks(1, [&](uint64_t offset, uint64_t bytes, std::byte* buffer) {
    const std::byte* gradients = regions_.view({static_cast<size_t>(Part::kGradients), offset}, bytes, buffer);
    for (uint64_t at = 0; at < bytes; at += kIoAlignment) {
      chunks[(offset + at) / kChunkBytes] +=
          cpu::sum_of_squares({reinterpret_cast<const float*>(gradients + at), kIoAlignment / sizeof(float)});
    }
  });
  const std::vector<double> sums = ranks_.gather(std::accumulate(chunks.begin(), chunks.end(), 0.0));
  return std::sqrt(std::accumulate(sums.begin(), sums.end(), 0.0));
}

void ParameterStore::clear_gradients() {
  over_chunks(1, [&](uint64_t offset, uint64_t bytes, std::byte* buffer) {
    const RegionPlace place{static_cast<size_t>(Part::kGradients), offset};
    std::fill_n(regions_.view(place, bytes, buffer), bytes, std::byte{0});
    regions_.save(place, bytes, buffer);
  });
}

void ParameterStore::update(const AdamW& settings) {
  const auto correction = [&](double beta) { return 1 - std::pow(beta, settings.step); };
  const cpu::AdamStep decaying{.gradient_scale = static_cast<float>(settings.gradient_scale),
                               .first_gain = static_cast<float>(1 - settings.beta1),
                               .second_gain = static_cast<float>(1 - settings.beta2),
                               .decay = static_cast<float>(1 - settings.rate * settings.weight_decay),
                               .step_size = static_cast<float>(settings.rate / correction(settings.beta1)),
                               .root_scale = static_cast<float>(1 / std::sqrt(correction(settings.beta2))),
                               .epsilon = static_cast<float>(settings.epsilon)};
  over_chunks(kPartCount, [&](uint64_t offset, uint64_t bytes, std::byte* buffer) {
    std::array<std::byte*, kPartCount> parts{};
    for (size_t part = 0; part < kPartCount; ++part) {
      parts[part] = regions_.view(layout_.at_owner({part, offset}), bytes, buffer + part * bytes);
    }
    for (uint64_t at = 0; at < bytes; at += kChunkBytes) {
      cpu::AdamStep step = decaying;
      if (offset + at < layout_.undecayed_bytes) step.decay = 1;
      const auto floats = [&](size_t part) { return reinterpret_cast<float*>(parts[part] + at); };
      cpu::adamw(step, std::min(kChunkBytes, bytes - at) / sizeof(float), floats(0), floats(1), floats(2), floats(3));
    }
    for (size_t part = 0; part < kPartCount; ++part) {
      regions_.save(layout_.at_owner({part, offset}), bytes, buffer + part * bytes);
    }
  });
  exchange_.broadcast_values();
}

}  // namespace pintpot
