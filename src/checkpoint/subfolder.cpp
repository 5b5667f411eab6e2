#include "checkpoint/subfolder.h"

#include "checkpoint/folder.h"

namespace pintpot {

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
