#pragma once

#include <deque>

#include "models/family.h"
#include "setup/model_files.h"
#include "setup/resources.h"

namespace pintpot {

/// The tokens of a calibration file, end to end. A row that is too long becomes several sequences.
struct CalibrationText {
  /// Throws InputError. What would break the budget is only counted, so that the job can name one that works.
  CalibrationText(ModelFiles& files, const ModelFacts& facts, const GptqOptions& options, const Resources& resources);

  void reserve(Ledger& ledger) const;

  std::deque<TokenId> tokens;
  std::deque<uint32_t> lengths;
  size_t token_count = 0;
  size_t sequence_count = 0;
  size_t longest = 0;
  /// What reading took besides.
  uint64_t reading_bytes = 0;
};

}  // namespace pintpot
