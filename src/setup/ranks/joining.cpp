#include "setup/ranks/joining.h"

#include "os/machine.h"
#include "os/mpi/mpi_links.h"
#include "pintpot/processes.h"
#include "setup/resources.h"

namespace pintpot {
namespace {

void require_launched_count(const ResourceOptions& resources, size_t launched) {
  if (!resources.num_processes || std::cmp_equal(*resources.num_processes, launched)) return;
  throw InputError("--num-processes is {}, but the launcher started {} ranks: leave the option out",
                   *resources.num_processes, launched);
}

/// A machine's ranks take its GPUs in turn, unless one is named. Those on the same GPU share what is free of it.
void take_a_gpu(Ranks& ranks, std::optional<int> named, ResourceOptions& resources) {
  const std::vector<size_t>& neighbours = ranks.neighbours();
  const size_t gpus = named ? 1 : naming("--device cuda", count_gpus);
  const size_t place = std::ranges::find(neighbours, ranks.rank()) - neighbours.begin();
  resources.device = std::format("cuda:{}", named.value_or(place % gpus));
  const Resources whole(resources, Resources::Work::kOnDevice);
  const size_t sharers = ceil_div(neighbours.size() - place % gpus, gpus);
  if (!resources.gpu_memory) resources.gpu_memory = round_down(whole.gpu->bytes / sharers, kMiB);
}

}  // namespace

size_t processes_to_start(const ResourceOptions& resources) {
  // A typo must not fill the machine with processes. A launcher may start any number.
  constexpr int64_t kMostStarted = 256;
  if (resources.num_processes.value_or(1) == 1) return 0;
  if (const std::optional<Launcher> launcher = find_launcher()) {
    if (launcher->ranks) require_launched_count(resources, *launcher->ranks);
    return 0;
  }
  check_range("--num-processes", resources.num_processes, 1, kMostStarted);
  return *resources.num_processes;
}

Ranks& ranks_for(const ResourceOptions& resources) {
  if (const size_t count = processes_to_start(resources)) {
    throw InputError(
        "a library cannot start processes: for num_processes={}, start the program with `mpiexec -n {}`, "
        "or use the pintpot command",
        count, count);
  }
  const std::optional<Launcher> launcher = resources.num_processes == 1 ? std::nullopt : find_launcher();
  if (!launcher) return Ranks::alone();
  program_bytes();  // Fixed before MPI is loaded, which the ranks count themselves.
  static Ranks launched(join_mpi(*launcher));
  require_launched_count(resources, launched.size());
  return launched;
}

ResourceOptions own_resources(Ranks& ranks, ResourceOptions resources) {
  resources.num_processes.reset();
  if (ranks.size() == 1) return resources;
  const Resources whole(resources);
  if (!resources.memory) resources.memory = round_down(whole.budget / ranks.neighbours().size(), kMiB);
  if (!resources.threads) resources.threads = std::max<size_t>(whole.threads / ranks.on_same_cores(), 1);
  if (const DeviceOption device(resources); device.is_gpu) take_a_gpu(ranks, device.number, resources);
  // No rank may start to fill its budget before all have seen what is free.
  ranks.barrier();
  return resources;
}

std::string from_first_rank(const ResourceOptions& resources, const std::function<std::string()>& produce) {
  Ranks& ranks = ranks_for(resources);
  return ranks.from_first(ranks.is_first() ? produce() : "");
}

void on_every_rank(const ResourceOptions& resources, const std::function<void(size_t rank)>& body) {
  Ranks& ranks = ranks_for(resources);
  ranks.together([&] { body(ranks.rank()); });
}

}  // namespace pintpot
