#include <poll.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <cerrno>
#include <clocale>
#include <cstring>
#include <cwchar>
#include <iostream>

#include "os/signals.h"
#include "pintpot/error.h"

namespace pintpot {
namespace {

class LinuxTerminal final : public RawTerminal {
 public:
  explicit LinuxTerminal(const termios& usual) : usual_(usual) {
    refresh();
    // Only a line that has overflowed fills the last byte of the terminal's buffer.
    constexpr int kTerminalBytes = 4096;
    int waiting = 0;
    had_overflowed_ = ioctl(STDIN_FILENO, FIONREAD, &waiting) == 0 && waiting >= kTerminalBytes;
  }
  ~LinuxTerminal() override { tcsetattr(STDIN_FILENO, TCSANOW, &usual_); }

  void refresh() override {
    termios settings{};
    if (tcgetattr(STDIN_FILENO, &settings) != 0 || (settings.c_lflag & (ICANON | ECHO)) == 0) return;
    settings.c_lflag &= ~(ICANON | ECHO);
    settings.c_cc[VMIN] = 1;
    settings.c_cc[VTIME] = 0;
    tcsetattr(STDIN_FILENO, TCSANOW, &settings);
  }

  bool had_overflowed() const override { return had_overflowed_; }

  Key meaning_of(char key) const override {
    const auto is = [&](int function) { return static_cast<cc_t>(key) == usual_.c_cc[function]; };
    // A Ctrl-D that was typed before editing was turned off arrives as a zero.
    if (is(VEOF) || key == '\0') return Key::kEndOfFile;
    if (is(VERASE) || key == '\b') return Key::kEraseCharacter;
    return is(VWERASE) ? Key::kEraseWord : is(VKILL) ? Key::kEraseLine : Key::kOther;
  }

  void echo(std::string_view text) override {
    // A terminal that nobody reads must not block the program.
    if (pollfd output{STDIN_FILENO, POLLOUT, 0}; (usual_.c_lflag & ECHO) == 0 || poll(&output, 1, 0) <= 0) return;
    if (write(STDIN_FILENO, text.data(), text.size()) < 0) std::cerr << text;
  }

 private:
  const TidyExit tidy_;
  const termios usual_;
  bool had_overflowed_;
};

}  // namespace

std::unique_ptr<RawTerminal> RawTerminal::open() {
  termios settings{};
  return tcgetattr(STDIN_FILENO, &settings) == 0 ? std::make_unique<LinuxTerminal>(settings) : nullptr;
}

bool is_terminal(StandardStream stream) { return isatty(static_cast<int>(stream)) == 1; }

size_t terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

int display_width(std::string_view character) {
  static const locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  const locale_t usual = uselocale(utf8);
  wchar_t code = 0;
  std::mbstate_t state{};
  std::mbrtowc(&code, character.data(), character.size(), &state);
  const int columns = wcwidth(code);
  uselocale(usual);
  return columns < 0 ? 1 : columns;
}

std::optional<size_t> read_stdin(std::span<char> buffer, std::chrono::milliseconds timeout) {
  TidyExit::poll();
  if (pollfd input{STDIN_FILENO, POLLIN, 0}; poll(&input, 1, timeout.count()) <= 0) return std::nullopt;
  if (const ssize_t count = read(STDIN_FILENO, buffer.data(), buffer.size()); count >= 0) return count;
  if (errno == EINTR || errno == EAGAIN) return std::nullopt;
  if (errno == EBADF) return 0;  // nohup replaces a terminal with a file that cannot be read.
  const char* cause = std::strerror(errno);
  throw InputError("cannot read stdin: {}", cause);
}

}  // namespace pintpot
