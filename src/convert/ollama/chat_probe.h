#pragma once

#include <optional>
#include <string>
#include <vector>

#include "convert/ollama/decision_table.h"
#include "convert/ollama/go_library.h"
#include "setup/tool_dialect.h"
#include "util/function_ref.h"

namespace pintpot::ollama {

enum class SystemText : uint8_t { kAbsent, kGiven, kEmpty };

/// The structure of a chat, without its texts.
struct Outline {
  /// A letter for each message after the leading system message: `u` user, `s` system, `r` a tool's result, `a` an
  /// answer, `c` tool calls, and `p` calls with a preface. A capital has reasoning too.
  std::string_view turns;
  SystemText system = SystemText::kAbsent;
  bool has_tools = false;
  /// Whether the request turns reasoning off.
  bool is_quiet = false;
};

/// A rendered chat, with code in place of everything that came from the chat. Each message has the pieces up to its
/// last words, and one more part holds what follows the last message.
using Layout = std::vector<std::vector<Piece>>;

/// Learns what a Jinja template does by rendering chats whose every text is a unique mark. The code that it returns
/// uses $system, and $m, $content and $thinking of the message.
class ChatProbe {
 public:
  /// It borrows `chat` and `library`. `added_bos` is left out at the start of a prompt.
  ChatProbe(const ChatTemplate& chat, Json variables, std::string added_bos, GoLibrary& library);

  /// Returns nothing if the template raises an error. Throws Untranslatable if it drops or rewrites a message.
  std::optional<Layout> lay_out(const Outline& outline) const;

  bool shows_tools() const;
  bool shows_calls() const;
  /// What stands at the start of an answer that calls a tool.
  std::string call_opening() const;
  /// If the template cuts reasoning between these tags from earlier answers, how it trims what follows.
  std::optional<Trim> cuts_reasoning(std::string_view opening, std::string_view closing) const;

 private:
  /// A text that may occur in a rendered chat, and the code that would print it.
  struct Hole {
    static constexpr int kNone = -1;

    std::string sample;
    std::string code;
    int message = kNone;
    /// The hole's index in each list that it belongs to.
    int tool = kNone, call = kNone, argument = kNone;
  };
  /// A hole, or the literal text between two holes, which has no code.
  using Parts = std::vector<Hole>;

  Json messages_of(const Outline& outline) const;
  std::optional<std::string> render(const Outline& outline) const;
  std::optional<std::string> render(Json messages, const Outline& outline) const;
  bool shows(const Outline& outline, const std::string& mark) const;

  void add_text_holes(char field, int message, std::string_view variable, Parts& holes) const;
  void add_call_holes(int message, Parts& holes) const;
  void add_tool_holes();
  void add_date_holes();
  std::vector<Piece> pieces_of(Parts parts) const;
  static Parts cut(std::string_view text, const Parts& holes);
  static void fold(Parts& parts, int Hole::* list, int count,
                   FunctionRef<std::string(const std::string& body, const std::string& separator)> loop);

  const ChatTemplate& chat_;
  ToolDialect dialect_;
  Json variables_;
  std::string added_bos_;
  GoLibrary& library_;
  Json tools_;
  /// The holes that belong to no message.
  Parts shared_holes_;
  /// Some templates take only one call in a message.
  int calls_;
  /// For a template with no system role, the system text is put before the first message.
  bool has_system_role_ = true;
};

}  // namespace pintpot::ollama
