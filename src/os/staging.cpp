#include "os/staging.h"

#include <algorithm>
#include <cstdio>

#include "pintpot/error.h"

namespace pintpot {
namespace {

namespace fs = std::filesystem;

constexpr const char* kStagingLock = "lock";

/// Merges one folder into another, and replaces nothing.
void move_entries(const Path& from, const Path& to, const std::string& last) {
  FileList names = names_in(from);
  std::ranges::stable_partition(names, [&](const std::string& name) { return name != last; });
  for (const std::string& name : names) {
    if (!is_taken(to / name)) {
      fs::rename(from / name, to / name);
    } else if (is_real_folder(from / name) && is_real_folder(to / name)) {
      move_entries(from / name, to / name, last);
    }
  }
}

}  // namespace

Staging::Staging(Path folder, Path destination)
    : folder_(std::move(folder)), destination_(std::move(destination)), lock_(folder_ / kStagingLock) {
  if (is_taken(folder_) && !is_staging(folder_)) {
    throw InputError("{} is not pintpot's, but the job needs that name: move it, or choose another place",
                     folder_.string());
  }
  std::error_code error;
  fs::create_directory(folder_, error);
  if (error) throw InputError("cannot write in {}: {}", folder_.parent_path().string(), error.message());
  bool is_ours = true;
  try {
    is_ours = lock_.try_lock();
    if (!is_ours) throw InputError("another job is writing {}", destination_.string());
    recover();
    clear();
    fs::create_directory(staged());
    has_attributes_ = folder_.parent_path() != destination_ && copy_folder_attributes(destination_, staged());
  } catch (...) {
    if (is_ours) remove();
    throw;
  }
}

Staging::~Staging() { remove(); }

bool Staging::is_staging(const Path& folder) {
  std::error_code absent;
  return is_real_folder(folder) && (fs::is_empty(folder, absent) || fs::file_size(folder / kStagingLock, absent) == 0);
}

bool Staging::replace_folder() const {
  if (!is_taken(destination_)) {
    fs::rename(staged(), destination_);
    return true;
  }
  if (!has_attributes_) return false;
  if (exchange_paths(staged(), destination_)) return true;
  // Network file systems cannot exchange, and overlayfs cannot move a folder of a lower layer at all.
  if (std::rename(destination_.c_str(), set_aside().c_str()) != 0) return false;
  fs::rename(staged(), destination_);
  return true;
}

void Staging::replace_files(const FileList& old_files, const std::string& keystone) const {
  FileList leaving = old_files;
  std::ranges::stable_partition(leaving, [&](const std::string& name) { return name == keystone; });
  // The old files of a private folder stay private.
  if (fs::create_directory(displaced())) copy_folder_attributes(destination_, displaced());
  for (const std::string& name : leaving) {
    if (keystone.empty() && is_taken(staged() / name)) {
      fs::rename(staged() / name, destination_ / name);
    } else {
      fs::create_directories((displaced() / name).parent_path());
      fs::rename(destination_ / name, displaced() / name);
    }
  }
  remove_emptied_folders(destination_, leaving);
  FileList fresh = names_in(staged());
  std::erase_if(fresh, [&](const std::string& name) { return is_taken(destination_ / name); });
  fs::rename(staged(), arriving());
  try {
    recover(keystone);
  } catch (const fs::filesystem_error&) {
    if (!leaving.empty()) throw;
    // With no old files at stake, the destination can be left as it was.
    fs::remove_all(arriving());
    for (const std::string& name : fresh) fs::remove_all(destination_ / name);
    throw;
  }
}

void Staging::recover(const std::string& keystone) const {
  if (is_taken(set_aside()) && !is_taken(destination_)) fs::rename(set_aside(), destination_);
  if (!is_taken(destination_)) {
    fs::remove_all(arriving());
  } else if (is_taken(arriving())) {
    move_entries(arriving(), destination_, keystone);
    fs::remove_all(displaced());
    fs::remove_all(arriving());
  } else {
    move_entries(displaced(), destination_, keystone);
  }
}

void Staging::clear() const {
  for (const Path& leftover : {staged(), set_aside(), displaced()}) fs::remove_all(leftover);
}

void Staging::remove() const noexcept {
  try {
    recover();
    clear();
    fs::remove(folder_ / kStagingLock);
    fs::remove(folder_);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the only copy of the old files may be in it.
  }
}

}  // namespace pintpot
