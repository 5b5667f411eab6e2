#include "convert/calibrate/calibration_text.h"

#include "setup/row_encoder.h"

namespace pintpot {

CalibrationText::CalibrationText(ModelFiles& files, const ModelFacts& facts, const GptqOptions& options,
                                 const Resources& resources) {
  constexpr uint64_t kShortRowBytes = 16;
  check_range("--max-length", options.max_length, 1, facts.longest_context);
  const size_t limit = options.max_length.value_or(std::min<size_t>(facts.context, options.max_length.get()));
  const InferenceOptions as_usual;
  RowEncoder encoder(files, as_usual, facts);
  const RowSizes largest = encoder.read_all(
      *open_rows(*options.calibration, {.takes_templates = false}, &files.progress()), resources, [&](const Row& row) {
        const std::vector<TokenId> ids =
            naming(row.origin, [&] { return encoder.whole(row.is_bare_line ? Row{.text = row.prompt} : row); });
        token_count += ids.size();
        sequence_count += ceil_div(ids.size(), limit);
        longest = std::max(longest, std::min(ids.size(), limit));
        Ledger held = resources.reserved;
        files.reserve(held);
        reserve(held);
        if (held.peak() > resources.budget) return;
        tokens.insert(tokens.end(), ids.begin(), ids.end());
        for (size_t first = 0; first < ids.size(); first += limit)
          lengths.push_back(std::min(limit, ids.size() - first));
      });
  if (largest.has_unread()) {
    token_count += largest.total_unread;
    sequence_count += ceil_div(largest.total_unread, kShortRowBytes);
    longest = std::max<size_t>(longest, std::min<uint64_t>(largest.longest_unread, limit));
  }
  if (token_count == 0) throw InputError("--calibration: {} holds no text", *options.calibration);
  Ledger reading;
  encoder.reserve(reading, largest);
  reading_bytes = reading.peak();
}

/// Four bytes each, and the deques' bookkeeping.
void CalibrationText::reserve(Ledger& ledger) const {
  ledger.reserve("calibration tokens", 5 * (token_count + sequence_count));
}

}  // namespace pintpot
