#include "os/environment.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "pintpot/error.h"

namespace pintpot {

std::optional<std::string> environment_variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value && *value) return value;
  }
  return std::nullopt;
}

Path home_folder() {
  if (const auto home = environment_variable({"HOME"})) return *home;
  if (const passwd* user = getpwuid(getuid())) return user->pw_dir;
  throw InputError("this user has no home folder: set HOME");
}

std::string expand_home(const std::string& path) {
  if (!path.starts_with('~')) return path;
  const size_t end = std::min(path.find('/'), path.size());
  if (end == 1) return home_folder().string() + path.substr(end);
  const passwd* user = getpwnam(path.substr(1, end - 1).c_str());
  return user == nullptr ? path : user->pw_dir + path.substr(end);
}

Path program_path() {
  std::error_code absent;
  return std::filesystem::read_symlink("/proc/self/exe", absent);
}

std::tm local_time() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  localtime_r(&now, &parts);
  return parts;
}

}  // namespace pintpot
