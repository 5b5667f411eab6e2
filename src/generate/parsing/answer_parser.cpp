#include "generate/parsing/answer_parser.h"

#include <array>

#include "models/family.h"
#include "util/strings.h"

namespace pintpot {
namespace {

/// Collects one list of every family's chat facts, since a fine-tune may write in any family's notation.
template <auto ChatFacts::* kList>
const auto& of_all_families() {
  static const auto all = [] {
    auto items = ChatFacts().*kList;
    for (const Family& family : families()) std::ranges::copy(family.chat.*kList, std::back_inserter(items));
    return items;
  }();
  return all;
}

const std::vector<Delimiters>& reasoning_marks() { return of_all_families<&ChatFacts::reasoning>(); }
const std::vector<Delimiters>& call_marks() { return of_all_families<&ChatFacts::calls>(); }

/// gpt-oss writes a series of messages, each with a header that says what it is.
constexpr auto kHeaderOpeners = std::to_array<std::string_view>({"<|channel|>", "<|start|>", "to=functions."});

/// GLM begins a new message for each call.
constexpr std::string_view kNextMessage = "<|assistant|>";

constexpr Delimiters kGraniteThought{"Here is my thought process:", "Here is my response:"};
constexpr Delimiters kGraniteResponse{"<response>", "</response>"};

/// The length of the longest end of `text` that could grow into `mark`.
size_t unfinished_mark(std::string_view text, std::string_view mark) {
  size_t length = std::min(text.size(), mark.size());
  while (!text.ends_with(mark.substr(0, length))) --length;
  return length;
}

}  // namespace

AnswerParser::AnswerParser(const Tokenizer& tokenizer, std::span<const TokenId> prompt,
                           std::shared_ptr<const Toolbox> tools)
    : tools_(std::move(tools)) {
  const std::string ending = tokenizer.decode(prompt.last(std::min<size_t>(prompt.size(), 24)), false);
  for (const auto& [opener, closer] : reasoning_marks()) {
    if (without_trailing_space(ending).ends_with(opener)) begin(Part::kReasoning, 0, opener, closer);
  }
  has_name_line_ = ending.ends_with(kNextMessage);
  is_granite_ = ending.ends_with("<|end_of_role|>");
}

std::map<TokenId, std::string> AnswerParser::marks_in(const Tokenizer& tokenizer, bool has_tools) {
  std::vector<std::string_view> marks = of_all_families<&ChatFacts::inner_tokens>();
  for (const auto& [opener, closer] : reasoning_marks()) marks.insert(marks.end(), {opener, closer});
  // Other families use some of these marks to end a turn.
  if (tokenizer.find("<|channel|>")) {
    marks.insert(marks.end(), {"<|channel|>", "<|start|>", "<|constrain|>", "<|message|>", "<|end|>", "<|call|>"});
  }
  for (const auto& [opener, closer] : call_marks()) marks.insert(marks.end(), {opener, closer});
  if (has_tools) marks.push_back(kNextMessage);
  std::map<TokenId, std::string> special;
  for (const std::string_view mark : marks) {
    const auto token = mark.empty() ? std::nullopt : tokenizer.find(mark);
    if (token && tokenizer.decode({&*token, 1}, true).empty()) special.emplace(*token, mark);
  }
  return special;
}

bool AnswerParser::holds_mark(std::string_view text) {
  const auto holds = [&](std::string_view mark) { return !mark.empty() && text.find(mark) != std::string_view::npos; };
  const auto holds_either = [&](const Delimiters& marks) { return holds(marks.opener) || holds(marks.closer); };
  return std::ranges::any_of(reasoning_marks(), holds_either) || std::ranges::any_of(call_marks(), holds_either);
}

void AnswerParser::count_content(size_t size) {
  if (size == 0) return;
  if (content_.empty() || content_.back().end != sorted_bytes()) content_.push_back({sorted_bytes(), sorted_bytes()});
  content_.back().end += size;
}

bool AnswerParser::begin(Part part, size_t skipped, std::string_view opener, std::string_view closer) {
  held_.erase(0, skipped);
  part_ = part;
  opener_ = opener;
  closer_ = closer;
  follows_mark_ = true;
  return true;
}

bool AnswerParser::choose_part() {
  if (!held_.empty() && std::exchange(has_name_line_, false) && held_.front() == '\n') held_.erase(0, 1);
  const std::string_view text = without_leading_space(held_);
  const size_t space = held_.size() - text.size();
  bool is_undecided = text.empty();
  const auto opens = [&](std::string_view opener) {
    is_undecided = is_undecided || opener.starts_with(text);
    return text.starts_with(opener);
  };
  for (const auto& [opener, closer] : reasoning_marks()) {
    if (opens(opener)) return begin(Part::kReasoning, space + opener.size(), opener, closer);
  }
  if (std::ranges::any_of(kHeaderOpeners, opens)) return begin(Part::kHeader, 0);
  if (const auto [opener, closer] = kGraniteThought; is_granite_ && opens(opener)) {
    return begin(Part::kReasoning, space + opener.size(), opener, closer);
  }
  if (const auto [opener, closer] = kGraniteResponse; is_granite_ && follows_mark_ && opens(opener)) {
    return begin(Part::kText, space + opener.size(), opener, closer);
  }
  if (tools_) {
    const std::optional<bool> is_call = tools_->opens_bare_call(text);
    if (is_call.value_or(false)) return begin(Part::kCall, follows_mark_ ? space : 0);
    is_undecided = is_undecided || !is_call;
  }
  if (is_undecided && !is_complete_) return false;
  part_ = Part::kText;
  closer_ = {};
  return true;
}

bool AnswerParser::read_header(AnswerUpdate& update) {
  constexpr std::string_view kEnd = "<|message|>";
  constexpr std::string_view kAddress = "to=functions.";
  const size_t end = held_.find(kEnd);
  if (end == std::string::npos) {
    // A header that was cut short is dropped.
    if (is_complete_ && held_.find("<|") == std::string::npos) {
      count_content(held_.size());
      update.text += held_;
    }
    return false;
  }
  const std::string_view header = std::string_view(held_).substr(0, end);
  if (const size_t address = header.find(kAddress); address != std::string_view::npos) {
    const std::string_view name = header.substr(address + kAddress.size());
    recipient_ = name.substr(0, name.find_first_of(" <"));
    return begin(Part::kCall, end + kEnd.size(), {}, "<|call|>");
  }
  const bool reasons = header.find("<|channel|>analysis") != std::string_view::npos;
  return begin(reasons ? Part::kReasoning : Part::kText, end + kEnd.size(), {}, "<|end|>");
}

bool AnswerParser::read_prose(std::string& into) {
  if (follows_mark_) held_.erase(0, held_.size() - without_leading_space(held_).size());
  follows_mark_ = follows_mark_ && held_.empty();

  size_t end = std::string::npos;
  Delimiters found;
  size_t undecided = 0;
  bool expects_mark = false;
  const auto look_for = [&](const Delimiters& marks) {
    expects_mark = true;
    undecided = std::max(undecided, unfinished_mark(held_, marks.opener));
    if (const size_t at = held_.find(marks.opener); at < end) std::tie(end, found) = std::pair(at, marks);
  };
  if (!closer_.empty()) look_for({closer_, {}});
  if (tools_ && part_ == Part::kText) {
    std::ranges::for_each(call_marks(), look_for);
    look_for({kNextMessage, {}});
  }

  std::string_view ready = held_;
  if (end != std::string::npos || !is_complete_) ready = ready.substr(0, std::min(end, held_.size() - undecided));
  if (end != std::string::npos || (is_complete_ ? part_ == Part::kReasoning : expects_mark)) {
    ready = without_trailing_space(ready);
  }
  into += ready;
  if (part_ == Part::kText) count_content(ready.size());
  if (end == std::string::npos) {
    held_.erase(0, ready.size());
    return false;
  }
  const bool opens_call = found.opener != closer_ && found.opener != kNextMessage;
  return begin(opens_call ? Part::kCall : Part::kBetween, end + found.opener.size(), found.opener, found.closer);
}

bool AnswerParser::read_call(AnswerUpdate& update) {
  const bool is_bare = opener_.empty() && closer_.empty();
  const size_t end = held_.find(is_bare ? kNextMessage : closer_.empty() ? opener_ : closer_);
  if (end == std::string::npos && !is_complete_) return false;
  const std::string_view body = std::string_view(held_).substr(0, end);
  const size_t length = body.size() + (end == std::string::npos ? 0 : closer_.size());

  std::vector<ToolCall> calls;
  if (tools_) calls = recipient_.empty() ? tools_->read(body) : Toolbox::read_arguments(recipient_, body);
  // A call without its closer counts only if its brackets balance, and a call without marks only if it names a known
  // tool.
  const std::string_view last = without_trailing_space(body);
  const bool is_whole =
      is_bare || end != std::string::npos || last.ends_with('}') || last.ends_with(']') || last.ends_with(')');
  const auto is_known = [&](const ToolCall& call) { return !is_bare || tools_->has(call.name); };
  if (!calls.empty() && is_whole && std::ranges::all_of(calls, is_known)) {
    update.tool_calls.insert(update.tool_calls.end(), calls.begin(), calls.end());
  } else {
    count_content(body.size());
    update.text.append(opener_).append(held_, 0, recipient_.empty() ? length : body.size());
  }
  recipient_.clear();
  return begin(Part::kBetween, length);
}

void AnswerParser::push(std::string_view text, AnswerUpdate& update) {
  held_ += text;
  pushed_ += text.size();
  for (bool goes_on = true; goes_on;) {
    switch (part_) {
      case Part::kBetween:
        goes_on = choose_part();
        break;
      case Part::kText:
        goes_on = read_prose(update.text);
        break;
      case Part::kReasoning:
        goes_on = read_prose(update.reasoning);
        break;
      case Part::kCall:
        goes_on = read_call(update);
        break;
      case Part::kHeader:
        goes_on = read_header(update);
        break;
    }
  }
}

void AnswerParser::finish(AnswerUpdate& update) {
  is_complete_ = true;
  push("", update);
}

}  // namespace pintpot
