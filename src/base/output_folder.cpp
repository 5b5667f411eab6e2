#include "base/output_folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>

#include "base/disk_space.h"
#include "pintpot/error.h"

namespace pintpot {
namespace {

namespace fs = std::filesystem;

Path resolved(const Path& path) {
  std::error_code error;
  const Path whole = fs::weakly_canonical(fs::absolute(path, error), error);
  if (error || path.empty()) throw InputError("cannot use the path '{}': {}", path.string(), error.message());
  return whole.has_filename() ? whole : whole.parent_path();
}

bool holds(const Path& folder, const Path& path) { return std::ranges::mismatch(folder, path).in1 == folder.end(); }

bool is_mount_point(const Path& folder) {
  struct stat own{}, parent{};
  return stat(folder.c_str(), &own) == 0 && stat(folder.parent_path().c_str(), &parent) == 0 &&
         own.st_dev != parent.st_dev;
}

void sync_path(const Path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  // Some file systems cannot sync a folder.
  const bool synced = descriptor >= 0 && (fsync(descriptor) == 0 || errno == EINVAL);
  const char* cause = std::strerror(errno);
  if (descriptor >= 0) close(descriptor);
  if (!synced) throw Error("cannot write {}: {}", path.string(), cause);
}

}  // namespace

OutputFolder::OutputFolder(const Path& target, bool overwrite, std::span<const Path> inputs)
    : target_(resolved(target)),
      overwrite_(overwrite),
      work_(target_.parent_path() / std::format(".{}.partial", target_.filename().string())) {
  for (const Path& input : inputs) {
    if (!holds(target_, resolved(input))) continue;
    throw InputError("the output folder {} is or holds the input {}: choose another", target.string(), input.string());
  }
  if (holds(target_, resolved(".")) || is_mount_point(target_)) {
    throw InputError("{} cannot be replaced, being a mount point or holding the working folder: name a folder in it",
                     target_.string());
  }
  check_target();
}

OutputFolder::~OutputFolder() {
  if (!lock_) return;
  std::error_code ignored;
  // The old folder's only copy must not go with the rest.
  if (fs::exists(target_, ignored) || !fs::exists(set_aside(), ignored)) fs::remove_all(work_, ignored);
}

void OutputFolder::check_target() const {
  if (!fs::exists(target_)) return;
  if (!fs::is_directory(target_)) throw InputError("the output {} is a file, not a folder", target_.string());
  if (!overwrite_ && !fs::is_empty(target_)) {
    throw InputError("{} is not empty: choose another folder, or replace it with --overwrite", target_.string());
  }
}

void OutputFolder::restore_old() const {
  if (fs::exists(set_aside()) && !fs::exists(target_)) fs::rename(set_aside(), target_);
}

void OutputFolder::begin(uint64_t bytes) {
  std::error_code error;
  fs::create_directories(work_, error);
  if (error) throw InputError("cannot write in {}: {}", target_.parent_path().string(), error.message());
  FileLock lock(work_ / "lock");
  if (!lock.try_lock()) throw InputError("another job is writing {}", target_.string());
  lock_ = std::move(lock);

  restore_old();
  check_target();
  fs::remove_all(staged());
  fs::remove_all(set_aside());
  require_disk_space(target_.parent_path(), bytes, "the output", "choose another folder");
  fs::create_directory(staged());
}

Path OutputFolder::path_for(const std::string& name) const {
  Path path = staged() / name;
  fs::create_directories(path.parent_path());
  return path;
}

void OutputFolder::write(const std::string& name, std::string_view text) const {
  File::create(path_for(name)).write(0, std::as_bytes(std::span(text)));
}

void OutputFolder::copy(const std::string& name, const Path& source) const {
  const Path path = path_for(name);
  fs::copy_file(source, path);
  fs::permissions(path, fs::perms::owner_write, fs::perm_options::add);
}

void OutputFolder::commit() {
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(staged())) sync_path(entry.path());
  sync_path(staged());
  if (!overwrite_ || !fs::exists(target_)) {
    fs::rename(staged(), target_);
  } else if (renameat2(AT_FDCWD, staged().c_str(), AT_FDCWD, target_.c_str(), RENAME_EXCHANGE) != 0) {
    // Network file systems cannot exchange. After a kill between these two steps, begin() puts the old folder back.
    fs::rename(target_, set_aside());
    fs::rename(staged(), target_);
  }
  sync_path(target_.parent_path());
}

}  // namespace pintpot
