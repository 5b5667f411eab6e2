#pragma once

#include <chrono>
#include <memory>
#include <sstream>
#include <string>

#include "pintpot/progress.h"

namespace indicators {
class ProgressBar;
}

namespace pintpot::cli {

/// Prints results on stdout, and a progress bar and notes on stderr. The bar is erased whenever anything else is
/// written.
class Console final : public Progress {
 public:
  Console();
  ~Console() override;

  void advance(std::string_view task, uint64_t done, uint64_t total, Unit unit) override;
  void note(const Message& message) override;
  /// Shows a count in the bar's place, for a task whose total is not known.
  void count(std::string_view task, uint64_t done);

  /// Writes to stdout and flushes. Throws Error if that fails.
  void print(std::string_view text);
  /// Prints whole lines, and then redraws the bar at once.
  void print_above_bar(std::string_view lines);
  /// Writes a line on stderr, unless quiet.
  void tell(std::string_view line);
  void clear_bar();

  bool quiet = false;
  /// Shows nothing at all, because another rank prints for the job.
  bool is_mute = false;
  /// Shown after the bar's count.
  std::string status;

 private:
  bool shows_progress() const;
  void draw(std::string_view task, std::string_view figures);

  std::ostringstream bar_text_;
  std::unique_ptr<indicators::ProgressBar> bar_;
  std::string task_;
  std::chrono::steady_clock::time_point next_draw_;
  bool is_drawn_ = false;
  /// The terminal's last line holds text that a bar would overwrite.
  bool is_mid_line_ = false;
};

}  // namespace pintpot::cli
