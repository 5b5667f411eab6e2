#include "train/example_maker.h"

#include <algorithm>

#include "util/strings.h"

namespace pintpot {
namespace {

size_t first_target(const EncodedRow& encoded) {
  return std::ranges::find_if(encoded.targets, [](TokenId id) { return id != kNoLabel; }) - encoded.targets.begin();
}

/// Masks the prompt, which both sides start with. It would cancel out of the loss anyway, so the head need not see it.
void mask_shared_prefix(EncodedRow& chosen, EncodedRow& rejected) {
  const size_t most = std::min(chosen.targets.size(), rejected.targets.size()) - 1;
  for (size_t i = 0; i < most && chosen.tokens[i] == rejected.tokens[i] && chosen.targets[i] == rejected.targets[i];
       ++i) {
    chosen.targets[i] = rejected.targets[i] = kNoLabel;
  }
}

/// Truncates as a tokenizer does: the token that closes an encoder-decoder's text stays.
bool shorten(std::vector<TokenId>& ids, size_t most, bool keeps_last) {
  if (ids.size() <= most) return false;
  if (keeps_last) ids[most - 1] = ids.back();
  ids.resize(most);
  return true;
}

std::string spelt(std::span<const TokenId> ids, const Tokenizer* tokenizer) {
  if (tokenizer != nullptr) return tokenizer->decode(ids, false);
  std::string text;
  for (const TokenId id : ids) text += std::format("{}{}", text.empty() ? "" : " ", id);
  return text;
}

}  // namespace

ExampleMaker::ExampleMaker(RowEncoder& encoder, TaughtTokens& taught, const ModelFacts& facts,
                           const TrainingOptions& options, const TrainingSettings& settings, size_t context)
    : encoder_(encoder),
      taught_(taught),
      facts_(facts),
      options_(options),
      settings_(settings),
      max_length_(std::min<size_t>(
          options.max_length.value_or(std::min<size_t>(options.max_length.get(), facts.context)), context)),
      max_target_length_(std::min<size_t>(options.max_target_length.value_or(max_length_), context)) {}

void ExampleMaker::check_kind(const Row& row) const {
  if (settings_.has_pairs() && !row.rejected) {
    throw InputError(
        "--task {} needs pairs: columns `chosen` and `rejected`, a pair in Alpaca's `output`, or templates given with "
        "--chosen and --rejected",
        settings_.task);
  }
  if (!settings_.has_pairs() && row.rejected) {
    throw InputError("this is a pair: use --task dpo or reward, or learn one side with --completion '{{chosen}}'");
  }
  if (row.prompt && !row.completion) {
    throw InputError(
        "no token is left to learn from: the prompt has no `completion`. Name its column, as in "
        "--completion '{{answer}}'");
  }
  if (row.text && options_.assistant_only_loss) throw InputError("--assistant-only-loss needs messages, not text");
}

EncodedRow ExampleMaker::encode(const Row& side) {
  EncodedRow encoded =
      settings_.objective == Objective::kReward
          ? encoder_.rating(side)
          : encoder_.example(side, {.closes_text = true, .assistant_only = options_.assistant_only_loss});
  if (encoded.targets.empty()) throw InputError("{}: no token is left to learn from", side.origin);
  taught_.see(side, encoded);
  return encoded;
}

bool ExampleMaker::cut(EncodedRow& encoded, const Row& side) const {
  const bool keeps_last = facts_.decoder_start && !side.input_ids;
  // A decoder's example has one token more than it has targets.
  const size_t most =
      facts_.decoder_start
          ? max_target_length_
          : std::min(max_length_ - 1, side.completion ? first_target(encoded) + max_target_length_ : SIZE_MAX);
  const bool lost_source = shorten(encoded.source, max_length_, keeps_last);
  const bool lost_targets = shorten(encoded.targets, most, keeps_last);
  encoded.trim();
  return lost_source || lost_targets;
}

std::vector<Example> ExampleMaker::make(const Row& row) {
  if (row.is_bare_line && !row.completion) {
    if (row.prompt->find_first_not_of(" \t") == std::string::npos) return {};
    return make({.text = row.prompt, .origin = row.origin});
  }
  naming(row.origin, [&] { check_kind(row); });
  std::vector<EncodedRow> sides = {encode(row)};
  if (row.rejected) sides.push_back(encode(*row.rejected));
  if (settings_.objective == Objective::kDpo && !facts_.decoder_start && !row.completion) {
    mask_shared_prefix(sides[0], sides[1]);
  }

  bool was_cut = false;
  std::vector<Example> examples;
  for (EncodedRow& side : sides) {
    // A reward is for a whole answer, so its example is never truncated.
    if (settings_.objective != Objective::kReward) was_cut |= cut(side, row);
    if (side.targets.empty() || (settings_.objective == Objective::kReward && side.length > max_length_)) {
      dropped_.add(row);
      return {};
    }
    examples.push_back(
        {.tokens = std::move(side.tokens), .targets = std::move(side.targets), .source = std::move(side.source)});
  }
  if (settings_.objective == Objective::kReward) examples.front().margin = row.margin;
  if (was_cut) cut_.add(row);
  ++kept_;
  return examples;
}

RowCounts ExampleMaker::most_counts(size_t tokens) const {
  const size_t sides = settings_.has_pairs() ? 2 : 1;
  const size_t whole = sides * std::min(tokens, max_length_);
  const size_t targets = sides * std::min(tokens, max_target_length_);
  return facts_.decoder_start ? RowCounts{targets, targets, whole} : RowCounts{whole, whole, 0};
}

void ExampleMaker::report(const Message& option, Progress& progress) {
  const size_t rows = kept_ + dropped_.rows;
  Message limits = Message::format("--max-length {}", max_length_);
  if (facts_.decoder_start || options_.max_target_length) {
    limits = Message::format("{} and --max-target-length {}", limits, max_target_length_);
  }
  if (rows == 0) throw InputError("{} has no rows", option);
  if (kept_ == 0) {
    throw InputError("{}: no token is left to learn from within {}, here or in any other row", dropped_.first_origin,
                     limits);
  }
  if (cut_.rows > 0) {
    progress.note(Message::format("{} of {} rows were cut to fit {}; the first is {}", cut_.rows, rows, limits,
                                  cut_.first_origin));
  }
  if (dropped_.rows > 0) {
    progress.note(Message::format(
        "{} of {} rows were dropped, {} {}; the first is {}", dropped_.rows, rows,
        settings_.objective == Objective::kReward ? "being longer than" : "having no token to learn from within",
        limits, dropped_.first_origin));
  }
  kept_ = 0;
  cut_ = dropped_ = {};
}

RowPreview ExampleMaker::preview(const Example& example, std::string origin, const Tokenizer* tokenizer) const {
  RowPreview row{std::move(origin), example.source, example.tokens, example.targets};
  if (settings_.objective != Objective::kReward) {
    // Show each label beside the token that it is, not the one that predicts it.
    row.token_ids.push_back(example.targets.back());
    row.labels.insert(row.labels.begin(), kNoLabel);
  }
  // Each start is decoded whole, since a token's spelling may depend on those before it.
  const std::string text = spelt(row.token_ids, tokenizer);
  if (!row.source_ids.empty()) row.text = spelt(row.source_ids, tokenizer) + "\n→ ";
  size_t shown = 0;
  for (size_t i = 0; i <= row.labels.size(); ++i) {
    const bool carries = i < row.labels.size() && row.labels[i] != kNoLabel;
    if (carries == (i > 0 && row.labels[i - 1] != kNoLabel)) continue;
    size_t end = std::clamp(spelt(std::span(row.token_ids).first(i), tokenizer).size(), shown, text.size());
    while (end > shown && is_continuation(text[end])) --end;
    row.text.append(text, shown, end - shown).append(carries ? "⟦" : "⟧");
    shown = end;
  }
  row.text.append(text, shown);
  return row;
}

}  // namespace pintpot
