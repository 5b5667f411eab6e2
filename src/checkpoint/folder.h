#pragma once

#include <map>

#include "checkpoint/repository.h"

namespace pintpot {

/// The one subfolder that Repository::list() covers.
constexpr std::string_view kChatTemplatesFolder = "additional_chat_templates";

/// Whether Repository::list() would show a file of this name.
bool is_listed(std::string_view name);

/// The relative names of all the files in a folder and its subfolders, sorted.
std::vector<std::string> files_under(const Path& folder);

/// A repository in a local folder. Once part of a file has been read, opening a changed version of it throws, since the
/// header would no longer describe it.
class FolderRepository : public Repository {
 public:
  explicit FolderRepository(Path folder) : folder_(std::move(folder)) {}

  std::string describe(const std::string& name) const override;
  std::vector<std::string> list() override;
  std::vector<std::string> list_below(const std::string& folder) override;
  bool contains(const std::string& name) override;
  uint64_t size(const std::string& name) override;
  std::string read(const std::string& name, uint64_t offset, uint64_t size) override;
  uint64_t missing_bytes(const std::string&) override { return 0; }
  Path fetch(const std::string& name) override;
  bool has_changed() const override;
  uint64_t working_bytes() const override { return 0; }
  void disconnect() override {}

 private:
  File open(const std::string& name);

  Path folder_;
  /// Each file's version when it was first opened, and when it was first read.
  std::map<std::string, File::Version> versions_opened_;
  std::map<std::string, File::Version> versions_read_;
};

}  // namespace pintpot
