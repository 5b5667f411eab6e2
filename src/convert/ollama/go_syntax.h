// Text as Go's templates and Ollama's Modelfile must spell it.
#pragma once

#include <string>
#include <string_view>

namespace pintpot::ollama {

/// Whether the text comes out of a Modelfile's triple quotes as it went in. They have no escapes, and Ollama drops the
/// characters that Go does not call printable.
bool fits_modelfile(std::string_view text);

/// A string constant that fits a Modelfile.
std::string go_string(std::string_view text);

/// The part of a template that prints `text`.
std::string go_literal(std::string_view text);

}  // namespace pintpot::ollama
