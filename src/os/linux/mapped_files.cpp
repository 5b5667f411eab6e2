#include "os/mapped_files.h"

#include <pthread.h>
#include <sys/mman.h>

#include <csignal>
#include <mutex>
#include <utility>

#include "pintpot/error.h"

namespace pintpot {

/// Keeps the handler installed, and the files known to it.
class MappedFiles::Watch {
 public:
  explicit Watch(const MappedFiles& files) : files_(files) {
    [[maybe_unused]] static const int survives_forks =
        pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
    const std::scoped_lock lock(mutex);
    next_ = std::exchange(first, this);
    if (next_ != nullptr) return;
    struct sigaction ours{};
    ours.sa_sigaction = on_fault;
    ours.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGBUS, &ours, &previous);
  }
  Watch(const Watch&) = delete;

  ~Watch() {
    const std::scoped_lock lock(mutex);
    Watch** link = &first;
    while (*link != this) link = &(*link)->next_;
    *link = next_;
    struct sigaction current{};
    sigaction(SIGBUS, nullptr, &current);
    if (first == nullptr && current.sa_sigaction == on_fault) sigaction(SIGBUS, &previous, nullptr);
  }

 private:
  static void on_fault(int /*number*/, siginfo_t* fault, void* /*context*/) {
    const bool was_sent = fault->si_code <= 0;
    if (!was_sent && blank_out(static_cast<const std::byte*>(fault->si_addr))) return;
    // The address is not in our files. On return the access faults again, and the previous handler gets it.
    sigaction(SIGBUS, &previous, nullptr);
    if (was_sent) raise(SIGBUS);
  }

  /// A thread that faults on a file's page is not one that holds the mutex.
  static bool blank_out(const std::byte* address) {
    const std::scoped_lock lock(mutex);
    for (const Watch* watch = first; watch != nullptr; watch = watch->next_) {
      const std::vector<Mapping>& mappings = watch->files_.mappings_;
      for (size_t file = 0; file < mappings.size(); ++file) {
        const Mapping& pages = mappings[file];
        if (address < pages.data() || address >= pages.data() + pages.size()) continue;
        watch->files_.lost_file_ = file;
        return mmap(pages.data(), pages.size(), PROT_READ, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) !=
               MAP_FAILED;
      }
    }
    return false;
  }

  static inline std::mutex mutex;
  static inline Watch* first = nullptr;
  static inline struct sigaction previous;

  const MappedFiles& files_;
  Watch* next_;
};

MappedFiles::MappedFiles(std::span<const File> files) : files_(files) {
  for (const File& file : files) mappings_.emplace_back(file);
}

const std::byte* MappedFiles::find(size_t file, uint64_t offset, uint64_t size) const {
  if (offset + size > mappings_[file].size()) {
    throw InputError("{} is cut short: it ends before byte {}", files_[file].path().string(), offset + size);
  }
  return mappings_[file].data() + offset;
}

void MappedFiles::check_unchanged() const {
  for (const File& file : files_) file.check_unchanged();
  if (lost_file_ == kNoFile) return;
  throw InputError("{} could no longer be read while it was in use", files_[lost_file_].path().string());
}

void MappedFiles::while_reading(FunctionRef<void()> body) const {
  if (mappings_.empty()) return body();
  const Watch watch(*this);
  try {
    body();
  } catch (const Error&) {
    check_unchanged();  // A changed file is the likeliest cause.
    throw;
  }
  check_unchanged();
}

}  // namespace pintpot
