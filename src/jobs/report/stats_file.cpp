#include <cerrno>
#include <cstring>
#include <fstream>

#include "pintpot/report.h"
#include "setup/files/job_files.h"

namespace pintpot {
namespace {

namespace fs = std::filesystem;

/// A device, a pipe, or the file that stdout or stderr leads to. It is appended to, never emptied.
bool is_stream(const Path& path) {
  std::error_code absent;
  return fs::is_character_file(path, absent) || fs::is_fifo(path, absent) ||
         fs::equivalent(path, standard_stream_path(StandardStream::kOutput), absent) ||
         fs::equivalent(path, standard_stream_path(StandardStream::kError), absent);
}

void check_contents(const Path& path) {
  std::error_code error;
  if (!path.has_filename() || fs::is_directory(path, error)) throw InputError("{} names a folder", path.string());
  if (!is_taken(path) || is_stream(path)) return;
  // For anything but a regular file, file_size() returns the largest number.
  if (fs::file_size(path, error) <= 64 * kKiB) {
    const std::string text = read_file(path);
    const bool is_one_line = text.find('\n') + 1 == text.size() || text.find('\n') == std::string::npos;
    if (text.empty() || (is_one_line && text.find("\"peak_memory_bytes\"") != std::string::npos)) return;
  }
  throw InputError("{} holds something other than a job's statistics: choose another file", path.string());
}

void check_writable(const Path& path, const JobFiles& files) {
  is_stream(path) ? files.check_output_file(path) : files.check_side_output(path);
  check_contents(path);
  const Path place = is_taken(path) ? path : resolved_path(path).parent_path();
  if (!is_taken(place) && files.makes_folder(place)) return;
  // The `.` fails where a file stands in place of the folder.
  if (const std::error_code error = write_error(is_taken(path) ? place : place / ".")) {
    throw InputError({.path = path}, "cannot write {}: {}", path.string(), error.message());
  }
}

}  // namespace

JobSummary run_with_stats(Job& job, const std::string& path, std::span<const AnyOption* const> options) {
  JobFiles files;
  files.add_options(options);
  naming("--stats", [&] { check_writable(path, files); });
  JobSummary summary = job.run();
  naming("--stats", [&] { check_contents(path); });
  if (std::ofstream(path, is_stream(path) ? std::ios::app : std::ios::trunc) << summary_as_json(summary) << std::flush)
    return summary;
  const char* cause = std::strerror(errno);
  throw Error({.path = path}, "--stats: cannot write {}: {}", path, cause);
}

}  // namespace pintpot
