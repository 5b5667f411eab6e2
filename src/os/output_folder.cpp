#include "os/output_folder.h"

#include <algorithm>
#include <array>
#include <utility>

#include "os/paths.h"
#include "os/staging.h"
#include "pintpot/error.h"

namespace pintpot {
namespace {

namespace fs = std::filesystem;

/// Each holds a descriptor, of which a process often has 1,024.
constexpr size_t kMostNamelessFiles = 256;

/// The hidden folder, where it cannot lie beside the destination.
constexpr const char* kInnerStaging = ".pintpot.partial";

void require_writable(const Path& folder) {
  if (const std::error_code error = write_error(folder / ".")) {
    throw InputError("cannot write in {}: {}", folder.string(), error.message());
  }
}

/// Empty subfolders do not count: --scratch may have just made one.
bool holds_anything(const Path& folder) {
  return std::ranges::any_of(names_in(folder), [&](const std::string& name) {
    return name != kInnerStaging && (!is_real_folder(folder / name) || holds_anything(folder / name));
  });
}

bool is_listed_in(const FileList& files, const std::string& name) { return std::ranges::count(files, name) > 0; }

}  // namespace

OutputFolder::OutputFolder(OutputRules rules)
    : rules_(std::move(rules)),
      folder_(resolved_path(rules_.is_folder ? rules_.path : fs::absolute(rules_.path).parent_path())),
      target_(rules_.is_folder ? folder_ : folder_ / rules_.path.filename()) {
  // The leftovers of a killed job cannot be checked until begin() has recovered them.
  if (!is_taken(staging_folder())) check_destination();
}

OutputFolder::~OutputFolder() = default;

FileList OutputFolder::old_files() const {
  FileList own = rules_.overwrite ? rules_.own_files(folder_) : FileList();
  std::erase_if(own, [&](const std::string& name) { return !is_listed_in(own_at_start_, name); });
  return own;
}

void OutputFolder::check_destination() const {
  if (!is_taken(folder_)) return;
  if (!fs::is_directory(folder_)) throw InputError("the output {} is a file, not a folder", folder_.string());
  require_writable(folder_);
  const FileList own = rules_.own_files(folder_);
  check_names_in("", own);
  check_removable(own);
  if (rules_.overwrite) return;
  if (!rules_.is_folder && !own.empty()) {
    throw InputError("{} is there already: choose another name, or replace it with --overwrite",
                     (folder_ / own.front()).string());
  }
  if (rules_.is_folder && holds_anything(folder_)) {
    throw InputError("{} is not empty: choose another folder, or add --overwrite, which {}", folder_.string(),
                     own.empty() ? "writes beside what is there and leaves that alone"
                                 : "replaces the model or training run in it and leaves other files alone");
  }
}

void OutputFolder::check_names_in(const std::string& subfolder, const FileList& own) const {
  for (const std::string& entry : names_in(folder_ / subfolder)) {
    const std::string name = subfolder + entry;
    if (is_listed_in(own, name)) continue;
    if (rules_.writes(name + '/') && is_real_folder(folder_ / name)) {
      check_names_in(name + '/', own);
    } else if (rules_.writes(name) || rules_.writes(name + '/')) {
      throw InputError(
          "{} is no part of an earlier output, but has a name that this one may need: choose another place",
          (folder_ / name).string());
    }
  }
}

void OutputFolder::check_removable(const FileList& own) const {
  const std::vector<Path> mounts = own.empty() ? std::vector<Path>() : mount_points_in(folder_);
  for (const std::string& name : own) {
    const Path path = folder_ / name;
    for (const Path& mount : mounts) {
      if (mount == folder_ || !holds_path(mount, path)) continue;
      throw InputError("{} cannot be replaced, since {} is a mount point", path.string(), mount.string());
    }
    require_writable(path.parent_path());
    if (is_kept_by_sticky_bit(path)) throw InputError("{} cannot be replaced: it is another user's", path.string());
  }
}

Path OutputFolder::staging_folder() const {
  const Path parent = target_.parent_path();
  if (rules_.is_folder && is_real_folder(folder_) && (is_mount_point(folder_) || write_error(parent / "."))) {
    return folder_ / kInnerStaging;
  }
  return parent / std::format(".{}.partial", target_.filename().string());
}

const Staging& OutputFolder::staging() const {
  if (!staging_) staging_ = std::make_unique<Staging>(staging_folder(), folder_);
  return *staging_;
}

Path OutputFolder::nearest_folder() const { return is_real_folder(folder_) ? folder_ : folder_.parent_path(); }

void OutputFolder::begin(uint64_t bytes) {
  const Path parent = target_.parent_path();
  std::error_code error;
  fs::create_directories(parent, error);
  if (error) throw InputError("cannot write in {}: {}", parent.string(), error.message());
  if (!claim_.emplace(target_).try_lock()) throw InputError("another job is writing {}", target_.string());

  has_nameless_files_ = File::nameless(nearest_folder(), target_).has_value();
  // This also clears what an earlier job has left. A name that is too long is refused here rather than at the end.
  if (fs::exists(staging_folder(), error) || error || !has_nameless_files_) staging();
  if (has_nameless_files_) staging_.reset();
  check_destination();
  own_at_start_ = rules_.own_files(folder_);
  require_disk_space(nearest_folder(), bytes, "the output", "choose another folder");
}

File OutputFolder::file(const std::string& name, File::Caching caching) const {
  if (has_nameless_files_ && !staging_ && nameless_.size() < kMostNamelessFiles && !nameless_.contains(name)) {
    if (auto made = File::nameless(nearest_folder(), folder_ / name)) nameless_.emplace(name, *std::move(made));
  }
  const auto found = nameless_.find(name);
  return found == nameless_.end() ? File::create(path_for(name), caching) : found->second.reopen(caching);
}

Path OutputFolder::path_for(const std::string& name) const {
  Path path = staging().staged() / name;
  fs::create_directories(path.parent_path());
  return path;
}

void OutputFolder::write(const std::string& name, std::string_view text) const {
  file(name).write(0, std::as_bytes(std::span(text)));
}

void OutputFolder::copy(const std::string& name, const Path& source) const {
  const File from = File::open(source), to = file(name);
  std::array<std::byte, 32 * kKiB> buffer;
  for (uint64_t done = 0, size = from.size(); done < size; done += buffer.size()) {
    const std::span piece = std::span(buffer).first(std::min<uint64_t>(buffer.size(), size - done));
    from.read(done, piece);
    to.write(done, piece);
  }
}

void OutputFolder::check_still_vacant(const FileList& written, const FileList& old) const {
  for (const std::string& name : written) {
    for (Path part = name; !part.empty(); part = part.parent_path()) {
      const Path path = folder_ / part;
      if (!is_taken(path) || is_listed_in(old, part) || (part != name && is_real_folder(path))) continue;
      const std::string haven =
          make_unique_folder(staging_folder().parent_path() / (target_.filename().string() + "-new-"));
      fs::rename(staging().staged(), haven);
      throw Error("{} appeared while the job ran and is left alone, so the new files are in {}", path.string(), haven);
    }
  }
}

FileList OutputFolder::commit(KeptModes earlier) {
  // Syncing is slow, so do it while the files have no names and a kill leaves nothing behind.
  for (const auto& [_, file] : nameless_) file.sync();
  const Path staged = staging().staged();
  for (const auto& [name, file] : std::exchange(nameless_, {})) file.link(path_for(name));
  const FileList old = old_files();
  earlier.add(folder_, old);
  if (rules_.is_folder && !is_taken(folder_)) earlier.give(staged, folder_);
  FileList written;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(staged)) {
    const Path name = entry.path().lexically_relative(staged);
    earlier.give(entry.path(), folder_ / name);
    sync_path(entry.path());
    if (!entry.is_directory()) written.push_back(name);
  }
  sync_path(staged);

  check_still_vacant(written, old);
  // Replacing the working folder would leave the user's shell in a deleted one.
  std::error_code unknown;
  const bool is_replaceable = rules_.is_folder && !holds_path(folder_, fs::current_path(unknown)) &&
                              (!is_taken(folder_) || holds_only(folder_, old));
  if (is_replaceable && staging().replace_folder()) {
    sync_path(folder_.parent_path());
  } else {
    staging().replace_files(old, rules_.keystone);
    sync_path(folder_);
  }
  if (has_nameless_files_) staging_.reset();
  return written;
}

}  // namespace pintpot
