#include "convert/ollama/chat_probe.h"

#include <algorithm>
#include <format>

#include "os/environment.h"
#include "pintpot/error.h"
#include "util/strings.h"

namespace pintpot::ollama {
namespace {

/// With three items, a list shows whether its separators are all alike.
constexpr int kListItems = 3;
constexpr size_t kMaxRenderedBytes = 32 << 10;
constexpr size_t kMaxParts = 1024;
constexpr std::string_view kMarkStart = "Zq7x";
/// A run of more line ends than a template would write itself.
constexpr std::string_view kBefore = "\n\n\n\n\n\t", kAfter = "\t\n\n\n\n\n";

/// Nine letters and digits, as Mistral wants of a call's id.
std::string mark(char field, int message = 0, int item = 0, int inner = 0) {
  return std::format("{}{}{}{}{}z", kMarkStart, field, static_cast<char>('b' + message), item, inner);
}

/// A mark with white space around it, as it looks once that is trimmed.
std::string padded(const std::string& text, Trim left = Trim::kNothing, Trim right = Trim::kNothing) {
  const auto kept = [](Trim trim, std::string_view all) {
    return trim == Trim::kNothing ? all : trim == Trim::kNewlines ? "\t" : "";
  };
  return std::format("{}{}{}", kept(left, kBefore), text, kept(right, kAfter));
}

Json marked_arguments(int message, int call) {
  Json arguments = Json::object();
  for (int i = 0; i < kListItems; ++i) arguments[mark('k', message, call, i)] = mark('v', message, call, i);
  return arguments;
}

Json marked_tool(int tool) {
  const std::string key = mark('P', 0, tool);
  Json schema = {{"type", "object"}};
  schema["properties"][key] = {{"type", "string"}, {"description", mark('Q', 0, tool)}};
  schema["required"].push_back(key);
  return {{"type", "function"},
          {"function", {{"name", mark('N', 0, tool)}, {"description", mark('D', 0, tool)}, {"parameters", schema}}}};
}

char kind_of(char turn) { return ascii_lower({turn}).front(); }
bool makes_calls(char turn) { return kind_of(turn) == 'c' || kind_of(turn) == 'p'; }
/// If the last message is an answer, Ollama has the model continue it.
bool is_continued(const Outline& outline) { return !outline.turns.empty() && kind_of(outline.turns.back()) == 'a'; }

}  // namespace

ChatProbe::ChatProbe(const ChatTemplate& chat, Json variables, std::string added_bos, GoLibrary& library)
    : chat_(chat),
      dialect_(chat),
      variables_(std::move(variables)),
      added_bos_(std::move(added_bos)),
      library_(library),
      calls_(kListItems) {
  add_text_holes('s', Hole::kNone, "$system", shared_holes_);
  add_tool_holes();
  add_date_holes();
  has_system_role_ = shows({"u", SystemText::kGiven}, mark('s', Hole::kNone));
  if (!render({.turns = "ucr", .has_tools = true})) calls_ = 1;
}

Json ChatProbe::messages_of(const Outline& outline) const {
  Json messages = Json::array();
  std::string system = outline.system == SystemText::kGiven ? padded(mark('s', Hole::kNone)) : "";
  if (outline.system != SystemText::kAbsent && has_system_role_) {
    messages.push_back({{"role", "system"}, {"content", std::exchange(system, "")}});
  }
  if (!system.empty()) system += "\n\n";
  for (int i = 0; i < std::ssize(outline.turns); ++i) {
    const char turn = outline.turns[i];
    Json& message = messages.emplace_back();
    message["role"] = turn == 'u' ? "user" : turn == 's' ? "system" : turn == 'r' ? "tool" : "assistant";
    message["content"] = std::exchange(system, "") + (kind_of(turn) == 'c' ? "" : padded(mark('m', i)));
    if (turn != kind_of(turn)) message["reasoning_content"] = padded(mark('t', i));
    if (turn == 'r') message.update({{"name", mark('f', i)}, {"tool_call_id", mark('j', i)}});
    for (int call = 0; makes_calls(turn) && call < calls_; ++call) {
      message["tool_calls"].push_back(
          {{"id", mark('i', i, call)},
           {"type", "function"},
           {"function", {{"name", mark('n', i, call)}, {"arguments", marked_arguments(i, call)}}}});
    }
  }
  return messages;
}

std::optional<std::string> ChatProbe::render(const Outline& outline) const {
  return render(messages_of(outline), outline);
}

std::optional<std::string> ChatProbe::render(Json messages, const Outline& outline) const {
  Json variables = variables_;
  if (outline.has_tools) variables["tools"] = tools_;
  if (outline.is_quiet) variables["enable_thinking"] = false;
  try {
    if (!messages.empty() && ToolDialect::concerns(messages, variables)) dialect_.translate(messages, variables);
    const std::string text = chat_.render(messages, !is_continued(outline), variables);
    return text.substr(text.starts_with(added_bos_) ? added_bos_.size() : 0);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

bool ChatProbe::shows(const Outline& outline, const std::string& mark) const {
  return render(outline).value_or("").find(mark) != std::string::npos;
}

bool ChatProbe::shows_tools() const { return shows({"u", SystemText::kGiven, true}, mark('N')); }
bool ChatProbe::shows_calls() const { return shows({.turns = "ucr", .has_tools = true}, mark('n', 1)); }

std::string ChatProbe::call_opening() const {
  // Both chats go on to a later question, since templates treat the latest answer differently.
  const std::string calling = render({.turns = "ucrau", .has_tools = true}).value_or("");
  const std::string plain = render({.turns = "uau", .has_tools = true}).value_or("");
  const size_t start = std::ranges::mismatch(calling, plain).in1 - calling.begin();
  return calling.substr(start, calling.find(kMarkStart, start) - start);
}

std::optional<Trim> ChatProbe::cuts_reasoning(std::string_view opening, std::string_view closing) const {
  const Outline outline = {"uau"};
  Json messages = messages_of(outline);
  messages[1]["content"] = std::format("{}{}{}{}", opening, mark('t'), closing, padded(mark('m', 1)));
  const std::optional<std::string> text = render(messages, outline);
  for (const Trim trim : {Trim::kNothing, Trim::kNewlines, Trim::kSpace}) {
    messages[1]["content"] = padded(mark('m', 1), trim);
    if (text && text == render(messages, outline)) return trim;
  }
  return std::nullopt;
}

void ChatProbe::add_text_holes(char field, int message, std::string_view variable, Parts& holes) const {
  const std::string text = mark(field, message);
  for (const Trim left : {Trim::kNothing, Trim::kSpace, Trim::kNewlines}) {
    for (const Trim right : {Trim::kNothing, Trim::kSpace, Trim::kNewlines}) {
      holes.push_back({padded(text, left, right), library_.trimmed(variable, left, right), message});
    }
  }
  holes.push_back(
      {dump_json(padded(text)), library_.styled(std::format("json {}", variable), kJsonStyles[0]), message});
}

void ChatProbe::add_call_holes(int message, Parts& holes) const {
  const std::string gather =
      R"({{ $members := "" }})" +
      for_each_argument(R"({{ $members = print $members (and $members ",") (json $key) ":" (json $value) }})");
  const std::string value = library_.styled("json $value", kJsonStyles[0]);
  for (int call = 0; call < calls_; ++call) {
    const auto add = [&](std::string sample, std::string code, int argument = Hole::kNone) {
      holes.push_back({std::move(sample), std::move(code), message, Hole::kNone, call, argument});
    };
    add(mark('n', message, call), "{{ $call.Function.Name }}");
    add(mark('i', message, call), "{{ $call.ID }}");
    const Json arguments = marked_arguments(message, call);
    for (const JsonStyle& style : kJsonStyles) {
      add(style.print(arguments), gather + library_.styled(R"(print "{" $members "}")", style));
    }
    for (int i = 0; i < kListItems; ++i) {
      add(mark('k', message, call, i), "{{ $key }}", i);
      add(dump_json(mark('v', message, call, i)), value, i);
    }
  }
}

void ChatProbe::add_tool_holes() {
  for (int tool = 0; tool < kListItems; ++tool) {
    const Json& whole = tools_.emplace_back(marked_tool(tool));
    const auto add = [&](std::string sample, std::string code) {
      shared_holes_.push_back({std::move(sample), std::move(code), Hole::kNone, tool});
    };
    add(mark('N', 0, tool), "{{ $tool.Function.Name }}");
    add(mark('D', 0, tool), "{{ $tool.Function.Description }}");
    for (const JsonStyle& style : kJsonStyles) {
      add(style.print(whole), library_.styled("$tool_json", style));
      add(style.print(whole["function"]), library_.styled("$function_json", style));
      add(style.print(whole["function"]["parameters"]), library_.styled("$parameters_json", style));
    }
  }
  for (const JsonStyle& style : kJsonStyles) {
    const std::string body = R"({{ $list := "" }}{{ range $tool := . }})" + describe_tool() +
                             R"({{ $list = print $list (and $list ",") $tool_json }}{{ end }})" +
                             library_.styled(R"(print "[" $list "]")", style);
    shared_holes_.push_back({style.print(tools_), library_.call("tool list", body, "$.Tools")});
  }
}

/// Finds today's date in a prompt, which must be computed at run time and not frozen when the template is written.
void ChatProbe::add_date_holes() {
  constexpr std::string_view kCall = "strftime_now(";
  constexpr size_t kMaxDates = 8, kMaxDateBytes = 64;
  const std::string source = chat_.text();
  const std::tm now = local_time();
  for (size_t at = 0, seen = 0; seen++ < kMaxDates && (at = source.find(kCall, at)) != source.npos;) {
    at += kCall.size();
    const std::string quoted = source.substr(at, kMaxDateBytes);
    if (quoted.empty()) return;
    const std::string format = quoted.substr(1, quoted.find(quoted.front(), 1) - 1);
    std::string date(4 * kMaxDateBytes, '\0');
    date.resize(std::strftime(date.data(), date.size(), format.c_str(), &now));
    // A shorter text, such as the day alone, could match by accident.
    if (date.size() < 4) continue;
    if (std::string code = library_.today(format); !code.empty()) shared_holes_.push_back({date, std::move(code)});
  }
}

/// Splits the text at its holes. The leftmost hole wins, and then the longest.
ChatProbe::Parts ChatProbe::cut(std::string_view text, const Parts& holes) {
  if (text.size() > kMaxRenderedBytes) throw Untranslatable();
  std::vector<size_t> places;
  places.reserve(holes.size());
  for (const Hole& hole : holes) places.push_back(text.find(hole.sample));
  Parts parts;
  for (size_t done = 0; done < text.size();) {
    const Hole* next = nullptr;
    size_t start = text.size();
    for (size_t i = 0; i < holes.size(); ++i) {
      if (places[i] < done) places[i] = text.find(holes[i].sample, done);
      if (places[i] > start || (places[i] == start && holes[i].sample.size() <= next->sample.size())) continue;
      start = places[i];
      next = &holes[i];
    }
    const std::string_view between = text.substr(done, start - done);
    if (between.find(kMarkStart) != between.npos || parts.size() > kMaxParts) throw Untranslatable();
    if (!between.empty()) parts.push_back({std::string(between), ""});
    if (next == nullptr) break;
    parts.push_back(*next);
    done = start + next->sample.size();
  }
  return parts;
}

/// Replaces each run of the `count` items of a list by one loop.
void ChatProbe::fold(Parts& parts, int Hole::* list, int count,
                     FunctionRef<std::string(const std::string&, const std::string&)> loop) {
  const auto code_of = [](Parts::iterator begin, Parts::iterator end) {
    std::vector<Piece> pieces;
    for (; begin != end; ++begin)
      pieces.push_back({begin->code.empty() ? begin->sample : begin->code, !begin->code.empty()});
    return as_code(pieces);
  };
  const auto is_listed = [&](const Hole& part) { return part.*list != Hole::kNone; };
  for (auto first = parts.begin(); (first = std::find_if(first, parts.end(), is_listed)) != parts.end(); ++first) {
    std::string body;
    std::string separator = "\n";
    auto end = first;
    for (int item = 0; item < count; ++item) {
      const auto begin = std::find_if(end, parts.end(), is_listed);
      if (begin == parts.end() || (*begin).*list != item) throw Untranslatable();
      const std::string before = code_of(end, begin);
      for (auto part = begin; part != parts.end() && (!is_listed(*part) || (*part).*list == item); ++part) {
        if (is_listed(*part)) end = part + 1;
      }
      if (item == 0) body = code_of(begin, end);
      if (item == 1) separator = before;
      if (body != code_of(begin, end) || (item > 1 && separator != before)) throw Untranslatable();
    }
    first->code = loop(body, separator);
    (*first).*list = Hole::kNone;
    first = parts.erase(first + 1, end) - 1;
  }
}

std::vector<Piece> ChatProbe::pieces_of(Parts parts) const {
  fold(parts, &Hole::argument, kListItems, [](const std::string& body, const std::string& separator) {
    return "{{ $follows := false }}" +
           for_each_argument("{{ if $follows }}" + separator + "{{ end }}{{ $follows = true }}" + body);
  });
  fold(parts, &Hole::call, calls_, [](const std::string& body, const std::string& separator) {
    return "{{ range $n, $call := $m.ToolCalls }}{{ if $n }}" + separator + "{{ end }}" + body + "{{ end }}";
  });
  fold(parts, &Hole::tool, kListItems, [&](const std::string& body, const std::string& separator) {
    return library_.call(
        "tools",
        "{{ range $n, $tool := . }}{{ if $n }}" + separator + "{{ end }}" + describe_tool() + body + "{{ end }}",
        "$.Tools");
  });
  std::vector<Piece> pieces;
  for (Hole& part : parts) {
    if (!part.code.empty()) {
      pieces.push_back({std::move(part.code), true, part.message != Hole::kNone});
      continue;
    }
    // Text is cut after lines and tags, so that different chats can share the pieces.
    for (std::string_view rest = part.sample; !rest.empty(); rest.remove_prefix(pieces.back().text.size())) {
      pieces.push_back({std::string(rest.substr(0, std::min(rest.find_first_of("\n>]"), rest.size() - 1) + 1))});
    }
  }
  return pieces;
}

std::optional<Layout> ChatProbe::lay_out(const Outline& outline) const {
  const std::optional<std::string> text = render(outline);
  if (!text) return std::nullopt;
  Parts holes = shared_holes_;
  for (int i = 0; i < std::ssize(outline.turns); ++i) {
    const char turn = outline.turns[i];
    add_text_holes('m', i, "$content", holes);
    if (turn != kind_of(turn)) add_text_holes('t', i, "$thinking", holes);
    if (makes_calls(turn)) add_call_holes(i, holes);
    if (turn != 'r') continue;
    holes.push_back({mark('f', i), "{{ $m.ToolName }}", i});
    holes.push_back({mark('j', i), "{{ $m.ToolCallID }}", i});
  }
  const Parts parts = cut(*text, holes);
  Layout layout;
  auto begin = parts.begin();
  for (int i = 0; i < std::ssize(outline.turns); ++i) {
    const auto end =
        std::find_if(parts.rbegin(), parts.rend(), [&](const Hole& part) { return part.message == i; }).base();
    const auto is_later = [&](const Hole& part) { return part.message > i; };
    if (end <= begin || std::any_of(begin, end, is_later)) throw Untranslatable();
    layout.push_back(pieces_of({std::exchange(begin, end), end}));
  }
  layout.push_back(is_continued(outline) ? std::vector<Piece>() : pieces_of({begin, parts.end()}));
  return layout;
}

}  // namespace pintpot::ollama
