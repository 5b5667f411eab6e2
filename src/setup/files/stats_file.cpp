#include "setup/files/stats_file.h"

#include <cerrno>
#include <cstring>
#include <fstream>

#include "pintpot/error.h"

namespace pintpot {

namespace fs = std::filesystem;

StatsFile::StatsFile(Path path, const JobFiles& files) : path_(std::move(path)) {
  naming("--stats", [&] {
    is_stream() ? files.check_output_file(path_) : files.check_side_output(path_);
    check_contents();
    const Path place = is_taken(path_) ? path_ : resolved_path(path_).parent_path();
    if (!is_taken(place) && files.makes_folder(place)) return;
    // The `.` fails where a file stands in place of the folder.
    if (const std::error_code error = write_error(is_taken(path_) ? place : place / ".")) {
      throw InputError("cannot write {}: {}", path_.string(), error.message());
    }
  });
}

bool StatsFile::is_stream() const {
  std::error_code absent;
  return fs::is_character_file(path_, absent) || fs::is_fifo(path_, absent) ||
         fs::equivalent(path_, standard_stream_path(StandardStream::kOutput), absent) ||
         fs::equivalent(path_, standard_stream_path(StandardStream::kError), absent);
}

void StatsFile::check_contents() const {
  std::error_code error;
  if (!path_.has_filename() || fs::is_directory(path_, error)) throw InputError("{} names a folder", path_.string());
  if (!is_taken(path_) || is_stream()) return;
  // file_size() returns the largest number for anything but a regular file.
  if (fs::file_size(path_, error) <= 64 * kKiB) {
    const std::string text = read_file(path_);
    const bool is_one_line = text.find('\n') + 1 == text.size() || text.find('\n') == std::string::npos;
    if (text.empty() || (is_one_line && text.find("\"peak_memory_bytes\"") != std::string::npos)) return;
  }
  throw InputError("{} holds something other than a job's statistics: choose another file", path_.string());
}

void StatsFile::write(std::string_view json) const {
  naming("--stats", [&] { check_contents(); });
  if (std::ofstream(path_, is_stream() ? std::ios::app : std::ios::trunc) << json << std::flush) return;
  const char* cause = std::strerror(errno);
  throw Error("--stats: cannot write {}: {}", path_.string(), cause);
}

}  // namespace pintpot
