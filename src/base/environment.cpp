#include "base/environment.h"

#include <pwd.h>
#include <unistd.h>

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

}  // namespace pintpot
