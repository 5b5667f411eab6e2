#pragma once

#include <istream>
#include <string>

#include "os/file_stream.h"
#include "util/json.h"

// Python writes Infinity, -Infinity and NaN, which JSON lacks. Here each is an object such as {"__float__": "NaN"}, as
// transformers 5 saves it, so that nothing takes it for a number to compute with.
namespace pintpot {

/// Rewrites such text as strict JSON, piece by piece.
class StrictJsonWriter {
 public:
  /// Appends the piece to `out`, except a final word that may continue in the next piece. An empty piece ends the text.
  void write(std::string_view piece, std::string& out);

 private:
  void end_word(std::string& out);

  /// The letters and minus signs that were last read outside a string.
  std::string word_;
  bool in_string_ = false;
  bool is_escaped_ = false;
};

std::string as_strict_json(std::string_view text);

/// Reads a file of any size as strict JSON.
class PythonJsonStream final : private std::streambuf, public std::istream {
 public:
  /// Throws InputError.
  explicit PythonJsonStream(const Path& path);

 private:
  int underflow() override;

  FileStream file_;
  StrictJsonWriter writer_;
  std::string ready_;
};

/// Like dump_json, but writes Infinity and NaN as Python does.
std::string dump_python_json(const Json& value, int indent = -1);

}  // namespace pintpot
