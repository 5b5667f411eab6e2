#include "checkpoint/repository.h"

#include <ranges>

namespace pintpot {

bool stays_inside(std::string_view name) {
  for (const auto range : std::views::split(name, '/')) {
    const std::string_view part(range.begin(), range.end());
    if (part.empty() || part == "." || part == "..") return false;
  }
  return !name.empty() && name.find('\0') == std::string_view::npos;
}

std::string joined_path(const std::string& folder, const std::string& name) {
  return folder.empty() || name.empty() ? folder + name : folder + '/' + name;
}

}  // namespace pintpot
