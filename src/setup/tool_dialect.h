#pragma once

#include "text/chat_template.h"
#include "text/family_facts.h"

namespace pintpot {

/// How a chat template expects tools, calls and their results. Most take transformers' form: the variable `tools`, an
/// assistant's `tool_calls`, and the role `tool`. The others would silently ignore that form.
class ToolDialect {
 public:
  /// Detects the dialect by rendering small conversations. It borrows the template.
  explicit ToolDialect(const ChatTemplate& chat_template);

  /// Whether a conversation has tools, calls or results.
  static bool concerns(const Json& messages, const Json& variables);
  /// Rewrites a conversation from transformers' form into the template's.
  void translate(Json& messages, Json& variables) const;
  /// Whether a conversation has a system message and ends with an answer, as a row to learn or to score may.
  static bool has_system_and_answer(const Json& messages);
  /// Moves such a conversation's system text to where the template put it in the prompt, if it would be lost.
  void keep_system_text(Json& messages) const;
  /// Throws InputError if the prompt would lack the tools, a message, a call or a result. Reasoning, and text beside a
  /// call, are the template's to leave out.
  void require_all_shown(Json messages, Json variables, bool add_generation_prompt) const;

 private:
  /// Where the tools go: the last three are fields of the system message.
  enum class Tools { kNowhere, kVariable, kToolsText, kToolsList, kFunctionsText };

  /// Returns nothing if the template raises.
  std::optional<std::string> render(const Json& messages, const Json& variables,
                                    bool add_generation_prompt = true) const;
  Tools find_tools() const;
  const CallFormat* find_call_format() const;
  static void place_tools(Tools place, Json tools, Json& messages);
  void add_calls(Json message, Json& messages) const;

  const ChatTemplate& template_;
  Tools tools_;
  /// Null if the template takes transformers' `tool_calls`, or no known format.
  const CallFormat* calls_ = nullptr;
  /// Some of Mistral's templates write the system text only when the last message is the user's.
  bool loses_system_to_results_ = false;
  bool loses_system_to_answers_ = false;
};

}  // namespace pintpot
