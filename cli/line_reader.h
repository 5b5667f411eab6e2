#pragma once

#include <termios.h>

#include <optional>
#include <string>
#include <string_view>

#include "os/signals.h"

namespace pintpot::cli {

/// Reads stdin a line at a time. A terminal's own line editing drops all after 4,095 bytes, so it is off for as long as
/// this object lives, and the keys that erase a character, a word or the line are handled here.
class LineReader {
 public:
  LineReader();
  LineReader(const LineReader&) = delete;
  ~LineReader();

  /// Nothing at the end of the input. `prompt` is shown on a terminal. Throws InputError above 1 MiB, and for a
  /// line that the terminal had cut before it was taken.
  std::optional<std::string> read_line(std::string_view prompt);

 private:
  void take_terminal() const;
  std::optional<char> read_byte() const;
  /// Applies a key that edits `line`, and returns false for any other.
  bool edit(char key, std::string& line) const;
  void skip_escape_sequence() const;
  void erase_character(std::string& line) const;
  void echo(std::string_view text) const;

  /// The terminal's settings as they were. Nothing for a pipe or a file.
  std::optional<termios> usual_;
  bool is_first_line_cut_ = false;
  /// Keeps a signal from ending the program before those are back.
  std::optional<TidyExit> tidy_;
};

}  // namespace pintpot::cli
