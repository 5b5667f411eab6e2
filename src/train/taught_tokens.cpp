#include "train/taught_tokens.h"

#include <algorithm>
#include <array>

#include "util/strings.h"

namespace pintpot {
namespace {

/// Tokens that end an answer wherever they are used. Rows of text hold them with no template to say so.
constexpr auto kUsualTurnEnds =
    std::to_array<std::string_view>({"<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|eot|>", "<|eom|>", "<end_of_turn>",
                                     "<turn|>", "<|end_of_turn|>", "<|END_OF_TURN_TOKEN|>", "<|return|>", "<|call|>"});

bool is_bracketed(std::string_view text) {
  return text.size() > 3 &&
         ((text.front() == '<' && text.back() == '>') || (text.front() == '[' && text.back() == ']'));
}

bool holds(const std::vector<TokenId>& ids, TokenId id) { return std::ranges::count(ids, id) > 0; }

}  // namespace

TaughtTokens::TaughtTokens(ModelFiles& files, RowEncoder& encoder, const ModelFacts& facts, Objective objective,
                           bool may_add_tokens)
    : files_(files),
      encoder_(encoder),
      facts_(facts),
      continues_text_(!facts.decoder_start && objective != Objective::kReward),
      may_add_tokens_(may_add_tokens),
      is_in_text_(facts.vocabulary),
      is_target_(facts.vocabulary) {}

std::string TaughtTokens::spelling(TokenId id) const { return files_.text().tokenizer()->decode({&id, 1}, false); }

bool TaughtTokens::is_special(TokenId id) const {
  return files_.text().tokenizer()->decode({&id, 1}, true).empty() && !without_space(spelling(id)).empty();
}

const TaughtTokens::TurnEnd& TaughtTokens::turn_end() {
  if (!turn_end_) turn_end_ = find_turn_end();
  return *turn_end_;
}

/// Renders marked messages, and looks at what follows the answer. Some templates end a turn only by starting the next.
TaughtTokens::TurnEnd TaughtTokens::find_turn_end() {
  const std::string answer = "AnswerMark", question = "QuestionMark";
  TurnEnd end;
  std::string closing, between;
  try {
    if (!encoder_.is_chat({.prompt = ""}) && !has_chats_) return end;
    const ChatTemplate& chat = encoder_.chat_template();
    const Json variables = parse_json(encoder_.prompting().chat_template_kwargs.value_or("{}"), "template variables");
    const auto after_answer = [&](const std::string& text) {
      const size_t at = text.find(answer);
      if (at == std::string::npos) throw InputError("the template leaves the answer out");
      return text.substr(at + answer.size(), text.find(question, at) - at - answer.size());
    };
    Json messages = Json::array({chat_message("user", "?"), chat_message("assistant", answer)});
    end.markup = chat.text();
    closing = after_answer(chat.render(messages, false, variables));
    messages.push_back(chat_message("user", question));
    const std::string longer = chat.render(messages, true, variables);
    between = after_answer(longer);
    end.markup += longer;
  } catch (const InputError&) {
    // A template that refuses these messages shows no end of turn. Rows that it refuses get their own error.
    if (closing.empty()) return end;
  }
  const auto first_mark = [&](const std::string& text) -> std::optional<TokenId> {
    const std::vector<TokenId> ids = files_.text().tokenizer()->encode(text, false);
    auto found = std::ranges::find_if(ids, [&](TokenId id) { return is_special(id); });
    if (found == ids.end()) found = std::ranges::find_if(ids, [&](TokenId id) { return is_bracketed(spelling(id)); });
    return found == ids.end() ? std::nullopt : std::optional(*found);
  };
  end.token = first_mark(closing);
  if (end.token) return end;
  const bool is_open = without_space(closing).empty();
  if (is_open) end.token = first_mark(between);
  if (!end.token) end.text = is_open ? without_trailing_space(between) : without_trailing_space(closing);
  end.closes_rows = end.token && holds(files_.text().stop_tokens(), *end.token);
  return end;
}

void TaughtTokens::see(const Row& row, EncodedRow& example) {
  const bool is_chat = !row.input_ids && encoder_.is_chat(row);
  has_chats_ |= is_chat;
  has_prompts_ |= row.prompt.has_value();
  if (rows_++ == 0) {
    system_ = is_chat ? encoder_.system_message(row) : std::nullopt;
  } else if (system_ && (!is_chat || system_ != encoder_.system_message(row))) {
    system_.reset();
  }
  if (!continues_text_) return;

  const bool reaches_the_end = example.tokens.size() + 1 == example.length;
  if (is_chat && may_add_tokens_ && reaches_the_end && !turn_end().closes_rows) {
    const std::optional<TokenId> eos = files_.text().tokenizer()->end_of_text();
    if (eos && static_cast<size_t>(*eos) < facts_.vocabulary && eos != example.targets.back()) {
      // Blank text after the answer would become part of every answer.
      while (example.targets.size() > 1 && example.targets.end()[-2] != kNoLabel &&
             without_space(spelling(example.targets.back())).empty()) {
        example.targets.pop_back();
        example.tokens.pop_back();
      }
      example.tokens.push_back(example.targets.back());
      example.targets.push_back(*eos);
      example.length = example.tokens.size() + 1;
    }
  }
  for (size_t i = 0; i < example.targets.size(); ++i) {
    if (!row.input_ids) is_in_text_[example.tokens[i]] = true;
    if (example.targets[i] == kNoLabel) continue;
    is_target_[example.targets[i]] = true;
    if (!row.input_ids) is_in_text_[example.targets[i]] = true;
  }
  // An end of turn may be followed by a line end and the EOS.
  const auto ending = std::span(example.targets).last(std::min<size_t>(3, example.targets.size()));
  if (rows_ == 1) first_ending_.assign(ending.begin(), ending.end());
  if (std::ranges::find_first_of(ending, first_ending_) != ending.end()) ++rows_with_that_ending_;
}

/// Rows of token ids need no tokenizer, so it is loaded for them only if they end alike, as conversations do.
bool TaughtTokens::may_teach_a_stop() const {
  if (!continues_text_ || rows_ == 0) return false;
  return (files_.text().has_read_tokenizer() || 2 * rows_with_that_ending_ > rows_) &&
         files_.text().tokenizer() != nullptr;
}

TaughtTokens::Findings TaughtTokens::findings() {
  Findings findings{.system = system_, .has_only_bare_prompts = has_prompts_ && !has_chats_};
  if (!may_teach_a_stop()) return findings;
  const Tokenizer& tokenizer = *files_.text().tokenizer();
  // The tokenizer's own EOS does not count, since a base is often given the tokenizer of a chat model.
  std::vector<TokenId> known;
  for (const int64_t id : files_.text().generation_config().get<std::vector<int64_t>>("eos_token_id", {}))
    known.push_back(id);
  if (known.empty() && tokenizer.end_of_text()) known.push_back(*tokenizer.end_of_text());
  for (const std::string_view name : family_of(files_.config()).chat.end_tokens) {
    if (const auto id = tokenizer.find(name)) known.push_back(*id);
  }

  const TurnEnd& end = turn_end();
  std::vector<std::optional<TokenId>> ends = {end.token, tokenizer.end_of_text()};
  for (const std::string_view name : kUsualTurnEnds) ends.push_back(tokenizer.find(name));
  // In gpt-oss's notation <|end|> ends only the reasoning.
  if (!tokenizer.find("<|channel|>")) ends.push_back(tokenizer.find("<|end|>"));
  for (const std::optional<TokenId> id : ends) {
    if (!id || static_cast<size_t>(*id) >= facts_.vocabulary || !is_target_[*id]) continue;
    if (!holds(known, *id) && !holds(findings.stop_tokens, *id)) findings.stop_tokens.push_back(*id);
  }
  if (has_chats_ && !without_space(end.text).empty()) findings.stop_text = end.text;

  // A model that stops at its template's end of turn has been trained on that template.
  const bool knows_template = end.token && holds(known, *end.token);
  std::ranges::copy(tokenizer.encode("", true), std::back_inserter(known));
  if (const auto first = facts_.settings.json().value("bos_token_id", Json()); first.is_number_integer()) {
    known.push_back(first.get<TokenId>());
  }
  for (TokenId id = 0; static_cast<size_t>(id) < facts_.vocabulary; ++id) {
    if (holds(findings.stop_tokens, id)) {
      findings.untrained.push_back(id);
    } else if (is_in_text_[id] && !holds(known, id)) {
      const std::string text = spelling(id);
      const bool is_markup = (is_special(id) || is_bracketed(text)) && end.markup.find(text) != std::string::npos;
      if (is_markup ? !knows_template : is_special(id)) findings.untrained.push_back(id);
    }
  }
  return findings;
}

void TaughtTokens::reserve(Ledger& ledger) const {
  const uint64_t text = system_.value_or("").size() + (turn_end_ ? turn_end_->markup.size() : 0);
  ledger.reserve("statistics of the data", facts_.vocabulary / 4 + 4 * text);
}

}  // namespace pintpot
