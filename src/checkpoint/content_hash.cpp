#include "checkpoint/content_hash.h"

#include <array>
#include <cstring>
#include <numeric>

#include "os/memory.h"
#include "pintpot/interruption.h"
#include "util/json.h"
#include "util/random.h"
#include "util/thread_pool.h"

namespace pintpot {
namespace {

constexpr uint64_t kHashedBlockBytes = 512 * kKiB;
/// The number of concurrent reads.
constexpr size_t kHashingThreads = 4;
static_assert(kHashingThreads * (kHashedBlockBytes + kThreadBytes) <= kContentHashBytes);

/// Uses several independent hash chains to hide the latency of the multiplications. `block` must have room for zero
/// padding.
uint64_t hash_block(std::byte* block, size_t size, uint64_t key) {
  std::array<uint64_t, 8> chains{};
  std::fill(block + size, block + round_up(size, sizeof chains), std::byte{0});
  for (size_t at = 0; at < size; at += sizeof chains) {
    for (size_t i = 0; i < chains.size(); ++i) {
      uint64_t word = 0;
      std::memcpy(&word, block + at + i * sizeof word, sizeof word);
      chains[i] = mix(chains[i], word);
    }
  }
  return std::accumulate(chains.begin(), chains.end(), key, mix);
}

}  // namespace

uint64_t content_hash(const Checkpoint& checkpoint, Progress& progress) {
  constexpr uint64_t kBlocksBetweenReports = 256;
  Repository& repository = checkpoint.repository();
  if (const uint64_t bytes = checkpoint.missing_bytes(); bytes > 0) repository.check_space(bytes);
  const Mapping buffers(kHashingThreads * kHashedBlockBytes);
  ThreadPool pool(kHashingThreads);
  std::vector<File> files;
  uint64_t total = 0;
  for (const std::string& name : checkpoint.stored_files()) {
    total += files.emplace_back(File::open(repository.fetch(name), File::Caching::kUncached)).size();
  }
  std::atomic<uint64_t> sum = 0;
  uint64_t before = 0;
  for (const File& file : files) {
    const uint64_t size = file.size();
    for (uint64_t first = 0; first < size; first += kBlocksBetweenReports * kHashedBlockBytes) {
      const uint64_t end = std::min(size, first + kBlocksBetweenReports * kHashedBlockBytes);
      pool.run(ceil_div(end - first, kHashedBlockBytes), [&](size_t block, size_t worker) {
        const uint64_t offset = first + block * kHashedBlockBytes;
        const uint64_t bytes = std::min(kHashedBlockBytes, end - offset);
        sum += hash_block(file.read_covering(offset, bytes, buffers.data() + worker * kHashedBlockBytes), bytes,
                          before + offset);
      });
      Interruptible::poll();
      progress.advance("hashing the weights", before + end, total, Progress::Unit::kBytes);
    }
    before += size;
  }
  return mix(sum, total);
}

uint64_t content_hash(const Adapter& adapter, Progress& progress) {
  // This JSON type sorts its keys. The keys that only record the adapter's origin are dropped.
  nlohmann::json settings = adapter.settings().config().json();
  for (const char* key : {"base_model_name_or_path", "revision", "inference_mode"}) settings.erase(key);
  const std::string text = dump_json(settings);
  return std::accumulate(text.begin(), text.end(), content_hash(adapter.checkpoint(), progress),
                         [](uint64_t hash, char byte) { return mix(hash, static_cast<unsigned char>(byte)); });
}

}  // namespace pintpot
