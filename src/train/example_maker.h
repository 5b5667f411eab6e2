#pragma once

#include <string>
#include <vector>

#include "pintpot/training.h"
#include "runtime/trainer.h"
#include "setup/row_encoder.h"
#include "train/settings.h"
#include "train/taught_tokens.h"

namespace pintpot {

/// Turns rows into what a task learns from, within the limits on length, and counts what those limits cost.
class ExampleMaker {
 public:
  ExampleMaker(RowEncoder& encoder, TaughtTokens& taught, const ModelFacts& facts, const TrainingOptions& options,
               const TrainingSettings& settings, size_t context);

  /// One example, two for a pair, or none for a row that is dropped. Throws InputError, naming the row.
  std::vector<Example> make(const Row& row);

  /// The most that a row makes whose sides have up to this many tokens.
  RowCounts most_counts(size_t tokens) const;

  /// Tells of the rows that were cut or dropped since the last call. Throws InputError if none is left.
  void report(std::string_view option, Progress& progress);

  RowPreview preview(const Example& example, std::string origin, const Tokenizer* tokenizer) const;

 private:
  struct Tally {
    size_t rows = 0;
    std::string first_origin;

    void add(const Row& row) {
      if (rows++ == 0) first_origin = row.origin;
    }
  };

  void check_kind(const Row& row) const;
  EncodedRow encode(const Row& side);
  /// Tells whether any token that mattered was lost.
  bool cut(EncodedRow& encoded, const Row& side) const;

  RowEncoder& encoder_;
  TaughtTokens& taught_;
  const ModelFacts& facts_;
  const TrainingOptions& options_;
  const TrainingSettings& settings_;
  size_t max_length_;
  size_t max_target_length_;
  size_t kept_ = 0;
  Tally cut_;
  Tally dropped_;
};

}  // namespace pintpot
