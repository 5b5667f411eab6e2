#include "line_reader.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cerrno>
#include <clocale>
#include <cwchar>
#include <iostream>

#include "pintpot/error.h"
#include "util/size.h"
#include "util/strings.h"

namespace pintpot::cli {
namespace {

constexpr char kEscape = '\x1b';

/// The columns that one UTF-8 character takes on a terminal.
int columns_of(std::string_view character) {
  static const locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  const locale_t usual = uselocale(utf8);
  wchar_t code = 0;
  std::mbstate_t state{};
  std::mbrtowc(&code, character.data(), character.size(), &state);
  const int columns = wcwidth(code);
  uselocale(usual);
  return columns < 0 ? 1 : columns;
}

}  // namespace

LineReader::LineReader() {
  termios settings{};
  if (tcgetattr(STDIN_FILENO, &settings) != 0) return;
  usual_ = settings;
  tidy_.emplace();
  take_terminal();
  // Only a line that has overflowed fills the last byte of the terminal's buffer.
  constexpr int kTerminalBytes = 4096;
  int waiting = 0;
  is_first_line_cut_ = ioctl(STDIN_FILENO, FIONREAD, &waiting) == 0 && waiting >= kTerminalBytes;
}

LineReader::~LineReader() {
  if (usual_) tcsetattr(STDIN_FILENO, TCSANOW, &*usual_);
}

void LineReader::take_terminal() const {
  termios settings{};
  if (!usual_ || tcgetattr(STDIN_FILENO, &settings) != 0 || (settings.c_lflag & (ICANON | ECHO)) == 0) return;
  settings.c_lflag &= ~(ICANON | ECHO);
  settings.c_cc[VMIN] = 1;
  settings.c_cc[VTIME] = 0;
  tcsetattr(STDIN_FILENO, TCSANOW, &settings);
}

std::optional<char> LineReader::read_byte() const {
  constexpr int kPollMilliseconds = 50;
  for (char byte = 0;;) {
    TidyExit::poll();
    if (pollfd input{STDIN_FILENO, POLLIN, 0}; poll(&input, 1, kPollMilliseconds) <= 0) {
      take_terminal();  // After Ctrl-Z, the shell has put its own settings back.
      continue;
    }
    const ssize_t count = read(STDIN_FILENO, &byte, 1);
    if (count == 1) return byte;
    if (count == 0 || (errno != EINTR && errno != EAGAIN)) return std::nullopt;
  }
}

std::optional<std::string> LineReader::read_line(std::string_view prompt) {
  if (usual_) std::cerr << prompt;
  std::string line;
  std::optional<char> key;
  while ((key = read_byte()) && key != '\n') {
    // A Ctrl-D that was typed before the terminal was taken arrives as a zero.
    if (usual_ && (static_cast<cc_t>(*key) == usual_->c_cc[VEOF] || key == '\0')) {
      if (line.empty()) break;
    } else if (!usual_ || !edit(*key, line)) {
      if (line.size() == kMiB) throw InputError("a message is over the limit of 1 MiB");
      line += *key;
      echo(key == '\t' ? " " : std::string_view(&*key, 1));  // One column, so that it can be erased.
    }
  }
  echo("\n");
  if (is_first_line_cut_) {
    throw InputError(
        "the terminal cut a line of over 4,095 bytes that came before chat had started: wait for the "
        "prompt, or pipe the lines in");
  }
  return key == '\n' || !line.empty() ? std::optional(line) : std::nullopt;
}

bool LineReader::edit(char key, std::string& line) const {
  const auto is = [&](int function) { return static_cast<cc_t>(key) == usual_->c_cc[function]; };
  if (is(VERASE) || key == '\b') {
    erase_character(line);
  } else if (is(VWERASE)) {
    while (line.ends_with(' ')) erase_character(line);
    while (!line.empty() && !line.ends_with(' ')) erase_character(line);
  } else if (is(VKILL)) {
    while (!line.empty()) erase_character(line);
  } else if (key == kEscape) {
    skip_escape_sequence();
  } else {
    return false;
  }
  return true;
}

/// What an arrow key or a function key sends is no part of a message. The Esc key sends nothing further.
void LineReader::skip_escape_sequence() const {
  constexpr int kSequenceMilliseconds = 20;
  if (pollfd input{STDIN_FILENO, POLLIN, 0}; poll(&input, 1, kSequenceMilliseconds) <= 0) return;
  std::optional<char> byte = read_byte();
  if (byte != '[' && byte != 'O') return;
  do byte = read_byte();
  while (byte && *byte >= ' ' && *byte < '@');
}

void LineReader::erase_character(std::string& line) const {
  if (line.empty()) return;
  size_t start = line.size() - 1;
  while (start > 0 && is_continuation(line[start])) --start;
  for (int left = columns_of(std::string_view(line).substr(start)); left > 0; --left) echo("\b \b");
  line.resize(start);
}

/// To the terminal itself, since stdout and stderr may lead elsewhere.
void LineReader::echo(std::string_view text) const {
  if (!usual_ || (usual_->c_lflag & ECHO) == 0) return;
  // A terminal that nobody reads must not hold up the chat.
  if (pollfd output{STDIN_FILENO, POLLOUT, 0}; poll(&output, 1, 0) <= 0) return;
  if (write(STDIN_FILENO, text.data(), text.size()) < 0) std::cerr << text;
}

}  // namespace pintpot::cli
