// Ollama's templates are Go's, not Jinja. So many marked chats are rendered, and a decision tree is fitted to the text
// that each message brings. A kind of chat is supported only if the tree gives every example of it exactly.
#include "convert/ollama/go_template.h"

#include <algorithm>
#include <format>
#include <functional>

#include "convert/ollama/chat_probe.h"
#include "convert/ollama/go_syntax.h"
#include "util/strings.h"

namespace pintpot::ollama {
namespace {

// Each kind of message follows each other kind: last, before the last question, and after it. Ollama joins neighbours
// of one role.
using Outlines = std::initializer_list<std::string_view>;
const Outlines kPlainChats = {"u", "ua", "uau", "uaua", "uauau"};
const Outlines kToolChats = {"uc",   "ucr",   "ucrr",   "ucrrr", "ucrcr",  "ucrc",   "ucra",    "ucrau",
                             "ucru", "ucrua", "ucruau", "uaucr", "ucrucr", "ucrrau", "ucrcrau", "ucu",
                             "ucua", "ucuau", "uar",    "uarr",  "uarcr",  "uarau",  "ucraucr", "ucrauau"};
const Outlines kLaterSystemChats = {"us", "usa", "usu", "uas", "uasu", "uasa", "usau", "uasua", "usuau", "uasuau"};

/// Ollama drops the oldest messages of a long chat. Few templates expect that, so these are learnt only where they fit.
const Outlines kCutChats = {"", "au", "aua", "auau"};
const Outlines kCutToolChats = {"cr", "crau", "rau"};

bool is_cut(std::string_view turns) { return !turns.starts_with('u'); }

struct Tags {
  std::string_view opening, closing;
};
constexpr auto kReasoningTags = std::to_array<Tags>({{"<think>", "</think>"}, {"[THINK]", "[/THINK]"}});

/// The tables for the start that all chats share, for each message, and for what follows the last.
template <class Part>
struct Sections {
  Part opening, messages, ending;
};
using Tables = Sections<DecisionTable>;

/// What a set of examples covers.
struct Features {
  bool tools = false;
  bool results = false;
  bool reasoning = false;
  bool later_system = false;
};

std::string frame_code(const std::optional<PromptFrame>& frame) {
  if (!frame || (frame->before.empty() && frame->after.empty())) return "";
  const auto& [before, after] = *frame;
  return std::format(
      "{{{{ $before := {} }}}}{{{{ $after := {} }}}}{}", go_string(before), go_string(after),
      "{{ if not (and (ge (len $content) (len (print $before $after))) (eq (slice $content 0 (len $before)) $before) "
      "(eq (slice $content (len (slice $content (len $after)))) $after)) }}"
      "{{ $content = print $before $content $after }}{{ end }}");
}

class Translator {
 public:
  Translator(const ChatTemplate& chat, const Prompting& prompting)
      : source_(chat.text()),
        prompting_(prompting),
        probe_(chat, prompting.variables, prompting.added_bos, library_),
        shows_calls_(probe_.shows_calls()) {
    for (const Tags& tags : kReasoningTags) {
      if (mentions(tags.opening) || mentions(tags.closing)) reasoning_tags_ = tags;
    }
  }

  std::optional<GoTemplate> translate() {
    if (!adopt({})) return std::nullopt;
    const bool shows_tools = probe_.shows_tools();
    if (!shows_tools || !adopt({.tools = true, .results = true})) adopt({.results = true});
    for (const auto feature : {&Features::reasoning, &Features::later_system}) {
      Features more = features_;
      more.*feature = true;
      adopt(more);
    }
    const std::string opening = features_.tools && shows_calls_ ? call_opening() : "";
    const std::string code =
        declarations(opening) + gather_system() + code_.opening + R"({{ "" }})" + messages_loop() + code_.ending;
    std::string_view note;
    if (shows_tools && !features_.tools) note = "the Modelfile's TEMPLATE cannot show tools as this chat template does";
    if (features_.tools && shows_calls_ && without_space(probe_.call_opening()).empty()) {
      note = "Ollama will return this model's tool calls as text, since no tag opens them";
    }
    return GoTemplate{.text = code + R"({{ "" }})" + library_.definitions_for(code),
                      .parser = opening == "<function_calls>" ? "olmo3" : "",  // not a model type
                      .has_tools = features_.tools,
                      .has_reasoning = reasoning_tags_.has_value(),
                      .note = note};
  }

 private:
  bool mentions(std::string_view text) const { return source_.find(text) != source_.npos; }

  /// Changes nothing unless all of the examples fit.
  bool adopt(const Features& features) {
    const std::vector<std::string> chats = chats_for(features);
    Tables tables;
    try {
      for (const SystemText system : {SystemText::kAbsent, SystemText::kGiven, SystemText::kEmpty}) {
        for (int tools = 0; tools <= int{features.tools}; ++tools) {
          for (int quiet = 0; quiet <= int{mentions("enable_thinking")}; ++quiet) {
            learn({"", system, tools != 0, quiet != 0}, chats, features, tables);
          }
        }
      }
      code_ = {tables.opening.code(), tables.messages.code(), tables.ending.code()};
    } catch (const Untranslatable&) {
      return false;
    }
    features_ = features;
    return true;
  }

  std::vector<std::string> chats_for(const Features& features) const {
    std::vector<std::string> chats(kPlainChats.begin(), kPlainChats.end());
    const auto add_variants = [&](std::string_view from, std::string_view to) {
      for (size_t i = 0, count = chats.size(); i < count; ++i) {
        std::string variant = chats[i];
        for (size_t letter = 0; letter < from.size(); ++letter) std::ranges::replace(variant, from[letter], to[letter]);
        if (variant != chats[i]) chats.push_back(std::move(variant));
      }
    };
    if (features.results) chats.insert(chats.end(), kToolChats.begin(), kToolChats.end());
    if (features.later_system) chats.insert(chats.end(), kLaterSystemChats.begin(), kLaterSystemChats.end());
    if (features.later_system && features.results)
      chats.insert(chats.end(), {"ucrs", "ucrsu", "ucrsau", "uscr", "uscrau"});
    chats.insert(chats.end(), kCutChats.begin(), kCutChats.end());
    if (features.results) chats.insert(chats.end(), kCutToolChats.begin(), kCutToolChats.end());
    add_variants("c", "p");
    if (features.reasoning) add_variants("acp", "ACP");
    if (!shows_calls_)
      std::erase_if(chats, [](const std::string& chat) { return chat.find_first_of("cCpP") != chat.npos; });
    std::ranges::stable_partition(chats, std::not_fn(is_cut));
    return chats;
  }

  static std::string_view role_of(char turn) {
    if (turn == 'a' || turn == 'A') return "assistant";
    return turn == 'u' ? "user" : turn == 's' ? "system" : turn == 'r' ? "tool" : "calls";
  }

  static std::vector<DecisionTable::Condition> conditions_of(const Outline& outline) {
    return {{"$.Tools", outline.has_tools},
            {"$has_system", outline.system != SystemText::kAbsent},
            {"$system", outline.system == SystemText::kGiven},
            {"and $.IsThinkSet (not $.Think)", outline.is_quiet}};
  }

  static void for_each_chat(const std::vector<std::string>& chats, FunctionRef<void(std::string_view)> visit) {
    for (const std::string& turns : chats) {
      try {
        visit(turns);
      } catch (const Untranslatable&) {
        if (!is_cut(turns)) throw;
      }
    }
  }

  /// The prefix that all the short chats share.
  std::vector<Piece> opening_of(Outline outline, const std::vector<std::string>& chats) const {
    std::optional<std::vector<Piece>> shared;
    for_each_chat(chats, [&](std::string_view turns) {
      outline.turns = turns;
      std::optional<Layout> layout = turns.size() <= 3 ? probe_.lay_out(outline) : std::nullopt;
      if (!layout) return;
      if (!shared) shared = layout->front();
      shared->erase(std::ranges::mismatch(*shared, layout->front()).in1, shared->end());
      // The opening is printed outside the loop, where there is no message.
      shared->erase(std::ranges::find_if(*shared, &Piece::uses_message), shared->end());
    });
    return shared.value_or(std::vector<Piece>());
  }

  /// Adds `chats`, each with the system message and options of `outline`.
  void learn(Outline outline, const std::vector<std::string>& chats, const Features& features, Tables& tables) const {
    const std::vector<Piece> opening = opening_of(outline, chats);
    for_each_chat(chats, [&](std::string_view turns) {
      outline.turns = turns;
      std::optional<Layout> layout = probe_.lay_out(outline);
      if (!layout) {
        // Templates refuse odd chats, but one that refuses these lacks the feature.
        const bool is_usual = turns == "uau" || turns == (shows_calls_ ? "upr" : "uar") || turns == "uasu";
        if (is_usual && outline.system == SystemText::kAbsent && outline.has_tools == features.tools)
          throw Untranslatable();
        return;
      }
      std::vector<Piece>& first = layout->front();
      const auto [matched, rest] = std::ranges::mismatch(opening, first);
      if (matched != opening.end()) throw Untranslatable();
      first.erase(first.begin(), rest);
      tables.opening.add(conditions_of(outline), opening);
      add_messages(outline, *layout, tables);
    });
  }

  static void add_messages(const Outline& outline, const Layout& layout, Tables& tables) {
    const std::string_view turns = outline.turns;
    const size_t last_user = turns.rfind('u');
    for (size_t i = 0; i <= turns.size(); ++i) {
      const std::string_view previous = i == 0 ? "" : role_of(turns[i - 1]);
      std::vector<DecisionTable::Condition> conditions = {{"not $previous", previous.empty()},
                                                          {R"(eq $previous "user")", previous == "user"},
                                                          {R"(eq $previous "assistant")", previous == "assistant"},
                                                          {R"(eq $previous "calls")", previous == "calls"},
                                                          {R"(eq $previous "tool")", previous == "tool"},
                                                          {R"(eq $previous "system")", previous == "system"}};
      std::ranges::copy(conditions_of(outline), std::back_inserter(conditions));
      if (i == turns.size()) return tables.ending.add(conditions, layout.back());
      const std::string_view role = role_of(turns[i]);
      conditions.insert(conditions.begin(), {{R"(eq $role "user")", role == "user"},
                                             {R"(eq $role "assistant")", role == "assistant"},
                                             {R"(eq $role "calls")", role == "calls"},
                                             {R"(eq $role "tool")", role == "tool"},
                                             {R"(eq $role "system")", role == "system"}});
      conditions.insert(conditions.end(), {{R"(and (eq $role "calls") $content)", turns[i] == 'p' || turns[i] == 'P'},
                                           {"$thinking", turns[i] < 'a'},
                                           {"eq $i $last", i + 1 == turns.size()},
                                           {"eq $i $last_user", i == last_user},
                                           {"gt $i $last_user", last_user == turns.npos || i > last_user},
                                           {R"(eq (index $.Messages $last).Role "tool")", turns.ends_with('r')}});
      tables.messages.add(conditions, layout[i]);
    }
  }

  /// The tag by which Ollama knows a call in an answer. Empty if a call is bare JSON.
  std::string call_opening() const {
    const std::string text = probe_.call_opening();
    std::string_view tag = without_leading_space(text);
    tag = tag.substr(0, tag.find_first_of("{ \n"));
    if (const size_t end = tag.find_first_of(">]"); end != tag.npos) tag = tag.substr(0, end + 1);
    return fits_modelfile(tag) ? std::string(tag) : "";
  }

  /// Ollama learns what a model can do, and its tags, from the syntax of these parts. They never run.
  std::string declarations(const std::string& call_opening) const {
    std::string code;
    if (features_.tools)
      code += "{{ .Tools }}{{ range .Messages }}{{ if .ToolCalls }}" + call_opening + "{{ end }}{{ end }}";
    if (const auto& tags = reasoning_tags_) {
      code +=
          std::format("{{{{ range .Messages }}}}{}{{{{ .Thinking }}}}{}{{{{ end }}}}", tags->opening, tags->closing);
    }
    return code.empty() ? "" : "{{ if false }}" + code + "{{ end }}";
  }

  /// Where the template has no place for later system messages, they join the first.
  std::string joins_system() const {
    return std::format(R"((and (eq .Role "system" "developer") {}))", features_.later_system ? "(eq $i 0)" : "true");
  }

  std::string gather_system() const {
    std::string code = R"(
{{- $system := "" }}{{ $has_system := false }}{{ $last := -1 }}{{ $last_user := -1 }}{{ $previous := "" }}
{{- range $i, $m := .Messages }}{{ if )" +
                       joins_system() + R"( }}
{{- $system = print $system (and $system "\n\n") .Content }}{{ $has_system = true }}
{{- else }}{{ $last = $i }}{{ if eq .Role "user" }}{{ $last_user = $i }}{{ end }}{{ end }}{{ end }})";
    if (!prompting_.system) return code;
    return code + "\n{{- if not $has_system }}{{ $has_system = true }}{{ $system = " + go_string(*prompting_.system) +
           " }}{{ end }}";
  }

  /// Moves reasoning that stands in an answer's text to $thinking, if the Jinja template does.
  std::string separate_reasoning() const {
    const auto trim =
        reasoning_tags_ ? probe_.cuts_reasoning(reasoning_tags_->opening, reasoning_tags_->closing) : std::nullopt;
    if (!trim) return "";
    const std::string skip = trim == Trim::kNothing
                                 ? ""
                                 : R"({{ range len $content }}{{ if eq (slice $content 0 1) "\n" }})"
                                   "{{ $content = slice $content 1 }}{{ else }}{{ break }}{{ end }}{{ end }}";
    const auto& [opening, closing] = *reasoning_tags_;
    return std::format(R"(
{{{{- if and (eq .Role "assistant") (not $thinking) (eq (printf "%.{0}s" $content) "{1}") }}}}
{{{{- range $j := len $content }}}}{{{{ if eq (printf "%.{2}s" (slice $content $j)) "{3}" }}}}
{{{{- $thinking = slice $content {0} $j }}}}{{{{ $content = slice (slice $content $j) {2} }}}}{4}
{{{{- break }}}}{{{{ end }}}}{{{{ end }}}}{{{{ end }}}})",
                       opening.size(), opening, closing.size(), closing, skip);
  }

  /// A template has no way to raise an error, but Ollama's message quotes a call that fails.
  static std::string refusal(std::string_view what) {
    return std::format(R"({{{{ call "the chat template has no place for {}" }}}})", what);
  }

  std::string messages_loop() const {
    std::string code = "\n{{- range $i, $m := .Messages }}{{ if not " + joins_system() + R"( }}
{{- $role := .Role }}{{ $content := .Content }}{{ $thinking := "" }}
{{- if eq .Role "assistant" }}{{ $thinking = $m.Thinking }}{{ if $m.ToolCalls }})";
    code += features_.results && shows_calls_ ? R"({{ $role = "calls" }})" : refusal("tool calls");
    code += R"({{ end }}
{{- else if eq .Role "system" "developer" }}{{ $role = "system" }}
{{- else if eq .Role "user" }})";
    code += frame_code(prompting_.frame);
    if (features_.results) code += R"({{ else if eq .Role "tool" }})";
    code += "\n{{- else }}" + refusal("this role") + "{{ end }}";
    return code + separate_reasoning() + code_.messages + "{{ $previous = $role }}{{ end }}{{ end }}";
  }

  const std::string source_;
  const Prompting& prompting_;
  GoLibrary library_;
  const ChatProbe probe_;
  const bool shows_calls_;
  std::optional<Tags> reasoning_tags_;
  Features features_;
  Sections<std::string> code_;
};

}  // namespace

std::optional<GoTemplate> translate(const ChatTemplate& chat, const Prompting& prompting) {
  return Translator(chat, prompting).translate();
}

GoTemplate plain_template(const Prompting& prompting) {
  const std::string frame = frame_code(prompting.frame);
  return {frame.empty() ? "{{ .Prompt }}" : "{{ $content := .Prompt }}" + frame + "{{ $content }}"};
}

}  // namespace pintpot::ollama
