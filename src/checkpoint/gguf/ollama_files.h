// Files from Ollama's converter leave out settings that its engine knows, and some state a wrong one.
#pragma once

#include <string_view>

#include "checkpoint/gguf/header.h"

namespace pintpot::gguf {

/// Whether a tensor belongs to an image tower or its projector, which Ollama keeps in the same file.
bool is_vision_tensor(std::string_view name);

/// The header's values as llama.cpp's converter would have written them for the text model.
Config usual_values(const Header& header);

/// Ollama keeps its templates outside the file. Empty unless the file is its Gemma 3.
std::string_view implied_chat_template(const Header& header);

}  // namespace pintpot::gguf
