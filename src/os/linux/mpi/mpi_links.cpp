#include "os/mpi/mpi_links.h"

#include <array>
#include <cstdio>
#include <fstream>
#include <latch>
#include <mutex>
#include <optional>
#include <thread>
#include <type_traits>

#include "pintpot/error.h"

// The few calls are declared here rather than taken from mpi.h, so that one build serves both binary interfaces.
namespace pintpot {
namespace {

constexpr int kThreadSerialized = 2;
constexpr int kThreadMultiple = 3;
const Message kWorkAlone = "let each process work alone with --num-processes 1";

struct MpichInterface {
  using Handle = int;
  static constexpr uintptr_t kIgnoredStatus = 1;
  static Handle world(const SharedLibrary& /*library*/) { return 0x44000000; }
  static Handle byte(const SharedLibrary& /*library*/) { return 0x4c00010d; }
};

struct OpenMpiInterface {
  using Handle = uintptr_t;
  static constexpr uintptr_t kIgnoredStatus = 0;
  static Handle world(const SharedLibrary& library) { return address_of(library, "ompi_mpi_comm_world"); }
  static Handle byte(const SharedLibrary& library) { return address_of(library, "ompi_mpi_byte"); }
  static Handle address_of(const SharedLibrary& library, const char* name) {
    return reinterpret_cast<Handle>(library.find<void>(name));
  }
};

/// MPICH removes its shared memory only as it closes, so a job that is killed would leave that in RAM. Call it once
/// every rank has it mapped.
void unlink_shared_memory() {
  std::ifstream mappings("/proc/self/maps");
  for (std::string line; std::getline(mappings, line);) {
    const size_t path = line.find("/dev/shm/mpich_");
    std::error_code gone;
    if (path != std::string::npos) std::filesystem::remove(line.substr(path), gone);
  }
}

/// MPI must be finalized by the thread that initialized it, and the thread of a host's first job may end long before.
class MpiMainThread {
 public:
  explicit MpiMainThread(const SharedLibrary& library) {
    const auto initialize = library.find<int(int*, char***, int, int*)>("MPI_Init_thread");
    const auto finalize = library.find<int()>("MPI_Finalize");
    thread_ = std::jthread([this, initialize, finalize] {
      int threads = 0;
      initialize(nullptr, nullptr, kThreadSerialized, &threads);
      started_.count_down();
      ending_.wait();
      finalize();
    });
    started_.wait();
  }
  ~MpiMainThread() { ending_.count_down(); }

 private:
  std::latch started_{1};
  std::latch ending_{1};
  std::jthread thread_;
};

template <class Interface>
class MpiLinks final : public Links {
 public:
  explicit MpiLinks(MpiKind kind) : library_(load_mpi(kind)) {
    int is_running = 0, is_over = 0, threads = 0;
    // MPI_Initialized stays true after MPI has been finalized.
    call("MPI_Finalized", &is_over);
    if (is_over != 0) throw InputError("this program has finalized MPI, which cannot start again: {}", kWorkAlone);
    call("MPI_Initialized", &is_running);
    if (is_running == 0) main_thread_.emplace(library_);
    call("MPI_Query_thread", &threads);
    // Our lock does not cover a host's own calls.
    if (threads < (is_ours() ? kThreadSerialized : kThreadMultiple)) {
      throw InputError("pintpot calls MPI from several threads, so it must be started with MPI_THREAD_MULTIPLE");
    }
    // A host's own messages stay apart from ours.
    call("MPI_Comm_dup", Interface::world(library_), &ranks_);
    if (is_ours()) unlink_shared_memory();
    call("MPI_Comm_rank", ranks_, &rank_);
    call("MPI_Comm_size", ranks_, &size_);
  }

  size_t rank() const override { return rank_; }
  size_t size() const override { return size_; }

  Transfer begin_send(size_t to, int channel, std::span<const std::byte> bytes) override {
    return begin(send_, static_cast<int>(to), channel, bytes);
  }

  Transfer begin_receive(size_t from, int channel, std::span<std::byte> room) override {
    return begin(receive_, static_cast<int>(from), channel, room);
  }

  bool has_ended(Transfer transfer) override {
    const std::scoped_lock lock(mutex_);
    auto request = static_cast<Handle>(transfer);
    int has_ended = 0;
    check(test_(&request, &has_ended, Interface::kIgnoredStatus));
    return has_ended != 0;
  }

  /// With shared memory and TCP, both kinds take about 22 MiB, and up to 1 MiB of each neighbour's queues.
  uint64_t memory_bytes(size_t on_machine) const override {
    return 30 * kMiB + on_machine * 1280 * kKiB + size() * 128 * kKiB;
  }

  bool is_ours() const override { return main_thread_.has_value(); }

  void abort() override {
    const std::scoped_lock lock(mutex_);
    end_all();
  }

 private:
  using Handle = Interface::Handle;
  using Begin = int(const void* bytes, int count, Handle type, int rank, int tag, Handle ranks, Handle* request);

  template <class... Args>
  void call(const char* name, Args... args) const {
    check(library_.find<int(Args...)>(name)(args...));
  }

  /// MPI ends the job on an error by itself, unless a host has told it not to, as mpi4py does.
  void check(int result) const {
    if (result == 0) return;
    std::array<char, 4096> text{};  // More than any MPI_MAX_ERROR_STRING.
    int length = 0;
    library_.find<int(int, char*, int*)>("MPI_Error_string")(result, text.data(), &length);
    std::fprintf(stderr, "pintpot: error: MPI failed, so all ranks end: %s\n", text.data());
    end_all();
  }

  void end_all() const { library_.find<int(Handle, int)>("MPI_Abort")(Interface::world(library_), 1); }

  Transfer begin(Begin* function, int rank, int channel, std::span<const std::byte> bytes) {
    const std::scoped_lock lock(mutex_);
    Handle request{};
    check(function(bytes.data(), static_cast<int>(bytes.size()), byte_, rank, channel, ranks_, &request));
    return static_cast<std::make_unsigned_t<Handle>>(request);
  }

  const SharedLibrary library_;
  Begin* const send_ = library_.find<Begin>("MPI_Isend");
  Begin* const receive_ = library_.find<Begin>("MPI_Irecv");
  int (*const test_)(Handle*, int*, uintptr_t) = library_.find<int(Handle*, int*, uintptr_t)>("MPI_Test");
  const Handle byte_ = Interface::byte(library_);
  std::optional<MpiMainThread> main_thread_;
  Handle ranks_{};
  int rank_ = 0;
  int size_ = 0;
  std::mutex mutex_;
};

}  // namespace

std::unique_ptr<Links> join_mpi(const Launcher& launcher) {
  if (!launcher.kind) {
    throw InputError("srun started {} tasks with no way to find each other: use srun --mpi=pmi2, or {}",
                     launcher.ranks.value_or(0), kWorkAlone);
  }
  std::unique_ptr<Links> links;
  if (launcher.kind == MpiKind::kMpich) {
    links = std::make_unique<MpiLinks<MpichInterface>>(*launcher.kind);
  } else {
    links = std::make_unique<MpiLinks<OpenMpiInterface>>(*launcher.kind);
  }
  if (launcher.ranks && links->size() != *launcher.ranks) {
    throw InputError("the launcher started {} ranks, but MPI finds {}: start the job with MPICH's mpiexec, or {}",
                     *launcher.ranks, links->size(), kWorkAlone);
  }
  return links;
}

}  // namespace pintpot
