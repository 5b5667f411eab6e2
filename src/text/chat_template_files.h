#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "text/tokenizer.h"

namespace pintpot {

struct TemplateSource {
  /// The file, for messages.
  std::string origin;
  std::string text;
};

/// What a checkpoint's files say about chats.
struct ChatTemplateFiles {
  /// The arguments are those of ChatTemplate::load. Throws InputError.
  static ChatTemplateFiles read(FileFinder find, const std::optional<std::string>& replacement);

  std::optional<TemplateSource> standard;
  /// Preferred when there are tools.
  std::optional<TemplateSource> tool_use;
  /// The names of the checkpoint's templates, as far as they are known, with commas between.
  std::string names;
  /// Such as {"bos_token", "<s>"}. A later one replaces an earlier one of its name.
  std::vector<std::pair<std::string, std::optional<std::string>>> special_tokens;
  /// A bound on the peak of read().
  uint64_t reading_bytes = 0;
};

}  // namespace pintpot
