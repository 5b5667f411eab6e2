#pragma once

#include <map>
#include <string>

#include "checkpoint/repository.h"

namespace pintpot {

/// A member's data offset, guessed without reading its local header.
struct ZipGuess {
  uint64_t header_offset;
  uint64_t data_offset;
};

/// The members of a zip or ZIP64 file that are stored without compression. Everything throws InputError.
class ZipArchive {
 public:
  struct Member {
    uint64_t header_offset;
    uint64_t bytes;
    bool is_stored;
    /// Where the next member, or the directory, starts.
    uint64_t end;
  };
  using Members = std::map<std::string, Member, std::less<>>;

  ZipArchive(Repository& repository, std::string name);

  const Members& members() const { return members_; }
  /// Where a member's bytes start.
  uint64_t locate(const Members::value_type& entry) const;
  std::string read(const Members::value_type& member, uint64_t limit) const;
  uint64_t memory_bytes() const { return memory_bytes_; }

 private:
  void read_directory();

  Repository& repository_;
  std::string name_;
  Members members_;
  uint64_t memory_bytes_ = 0;
};

/// Where the bytes start after the local header at `header_offset`. Its length is not in the directory.
uint64_t zip_data_offset(Repository& repository, const std::string& name, uint64_t header_offset);

}  // namespace pintpot
