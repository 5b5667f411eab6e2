#pragma once

#include <algorithm>

#include "generate/scheduler.h"
#include "setup/row_encoder.h"

namespace pintpot {

/// Puts an example through the model, for a result at each position that has a target.
class ExampleTask : public Task {
 public:
  explicit ExampleTask(EncodedRow example) : targets_(std::move(example.targets)), first_output_(labelled_from(0)) {
    finished = targets_.empty();
    likely_tokens = example.source.size() + targets_.size();
    if (!finished) sequences.push_back(Sequence::start(std::move(example.tokens), std::move(example.source)));
  }

  size_t first_output() const final { return first_output_; }

  std::optional<TokenId> output_at(size_t position) const final {
    return targets_[position] == kNoLabel ? std::nullopt : std::optional(targets_[position]);
  }

  void accept(const Matrix& outputs) final {
    for (size_t r = 0; r < outputs.rows; ++r) {
      const size_t position = labelled_from(next_position_);
      take({outputs.row<float>(r), outputs.columns}, targets_[position]);
      next_position_ = position + 1;
    }
    finished = sequences.front().computed == targets_.size();
  }

 private:
  /// One position's result, which it may change, and which lasts until the engine's next pass.
  virtual void take(std::span<float> result, TokenId target) = 0;

  size_t labelled_from(size_t position) const {
    return std::find_if(targets_.begin() + position, targets_.end(), [](TokenId id) { return id != kNoLabel; }) -
           targets_.begin();
  }

  std::vector<TokenId> targets_;
  size_t first_output_;
  size_t next_position_ = 0;
};

}  // namespace pintpot
