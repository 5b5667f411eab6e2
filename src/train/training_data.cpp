#include "train/training_data.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "setup/ranks/load_balancer.h"
#include "util/random.h"

namespace pintpot {
namespace {

/// The separate random streams that come from the seed.
enum Purpose : uint8_t { kHoldingOut = 101, kShuffling, kDropout };

/// Where `index` goes in a random order of `count` things. No order is held, so memory does not grow with the count.
constexpr uint64_t shuffled(uint64_t index, uint64_t count, uint64_t key) {
  // A Feistel network permutes the numbers of 2 * half bits, and is repeated until it lands below the count.
  constexpr uint64_t kRounds = 12;
  const int half = std::bit_width(count) / 2 + 2;
  const uint64_t mask = (uint64_t{1} << half) - 1;
  do {
    uint64_t left = index >> half, right = index & mask;
    for (uint64_t round = 0; round < kRounds; ++round) {
      left = std::exchange(right, left ^ (mix(mix(key, round), right) & mask));
    }
    index = left << half | right;
  } while (index >= count);
  return index;
}

}  // namespace

RowSizes TrainingData::read(RowSource& rows, RowSource* eval_rows, RowEncoder& encoder, ExampleMaker& maker,
                            const Resources& resources, Progress& progress) {
  const double val_size = options_.val_size.get();
  if (eval_rows != nullptr && val_size > 0) throw InputError("give --eval-data or --val-size, not both");
  if (eval_rows == nullptr && val_size == 0 && options_.eval_steps) {
    throw InputError("--eval-steps needs rows to evaluate on: give --eval-data or --val-size");
  }
  RowSizes largest;
  const auto read_all = [&](RowSource& source, const Message& option) {
    largest.add(encoder.read_all(source, resources, [&](const Row& row) { add(maker.make(row)); }));
    has_unread_ = largest.has_unread();
    if (!has_unread_) return maker.report(option, progress);
    count(maker.most_counts(largest.longest_unread), settings_.rows_per_step);
  };
  FirstRows first(rows, options_.max_samples.value_or(INT64_MAX));
  read_all(first, "--data");

  if (!has_unread_) hold_out(val_size);
  if (eval_rows != nullptr) read_all(*eval_rows, "--eval-data");
  return largest;
}

void TrainingData::hold_out(double val_size) {
  const size_t rows = store_.size() / sides();
  const auto held_out = static_cast<size_t>(val_size < 1 ? std::ceil(val_size * rows) : val_size);
  if (held_out >= rows) throw InputError("--val-size {} leaves none of the {} rows to train on", val_size, rows);
  training_rows_ = rows - held_out;
  if (held_out > 0 && !options_.no_shuffle) mixed_rows_ = rows;
}

void TrainingData::add(const std::vector<Example>& examples) {
  RowCounts row{};
  for (const Example& example : examples) {
    store_.add(example);
    row.all += example.tokens.size();
    row.outputs += example.targets.size() - std::ranges::count(example.targets, kNoLabel);
    row.source += example.source.size();
  }
  count(row, 1);
}

void TrainingData::count(const RowCounts& row, size_t times) {
  for (const auto part : {&RowCounts::all, &RowCounts::outputs, &RowCounts::source}) {
    longest_.*part = std::max(longest_.*part, row.*part);
    total_.*part += times * row.*part;
  }
}

void TrainingData::append_row(size_t place, std::vector<Example>& batch) const {
  const size_t row = mixed_rows_ > 0 ? shuffled(place, mixed_rows_, mix(settings_.seed, kHoldingOut)) : place;
  for (size_t side = 0; side < sides(); ++side) batch.push_back(store_.at(row * sides() + side));
}

std::vector<Example> TrainingData::training_batch(size_t epoch, size_t first) const {
  const uint64_t order = mix(mix(settings_.seed, kShuffling), epoch);
  std::vector<Example> batch;
  for (size_t i = first; i < std::min(training_rows_, first + settings_.rows_per_step); ++i) {
    append_row(options_.no_shuffle ? i : shuffled(i, training_rows_, order), batch);
  }
  const uint64_t noise = mix(mix(settings_.seed, kDropout), epoch);
  for (size_t i = 0; i < batch.size(); ++i) batch[i].key = mix(noise, first * sides() + i);
  return batch;
}

std::vector<Example> TrainingData::evaluation_batch(size_t first) const {
  std::vector<Example> batch;
  for (size_t i = first; i < std::min(evaluation_rows(), first + settings_.rows_per_step); ++i) {
    append_row(training_rows_ + i, batch);
  }
  return batch;
}

std::vector<Example> TrainingData::shard_of(std::vector<Example> batch, size_t rank, size_t ranks) const {
  if (ranks == 1) return batch;
  std::vector<size_t> tokens(batch.size() / sides()), rows(tokens.size());
  for (size_t i = 0; i < batch.size(); ++i) tokens[i / sides()] += batch[i].tokens.size() + batch[i].source.size();
  std::iota(rows.begin(), rows.end(), 0);
  std::ranges::stable_sort(rows, std::greater(), [&](size_t row) { return tokens[row]; });
  LoadBalancer balancer(ranks);
  std::vector<bool> is_own(rows.size());
  for (const size_t row : rows) is_own[row] = balancer.rank_for(tokens[row]) == rank;
  std::vector<Example> own;
  for (size_t i = 0; i < batch.size(); ++i) {
    if (is_own[i / sides()]) own.push_back(std::move(batch[i]));
  }
  return own;
}

TrainingLimits TrainingData::limits(size_t ranks) const {
  const size_t all_rows =
      std::min(settings_.rows_per_step, has_unread_ ? SIZE_MAX : std::max(training_rows_, evaluation_rows()));
  const size_t rows = ceil_div(all_rows, ranks);
  return {.longest_tokens = longest_.all,
          .most_targets = longest_.outputs,
          .longest_source = longest_.source,
          // A rank that gets short rows gets more of them.
          .step_examples = std::min(all_rows, 2 * rows) * sides(),
          .step_tokens = std::min(rows * longest_.all, total_.all),
          .step_source_tokens = std::min(rows * longest_.source, total_.source),
          .ranks = ranks,
          .may_shard_weights = settings_.may_shard_weights};
}

void TrainingData::reserve(Ledger& ledger) const {
  const TrainingLimits step = limits(1);
  // A row is there twice while it is read, and the list of examples may have doubled.
  const size_t tokens = 2 * (step.step_tokens + longest_.all) + step.step_source_tokens + longest_.source;
  ledger.reserve("example store", ExampleStore::kMemoryBytes);
  ledger.reserve("examples of one step",
                 tokens * sizeof(int32_t) + step.step_examples * 3 * (sizeof(Example) + heap_bytes(0)));
  ledger.reserve("example store", stored_bytes(), Phase::kRun, Tier::kDisk);
}

RowCounts TrainingData::tokens_in(uint64_t rows) const {
  const double share = static_cast<double>(rows) * sides() / store_.size();
  const auto part = [&](size_t total) { return static_cast<size_t>(share * total); };
  return {part(total_.all), part(total_.outputs), part(total_.source)};
}

}  // namespace pintpot
