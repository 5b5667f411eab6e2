#pragma once

#include <functional>
#include <span>

#include "pintpot/row.h"

// Model's train, generate, score and score_against run over all ranks when mpirun or srun has started the process,
// unless `num_processes` is 1. Every rank must then make the same calls in the same order. All get the same results, an
// error on one is thrown on all, and rank 0 writes the files. Only a program can start ranks, not a library.
namespace pintpot {

/// How many copies of itself a program must start for these options: 0 if it runs alone or is a rank already. Throws
/// InputError.
size_t processes_to_start(const ResourceOptions& resources);

/// Runs this program, with its arguments, as `count` ranks, passes on requests to stop, and returns the first rank's
/// exit status. Throws Error if there is none because a rank was killed.
int run_as_ranks(size_t count);

/// Construct one at the start of main(). It has no effect unless run_as_ranks() started the program.
class StartedRank {
 public:
  explicit StartedRank(std::span<char*> arguments);

  /// As the user gave them, without the program's name.
  std::span<char*> arguments() const { return arguments_; }
  /// Reports `status` to the process that called run_as_ranks(), and returns it.
  int ending_with(int status) const;

 private:
  std::span<char*> arguments_;
  int status_pipe_ = -1;
};

/// Whether mpirun or srun started this process, even as its only rank.
bool was_launched();

/// Runs `body` with this process's rank. If it throws on any rank, it throws on all, so a failure to open a file or a
/// model leaves no other rank waiting.
void on_every_rank(const ResourceOptions& resources, const std::function<void(size_t rank)>& body);

/// Runs `produce` on the first rank only, and returns its text on every rank.
std::string from_first_rank(const ResourceOptions& resources, const std::function<std::string()>& produce);

/// open_rows() for use inside on_every_rank(). Only rank 0 reads stdin or a pipe, and it broadcasts the rows.
std::unique_ptr<RowSource> open_rows_on_every_rank(const std::string& name, const RowFormat& format,
                                                   const ResourceOptions& resources, Progress* progress = nullptr);

}  // namespace pintpot
