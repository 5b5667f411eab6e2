#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "os/file.h"

namespace pintpot {

/// Relative paths, with `/`.
using FileList = std::vector<std::string>;

/// The name under which a standard stream can be opened as a file.
const char* standard_stream_path(StandardStream stream);

struct GlobRules {
  /// Whether a wildcard matches `/`.
  bool crosses_folders = false;
  /// Whether a wildcard matches the dot that starts a name.
  bool matches_hidden = true;
};
/// Matches a name against a shell pattern.
bool matches_glob(const std::string& pattern, const std::string& name, GlobRules rules = {});

/// Absolute and without links, whether or not it exists yet. Throws InputError if a link in it leads nowhere.
Path resolved_path(const Path& path);

/// Compares resolved paths as text. A folder holds itself.
bool holds_path(const Path& folder, const Path& path);

/// Whether the path exists, even as a dangling link.
bool is_taken(const Path& path);
/// False for a link to a folder.
bool is_real_folder(const Path& path);

/// Why an existing path cannot be written, or no error. End a folder's path with `/.` to check that it can be entered.
std::error_code write_error(const Path& path);
/// Whether a file is another user's, in a folder such as /tmp where only its owner may remove it.
bool is_kept_by_sticky_bit(const Path& path);
/// Throws InputError unless the disk of an existing folder has room for `bytes` more.
void require_disk_space(const Path& folder, uint64_t bytes, std::string_view purpose, const Message& remedy);

/// A folder's direct entries, sorted. Empty if it cannot be listed.
FileList names_in(const Path& folder);
/// Whether `folder` contains nothing but `files`.
bool holds_only(const Path& folder, const FileList& files);
/// Removes the folders between `folder` and each of `files`, as far as they are empty.
void remove_emptied_folders(const Path& folder, const FileList& files);

/// The mount points at or under a resolved path.
std::vector<Path> mount_points_in(const Path& folder);
bool is_mount_point(const Path& folder);

/// Gives a folder the owner, group, mode and extended attributes, ACLs included, of another. False if it may not.
bool copy_folder_attributes(const Path& from, const Path& to);

/// Makes a private folder whose name is `prefix` and a few random letters.
Path make_unique_folder(const Path& prefix);
/// Swaps two names atomically. False if the file system cannot.
bool exchange_paths(const Path& a, const Path& b);
/// Returns once a file's contents, or a folder's entries, are on the disk.
void sync_path(const Path& path);

}  // namespace pintpot
