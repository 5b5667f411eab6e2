#include "console.h"

#include <cstdio>
#include <cstring>
#include <indicators/progress_bar.hpp>
#include <iostream>

#include "pintpot/strings.h"
#include "pintpot/system.h"

namespace pintpot::cli {
namespace {

constexpr std::chrono::milliseconds kDrawInterval(200);

std::string format_amount(uint64_t amount, Progress::Unit unit) {
  return unit == Progress::Unit::kBytes ? format_size(amount) : std::to_string(amount);
}

}  // namespace

Console::Console() = default;
Console::~Console() { clear_bar(); }

void Console::advance(std::string_view task, uint64_t done, uint64_t total, Unit unit) {
  if (!shows_progress()) return;
  if (done >= total) {
    clear_bar();
    task_.clear();
    return;
  }
  if (task != task_) {
    namespace option = indicators::option;
    task_ = task;
    bar_ = std::make_unique<indicators::ProgressBar>(option::PrefixText{" "}, option::BarWidth{10},
                                                     option::ShowElapsedTime{true}, option::ShowRemainingTime{true},
                                                     option::MaxProgress{total}, option::Stream{bar_text_});
  } else if (std::chrono::steady_clock::now() < next_draw_) {
    return;
  }
  bar_->set_option(indicators::option::PostfixText{
      std::format("{}/{} {}", format_amount(done, unit), format_amount(total, unit), status)});
  bar_text_.str("");
  bar_->set_progress(done);
  // The library pads its line to the width of stdout, between carriage returns.
  std::string figures = bar_text_.str().substr(1);
  figures.erase(figures.find_last_not_of(" \r") + 1);
  draw(task, figures);
}

void Console::count(std::string_view task, uint64_t done) {
  if (shows_progress() && std::chrono::steady_clock::now() >= next_draw_) draw(task, std::format(" {}", done));
}

bool Console::shows_progress() const {
  static const bool has_terminal = is_terminal(StandardStream::kError);
  return has_terminal && !quiet && !is_mute;
}

/// A line that wrapped could not be drawn over, so it is cut to fit, starting with the task's name.
void Console::draw(std::string_view task, std::string_view figures) {
  constexpr size_t kShortestTask = 12;
  if (is_mid_line_) return;
  const size_t room = terminal_columns() - 1;
  const size_t task_room = std::max(kShortestTask, room - std::min(room, figures.size()));
  std::cerr << std::format("\r{:.{}}\x1b[K", std::format("{:.{}}{}", excerpt(task), task_room, figures), room);
  next_draw_ = std::chrono::steady_clock::now() + kDrawInterval;
  is_drawn_ = true;
}

void Console::print_above_bar(std::string_view lines) {
  print(lines);
  if (!is_drawn_) next_draw_ = {};
}

void Console::clear_bar() {
  // This also erases the terminal's echo of Ctrl-C.
  if (std::exchange(is_drawn_, false) || (stop_was_signalled() && shows_progress())) std::cerr << "\r\x1b[K";
}

void Console::note(const Message& message) {
  clear_bar();
  if (!is_mute) std::cerr << "pintpot: " << message.text() << '\n';
}

void Console::tell(std::string_view line) {
  clear_bar();
  if (!quiet && !is_mute) std::cerr << line << '\n';
}

void Console::print(std::string_view text) {
  static const bool has_terminal = is_terminal(StandardStream::kOutput);
  if (is_mute) return;
  if (has_terminal && !text.empty()) {
    clear_bar();
    is_mid_line_ = text.back() != '\n';
    next_draw_ = std::chrono::steady_clock::now() + 5 * kDrawInterval;  // Streaming text already shows progress.
  }
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    const char* cause = std::strerror(errno);
    throw Error("cannot write the results: {}", cause);
  }
}

}  // namespace pintpot::cli
