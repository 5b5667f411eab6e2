#include "os/mpi/neighbours.h"

#include <sys/stat.h>
#include <unistd.h>

#include <format>
#include <fstream>

namespace pintpot {
namespace {

std::string line_starting(const char* path, std::string_view start) {
  std::ifstream file(path);
  std::string line;
  while (std::getline(file, line) && !line.starts_with(start)) line.clear();
  return line;
}

}  // namespace

std::string machine_identity() { return line_starting("/proc/sys/kernel/random/boot_id", ""); }

std::string allowed_cores() { return line_starting("/proc/self/status", "Cpus_allowed:"); }

FileAddress::FileAddress(const File& file) : process(getpid()), descriptor(file.descriptor()) {
  struct stat status{};
  fstat(file.descriptor(), &status);
  device = status.st_dev;
  inode = status.st_ino;
}

std::optional<File> FileAddress::open() const {
  const std::string path = std::format("/proc/{}/fd/{}", process, descriptor);
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || status.st_dev != device || status.st_ino != inode) return std::nullopt;
  return File::open(path, File::Caching::kUncached);
}

}  // namespace pintpot
