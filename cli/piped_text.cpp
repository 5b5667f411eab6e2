#include "piped_text.h"

#include <poll.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "console.h"
#include "pintpot/error.h"
#include "util/size.h"
#include "util/stopwatch.h"

namespace pintpot::cli {

std::string read_piped_text(Progress& progress, bool may_stay_silent) {
  constexpr double kSilentSeconds = 1;
  constexpr double kLongestSilence = 3;
  constexpr int kPollMilliseconds = 100;
  if (is_terminal(STDIN_FILENO)) return {};
  const Stopwatch stopwatch;
  std::string text;
  std::array<char, 4096> piece{};
  for (bool has_told = false;;) {
    const bool may_give_up = may_stay_silent && text.empty();
    if (!has_told && !may_give_up && stopwatch.seconds() > kSilentSeconds) {
      progress.note("waiting for the end of stdin, whose text joins the prompt; --no-stdin turns that off");
      has_told = true;
    }
    if (pollfd input{STDIN_FILENO, POLLIN, 0}; poll(&input, 1, kPollMilliseconds) <= 0) {
      if (!may_give_up || stopwatch.seconds() < kLongestSilence) continue;
      progress.note(std::format(
          "no text came on stdin in {} seconds, so none joins the prompt; --no-stdin saves the wait", kLongestSilence));
      break;
    }
    const ssize_t count = read(STDIN_FILENO, piece.data(), piece.size());
    // nohup replaces a terminal with a file that cannot be read.
    if (count == 0 || (count < 0 && errno == EBADF)) break;
    if (count < 0 && (errno == EINTR || errno == EAGAIN)) continue;
    if (count < 0) {
      const char* cause = std::strerror(errno);
      throw InputError("cannot read stdin: {}. --no-stdin leaves it alone", cause);
    }
    if (text.size() + count > kMiB) {
      throw InputError(
          "the text on stdin is over the limit of 1 MiB: give it as a row with --input, or add --no-stdin");
    }
    text.append(piece.data(), count);
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return text;
}

}  // namespace pintpot::cli
