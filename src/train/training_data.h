#pragma once

#include "train/example_maker.h"
#include "train/example_store.h"

namespace pintpot {

/// The first rows of a source.
class FirstRows final : public RowSource {
 public:
  FirstRows(RowSource& rows, uint64_t count) : rows_(rows), left_(count) {}

  std::optional<Row> next() override {
    if (left_ == 0) return std::nullopt;
    --left_;
    return rows_.next();
  }
  void limit_records(uint64_t bytes) override { rows_.limit_records(bytes); }
  void close() override { rows_.close(); }
  ReaderMemory memory() const override { return rows_.memory(); }

 private:
  RowSource& rows_;
  uint64_t left_;
};

/// A job's rows as examples: those to train on, in an order for each epoch, and those to evaluate on.
class TrainingData {
 public:
  TrainingData(const TrainingOptions& options, const TrainingSettings& settings, const Resources& resources)
      : options_(options), settings_(settings), store_(resources) {}

  /// Reads and checks everything. Throws InputError. If rows stay unread, only limits() and reserve() hold.
  RowSizes read(RowSource& rows, RowSource* eval_rows, RowEncoder& encoder, ExampleMaker& maker,
                const Resources& resources, Progress& progress);

  size_t training_rows() const { return training_rows_; }
  size_t evaluation_rows() const { return store_.size() / sides() - training_rows_; }
  size_t sides() const { return settings_.has_pairs() ? 2 : 1; }

  /// A step's rows, from the `first` of an epoch's order on. They depend on nothing but the seed and the place, so
  /// that a resumed run, or another process, finds the same.
  std::vector<Example> training_batch(size_t epoch, size_t first) const;
  std::vector<Example> evaluation_batch(size_t first) const;

  /// The rows of a batch that fall to `rank`, in their order. The longest are assigned first, so the shards are even.
  std::vector<Example> shard_of(std::vector<Example> batch, size_t rank, size_t ranks) const;

  /// The bounds on the work of each of `ranks`.
  TrainingLimits limits(size_t ranks) const;
  /// The store, and a step's examples.
  void reserve(Ledger& ledger) const;
  uint64_t stored_bytes() const { return store_.bytes(); }
  uint64_t hash() const { return store_.hash(); }
  /// The rows of the model's values for so many rows of data, on average.
  RowCounts tokens_in(uint64_t rows) const;

 private:
  void add(const std::vector<Example>& examples);
  void hold_out(double val_size);
  void count(const RowCounts& row, size_t times);
  /// The training rows come first.
  void append_row(size_t place, std::vector<Example>& batch) const;

  const TrainingOptions& options_;
  const TrainingSettings& settings_;
  ExampleStore store_;
  size_t training_rows_ = 0;
  /// The rows among which some are held out at random, or 0.
  size_t mixed_rows_ = 0;
  bool has_unread_ = false;
  RowCounts longest_{};
  RowCounts total_{};
};

}  // namespace pintpot
