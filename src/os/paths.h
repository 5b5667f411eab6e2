#pragma once

#include <string>
#include <vector>

#include "os/file.h"

namespace pintpot {

/// Relative paths, with `/`.
using FileList = std::vector<std::string>;

/// Absolute and without links, whether or not it exists yet. Throws InputError if a link in it leads nowhere.
Path resolved_path(const Path& path);

/// Compares resolved paths as text. A folder holds itself.
bool holds_path(const Path& folder, const Path& path);

/// Whether anything has this name, be it a link that leads nowhere.
bool is_taken(const Path& path);
/// False for a link to a folder.
bool is_real_folder(const Path& path);

/// What lies directly in a folder, sorted. Nothing if it cannot be listed.
FileList names_in(const Path& folder);
/// Whether `files` are all that lies under `folder`.
bool holds_only(const Path& folder, const FileList& files);
/// Removes the folders between `folder` and each of `files`, as far as they are empty.
void remove_emptied_folders(const Path& folder, const FileList& files);

/// The places at or under a resolved path where something is mounted.
std::vector<Path> mount_points_in(const Path& folder);

/// Gives a folder the owner, group, mode and extended attributes, ACLs included, of another. False if it may not.
bool copy_folder_attributes(const Path& from, const Path& to);

}  // namespace pintpot
