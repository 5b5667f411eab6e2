#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "pintpot/progress.h"
#include "pintpot/system.h"

namespace pintpot::cli {

/// All of stdin, or nothing if that is a terminal. `progress` gets a note if the end is slow to come. With
/// `may_stay_silent`, it also returns nothing if no text begins soon. Throws InputError above 1 MiB.
std::string read_piped_text(Progress& progress, bool may_stay_silent);

/// Reads stdin a line at a time. A terminal's own line editing drops everything after 4,095 bytes, so it is off while
/// this object lives, and the keys that erase a character, a word or the line are handled here.
class LineReader {
 public:
  /// Nothing at the end of the input. `prompt` is shown on a terminal. Throws InputError above 1 MiB, and for a line
  /// that the terminal had cut before this object was made.
  std::optional<std::string> read_line(std::string_view prompt);

 private:
  std::optional<char> read_byte() const;
  /// Applies a key that edits `line`, and returns false for any other.
  bool edit(char key, std::string& line) const;
  void skip_escape_sequence() const;
  void erase_character(std::string& line) const;

  /// Null for a pipe or a file.
  const std::unique_ptr<RawTerminal> terminal_ = RawTerminal::open();
};

}  // namespace pintpot::cli
