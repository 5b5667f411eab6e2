#include "stdin.h"

#include <array>
#include <iostream>

#include "pintpot/strings.h"

namespace pintpot::cli {
namespace {

using namespace std::chrono_literals;

void drop_byte_order_mark(std::string& text) {
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
}

}  // namespace

std::string read_piped_text(Progress& progress, bool may_stay_silent) {
  constexpr auto kWaitBeforeNote = 1s, kLongestSilence = 3s;
  if (is_terminal(StandardStream::kInput)) return {};
  const auto start = std::chrono::steady_clock::now();
  std::string text;
  std::array<char, 4096> piece{};
  for (bool has_told = false;;) {
    const auto waited = std::chrono::steady_clock::now() - start;
    const bool may_give_up = may_stay_silent && text.empty();
    if (!has_told && !may_give_up && waited > kWaitBeforeNote) {
      progress.note("waiting for the end of stdin, whose text joins the prompt; --no-stdin turns that off");
      has_told = true;
    }
    std::optional<size_t> count;
    try {
      count = read_stdin(piece, 100ms);
    } catch (const InputError& error) {
      throw InputError("{}. --no-stdin leaves it alone", error.message);
    }
    if (count == 0) break;
    if (!count && may_give_up && waited >= kLongestSilence) {
      progress.note(
          Message::format("no text came on stdin in {} seconds, so none joins the prompt; --no-stdin saves the wait",
                          kLongestSilence.count()));
      break;
    }
    text.append(piece.data(), count.value_or(0));
    if (text.size() > kMiB) {
      throw InputError(
          "the text on stdin is over the limit of 1 MiB: give it as a row with --input, or add --no-stdin");
    }
  }
  drop_byte_order_mark(text);
  return text;
}

std::optional<char> LineReader::read_byte() const {
  for (char byte = 0;;) {
    if (const auto count = read_stdin({&byte, 1}, 50ms)) return count == 1 ? std::optional(byte) : std::nullopt;
    if (terminal_) terminal_->refresh();
  }
}

std::optional<std::string> LineReader::read_line(std::string_view prompt) {
  if (terminal_) std::cerr << prompt;
  std::string line;
  std::optional<char> key;
  while ((key = read_byte()) && key != '\n') {
    if (terminal_ && terminal_->meaning_of(*key) == RawTerminal::Key::kEndOfFile) {
      if (line.empty()) break;
    } else if (!terminal_ || !edit(*key, line)) {
      if (line.size() == kMiB) throw InputError("a message is over the limit of 1 MiB");
      line += *key;
      // A tab is shown as one column, so that it can be erased.
      if (terminal_) terminal_->echo(key == '\t' ? " " : std::string_view(&*key, 1));
    }
  }
  if (terminal_) terminal_->echo("\n");
  if (terminal_ && terminal_->had_overflowed()) {
    throw InputError(
        "the terminal cut a line of over 4,095 bytes that came before chat had started: wait for the "
        "prompt, or pipe the lines in");
  }
  if (key != '\n' && line.empty()) return std::nullopt;
  drop_byte_order_mark(line);
  if (line.ends_with('\r')) line.pop_back();
  return line;
}

bool LineReader::edit(char key, std::string& line) const {
  constexpr char kEscape = '\x1b';
  switch (terminal_->meaning_of(key)) {
    case RawTerminal::Key::kEraseCharacter:
      erase_character(line);
      return true;
    case RawTerminal::Key::kEraseWord:
      while (line.ends_with(' ')) erase_character(line);
      while (!line.empty() && !line.ends_with(' ')) erase_character(line);
      return true;
    case RawTerminal::Key::kEraseLine:
      while (!line.empty()) erase_character(line);
      return true;
    default:
      if (key == kEscape) skip_escape_sequence();
      return key == kEscape;
  }
}

/// Drops what an arrow key or a function key sends. The Esc key itself sends nothing further.
void LineReader::skip_escape_sequence() const {
  if (char next = 0; read_stdin({&next, 1}, 20ms) != 1 || (next != '[' && next != 'O')) return;
  std::optional<char> byte;
  do byte = read_byte();
  while (byte && *byte >= ' ' && *byte < '@');
}

void LineReader::erase_character(std::string& line) const {
  if (line.empty()) return;
  size_t start = line.size() - 1;
  while (start > 0 && is_continuation(line[start])) --start;
  for (int left = display_width(std::string_view(line).substr(start)); left > 0; --left) terminal_->echo("\b \b");
  line.resize(start);
}

}  // namespace pintpot::cli
