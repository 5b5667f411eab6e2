#include "checkpoint/repository.h"

#include <ranges>

#include "checkpoint/folder.h"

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

std::vector<std::string> Subfolder::list() {
  std::vector<std::string> names = list_below("");
  std::erase_if(names, [](const std::string& name) { return !is_listed(name); });
  return names;
}

std::vector<std::string> Subfolder::list_below(const std::string& folder) {
  std::vector<std::string> names = whole_->list_below(in_whole(folder));
  for (std::string& name : names) name.erase(0, folder_.size() + 1);
  return names;
}

}  // namespace pintpot
