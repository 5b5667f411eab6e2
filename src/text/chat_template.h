#pragma once

#include <memory>
#include <optional>
#include <string>

#include "text/tokenizer.h"
#include "util/json.h"

namespace pintpot {

/// Turns messages into a prompt, as transformers' apply_chat_template does. Encode the result without special tokens.
class ChatTemplate {
 public:
  /// The checkpoint's own template, or nothing if it has none. `replacement` is Jinja text, the path of a file that
  /// holds some, or the name of one of the checkpoint's templates. Throws InputError, naming the file and line.
  static std::optional<ChatTemplate> load(FileFinder find, const std::optional<std::string>& replacement);

  ChatTemplate(ChatTemplate&&) noexcept;
  ChatTemplate& operator=(ChatTemplate&&) noexcept;
  ~ChatTemplate();

  /// `variables` is an object of further names, such as `tools` or `enable_thinking`. Throws InputError if the
  /// template raises, or passes its limits of steps, depth or size.
  std::string render(const Json& messages, bool add_generation_prompt, const Json& variables) const;

  /// The Jinja text of the default template; empty if there is none.
  std::string text() const;
  /// The Jinja text of the tool-use template; empty if there is no separate one.
  std::string tool_use_text() const;

  // An upper bound on the peak of load() and on what it keeps. It is the same on every run.
  /// The peak of load(), and all that it keeps.
  uint64_t memory_bytes() const;
  /// The most that render() may take for messages and variables of this size as JSON text. It enforces this.
  static uint64_t rendering_bytes(uint64_t input_bytes);

 private:
  struct Parsed;
  explicit ChatTemplate(std::unique_ptr<Parsed> parsed);
  std::unique_ptr<Parsed> parsed_;
};

}  // namespace pintpot
