#pragma once

#include "checkpoint/repository.h"

namespace pintpot {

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
