#include "checkpoint/folder.h"

#include <algorithm>

#include "pintpot/error.h"

namespace pintpot {

namespace fs = std::filesystem;

bool is_listed(std::string_view name) {
  const size_t slash = name.rfind('/');
  return slash == std::string_view::npos || name.substr(0, slash) == kChatTemplatesFolder;
}

std::vector<std::string> files_under(const Path& folder) {
  std::vector<std::string> names;
  try {
    for (const auto& entry :
         fs::recursive_directory_iterator(folder, fs::directory_options::follow_directory_symlink)) {
      if (!entry.is_directory()) names.push_back(entry.path().lexically_relative(folder));
    }
  } catch (const fs::filesystem_error& error) {
    throw InputError("cannot list {}: {}", folder.string(), error.code().message());
  }
  std::ranges::sort(names);
  return names;
}

std::string FolderRepository::describe(const std::string& name) const {
  return name.empty() ? folder_ : folder_ / name;
}

std::vector<std::string> FolderRepository::list() {
  std::vector<std::string> names;
  for (const Path& subfolder : {Path(), Path(kChatTemplatesFolder)}) {
    std::error_code error;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder_ / subfolder, error)) {
      std::string name = subfolder / entry.path().filename();
      if (contains(name)) names.push_back(std::move(name));
    }
    if (error && subfolder.empty()) throw InputError("cannot list {}: {}", folder_.string(), error.message());
  }
  std::ranges::sort(names);
  return names;
}

std::vector<std::string> FolderRepository::list_below(const std::string& folder) {
  constexpr int kDeepest = 2;
  constexpr auto kOptions =
      fs::directory_options::follow_directory_symlink | fs::directory_options::skip_permission_denied;
  std::vector<std::string> names;
  const Path start = folder_ / folder;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(start, kOptions, error); entry != end(entry); entry.increment(error)) {
    const bool is_hidden = entry->path().filename().string().starts_with('.');
    if (is_hidden || entry.depth() == kDeepest) entry.disable_recursion_pending();
    if (entry->is_regular_file(error)) names.push_back(joined_path(folder, entry->path().lexically_relative(start)));
  }
  std::ranges::sort(names);
  return names;
}

bool FolderRepository::contains(const std::string& name) {
  std::error_code absent;
  return fs::is_regular_file(folder_ / name, absent);
}

File FolderRepository::open(const std::string& name) {
  if (!contains(name)) {
    std::error_code absent;
    const bool dangles = fs::is_symlink(folder_ / name, absent);
    throw InputError("{} is missing{}", describe(name), dangles ? ": it is a link that leads to no file" : "");
  }
  File file = File::open(folder_ / name);
  versions_opened_.emplace(name, file.version());
  if (const auto read = versions_read_.find(name); read != versions_read_.end() && read->second != file.version()) {
    throw InputError("{} was changed after its header was read: start again", describe(name));
  }
  return file;
}

uint64_t FolderRepository::size(const std::string& name) { return open(name).size(); }

std::string FolderRepository::read(const std::string& name, uint64_t offset, uint64_t size) {
  const File file = open(name);
  versions_read_.emplace(name, file.version());
  std::string bytes(std::min(size, file.size() - std::min(offset, file.size())), '\0');
  file.read(offset, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

Path FolderRepository::fetch(const std::string& name) { return open(name).path(); }

bool FolderRepository::has_changed() const {
  try {
    return std::ranges::any_of(versions_opened_, [&](const auto& opened) {
      return File::open(folder_ / opened.first).version() != opened.second;
    });
  } catch (const InputError&) {
    return true;
  }
}

}  // namespace pintpot
