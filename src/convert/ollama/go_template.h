#pragma once

#include <optional>
#include <string>

#include "checkpoint/adapter/tune_record.h"
#include "text/chat_template.h"

namespace pintpot::ollama {

/// What goes into a prompt apart from the request.
struct Prompting {
  /// The text of the token that Ollama puts before a prompt, if it does.
  std::string added_bos;
  /// The system text for a chat that has none.
  std::optional<std::string> system;
  std::optional<PromptFrame> frame;
  /// Further variables for the chat template.
  Json variables = Json::object();
};

struct GoTemplate {
  std::string text;
  /// The name of the parser in Ollama that its tool calls need, if they are not JSON.
  std::string_view parser = {};
  bool has_tools = false;
  bool has_reasoning = false;
  /// A note for the user on what Ollama will not do with tools, if anything.
  std::string_view note = {};
};

/// A bound on the heap that translate() takes, beyond one rendering of the chat template.
constexpr uint64_t kTranslatingBytes = 6 << 20;

/// A template in Go's syntax that renders what `chat` renders. Nothing if it cannot do so even for plain chats.
std::optional<GoTemplate> translate(const ChatTemplate& chat, const Prompting& prompting);

/// The template for a model whose prompts get no chat template.
GoTemplate plain_template(const Prompting& prompting);

}  // namespace pintpot::ollama
