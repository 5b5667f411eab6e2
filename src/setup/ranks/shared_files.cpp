#include "setup/ranks/shared_files.h"

#include "os/mpi/neighbours.h"

namespace pintpot {

std::vector<File> make_files_once(Ranks& ranks, FunctionRef<std::vector<File>()> make) {
  const size_t maker = ranks.neighbours().front();
  std::vector<File> files = ranks.rank() == maker ? make() : std::vector<File>();
  const auto addresses = ranks.gather(std::vector<FileAddress>(files.begin(), files.end()))[maker];
  while (files.size() < addresses.size()) {
    if (std::optional<File> file = addresses[files.size()].open()) {
      files.push_back(std::move(*file));
    } else {
      files = make();
    }
  }
  // The maker may be done with its files at once, if it has no rows.
  ranks.barrier();
  return files;
}

}  // namespace pintpot
