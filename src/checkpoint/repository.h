#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/gguf/architecture.h"
#include "checkpoint/tensor.h"
#include "os/file.h"
#include "pintpot/progress.h"

namespace pintpot {

/// The files of one model or adapter: a folder, or one commit on the Hub. Names are relative, with `/`.
class Repository {
 public:
  virtual ~Repository() = default;

  /// How messages name one of its files.
  virtual std::string describe(const std::string& name) const = 0;
  /// The files at the top level and in additional_chat_templates/, sorted.
  virtual std::vector<std::string> list() = 0;
  /// The files in `folder`, which may be empty, and in its subfolders, sorted. On this machine, it looks two levels
  /// down, and not into hidden folders.
  virtual std::vector<std::string> list_below(const std::string& /*folder*/) { return {}; }
  virtual bool contains(const std::string& name) = 0;
  virtual uint64_t size(const std::string& name) = 0;
  /// Reads a range without downloading the whole file. The result is shorter than `size` only at the file's end.
  virtual std::string read(const std::string& name, uint64_t offset, uint64_t size) = 0;
  /// What fetch() would still download.
  virtual uint64_t missing_bytes(const std::string& name) = 0;
  /// The file on this machine, downloaded first if need be.
  virtual Path fetch(const std::string& name) = 0;
  /// Throws InputError unless the disk has room to download this much.
  virtual void check_space(uint64_t /*bytes*/) {}

  /// Whether any file has changed since it was read or fetched.
  virtual bool has_changed() const { return false; }

  /// Whether a file is made in memory from the others, as a GGUF file's config.json is.
  virtual bool is_derived(const std::string& /*name*/) const { return false; }
  /// The tensors of a weights file, if the repository has read its header already. Their `file` is 0.
  virtual std::optional<TensorMap> known_tensors(const std::string& /*name*/) { return std::nullopt; }

  /// The most memory that the calls above take, code included. The same on every run, cached or not.
  virtual uint64_t working_bytes() const = 0;
  /// Frees that memory, except retained_bytes(). A later call that needs the network allocates it again.
  virtual void disconnect() = 0;
  /// The part of working_bytes() that is never freed: the data of libraries that cannot be unloaded.
  virtual uint64_t retained_bytes() const { return 0; }

  std::optional<Path> fetch_if_present(const std::string& name) {
    return contains(name) ? std::optional(fetch(name)) : std::nullopt;
  }
};

/// What a MODEL or ADAPTER argument names.
struct Location {
  std::shared_ptr<Repository> repository;
  /// Set when the argument is a weights file; the repository is then its folder.
  std::optional<std::string> weights_file;
  /// With `revision`, this locates the same files again: a path, a Hub id, or the URL of part of a repository.
  std::string name;
  std::optional<std::string> revision;
};

/// Whether `name` is relative and has no empty, `.` or `..` part, so that it cannot lead out of a folder.
bool stays_inside(std::string_view name);

/// `folder/name`, where either may be empty.
std::string joined_path(const std::string& folder, const std::string& name);

/// `name` is a folder, a weights file, a Hub id or a URL on the Hub. After any but a file, `:TAG` chooses one of its
/// GGUF files, which must have one of the `architectures`. The folder of an unfinished run stands for its latest
/// checkpoint. `progress` must outlive the result. Throws InputError.
Location locate(const std::string& name, const std::optional<std::string>& revision,
                const gguf::Architectures& architectures, Progress& progress,
                const std::optional<std::string>& subfolder = std::nullopt);

/// One subfolder of a repository, as a repository of its own.
class Subfolder final : public Repository {
 public:
  /// Whether this object reports the memory of `whole`, or the budget counts that elsewhere.
  enum class Memory { kCountedHere, kCountedElsewhere };

  Subfolder(std::shared_ptr<Repository> whole, std::string folder, Memory memory = Memory::kCountedHere)
      : whole_(std::move(whole)), folder_(std::move(folder)), counts_memory_(memory == Memory::kCountedHere) {}

  std::string describe(const std::string& name) const override { return whole_->describe(in_whole(name)); }
  std::vector<std::string> list() override;
  std::vector<std::string> list_below(const std::string& folder) override;
  bool contains(const std::string& name) override { return whole_->contains(in_whole(name)); }
  uint64_t size(const std::string& name) override { return whole_->size(in_whole(name)); }
  std::string read(const std::string& name, uint64_t offset, uint64_t size) override {
    return whole_->read(in_whole(name), offset, size);
  }
  uint64_t missing_bytes(const std::string& name) override { return whole_->missing_bytes(in_whole(name)); }
  Path fetch(const std::string& name) override { return whole_->fetch(in_whole(name)); }
  void check_space(uint64_t bytes) override { whole_->check_space(bytes); }
  bool has_changed() const override { return whole_->has_changed(); }
  uint64_t working_bytes() const override { return counts_memory_ ? whole_->working_bytes() : 0; }
  uint64_t retained_bytes() const override { return counts_memory_ ? whole_->retained_bytes() : 0; }
  void disconnect() override { whole_->disconnect(); }

 private:
  std::string in_whole(const std::string& name) const { return joined_path(folder_, name); }

  std::shared_ptr<Repository> whole_;
  std::string folder_;
  bool counts_memory_;
};

}  // namespace pintpot
