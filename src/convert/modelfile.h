#pragma once

#include <optional>
#include <string>
#include <vector>

#include "checkpoint/adapter/tune_record.h"
#include "checkpoint/config.h"
#include "checkpoint/gguf/write_tokenizer.h"
#include "text/chat_template.h"

namespace pintpot {

/// The file from which `ollama create` makes a model. Adds to `notes` what it has to leave out.
std::string modelfile_text(const std::string& weights_file, const std::optional<ChatTemplate>& chat,
                           const TuneRecord& tune, const gguf::WrittenTokenizer& tokens, const Config& generation,
                           std::vector<std::string>& notes);

/// A bound on the heap that modelfile_text() takes.
uint64_t modelfile_making_bytes(const std::optional<ChatTemplate>& chat, const TuneRecord& tune);

}  // namespace pintpot
