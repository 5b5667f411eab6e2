#include "backends/cuda/gpu.h"

#include "pintpot/error.h"

namespace pintpot::cuda {
namespace {

constexpr size_t kFewestInGraph = 16;
constexpr size_t kMostGraphs = 8;
constexpr size_t kArgumentAlignment = 16;

}  // namespace

Gpu::Fence::Fence(Gpu& gpu) {
  void* event = nullptr;
  gpu.check(gpu.driver_->make_event(event));
  event_.reset(event, [driver = gpu.driver_.get()](void* made) { driver->free_event(made); });
}

// WSL and some containers limit what can be pinned. Copies are right without it.
Gpu::Pinned::Pinned(Gpu& gpu, std::span<std::byte> memory) : gpu_(gpu) {
  if (!memory.empty() && gpu.driver_->pin(memory) == nullptr) pinned_ = memory.data();
}

Gpu::Pinned::~Pinned() {
  gpu_.abandon();
  if (pinned_ != nullptr) gpu_.driver_->unpin(pinned_);
}

Gpu::Gpu(const GpuSpec& spec, uint64_t table_bytes)
    : spec_(spec),
      driver_(open_driver(spec)),
      host_tables_(table_bytes),
      tables_(allocate(table_bytes)),
      pinned_tables_(*this, {host_tables_.data(), host_tables_.size()}) {}

void Gpu::check(Failure failure) const {
  if (failure != nullptr) throw Error("{} failed: {}", spec_.name, failure);
}

std::byte* Gpu::allocate(uint64_t bytes) {
  std::byte* memory = nullptr;
  if (const Failure failure = bytes == 0 ? nullptr : driver_->allocate(bytes, memory)) {
    throw Error("cannot take {} of {}: {}. If another program holds the rest, lower --gpu-memory or leave it out",
                format_size(bytes), spec_.name, failure);
  }
  return memory;
}

void Gpu::gather(uint32_t kernel, Extent extent, BlockShape block, uint32_t shared,
                 std::span<const std::byte> arguments) {
  if (extent.rows == 0 || extent.columns == 0) return;
  if (shared > spec_.shared_bytes) {
    throw Error(
        "the model's heads need {} of shared memory, and {} has {}: use --device cpu, or in place of f32 --precision "
        "f16",
        format_size(shared), spec_.name, format_size(spec_.shared_bytes));
  }
  std::vector<std::byte>& all = gathered_.arguments;
  gathered_.launches.push_back(
      {kernel, extent.rows, extent.columns, block.threads, block.columns, shared, static_cast<uint32_t>(all.size())});
  all.insert(all.end(), arguments.begin(), arguments.end());
  all.resize(round_up(all.size(), kArgumentAlignment));
}

const std::byte* Gpu::add_table(std::span<const std::byte> bytes) {
  // So a table that grows seldom moves those behind it.
  const uint64_t room = std::bit_ceil(std::max<uint64_t>(bytes.size(), 64));
  if (2 * room > host_tables_.size()) throw std::logic_error("a table is larger than the plan allows");
  if (tables_end_ + room > host_tables_.size()) end_pass();
  std::ranges::copy(bytes, host_tables_.data() + tables_end_);
  return tables_ + std::exchange(tables_end_, tables_end_ + room);
}

void Gpu::submit(Stream stream) {
  if (stream != Stream::kCompute) return;
  if (const uint64_t first = std::exchange(tables_sent_, tables_end_); first < tables_end_) {
    check(driver_->copy(stream, tables_ + first, host_tables_.data() + first, tables_end_ - first));
  }
  if (gathered_.launches.empty()) return;
  if (!replay()) check(driver_->launch({gathered_.launches, gathered_.arguments.data()}));
  gathered_.launches.clear();
  gathered_.arguments.clear();
}

bool Gpu::replay() {
  if (gathered_.launches.size() < kFewestInGraph) return false;
  const auto found = std::ranges::find(seen_, gathered_, &Seen::run);
  if (found == seen_.end()) {
    const size_t number = seen_.size() < kMostGraphs ? seen_.size() : seen_.back().number;
    if (seen_.size() == kMostGraphs) seen_.pop_back();
    seen_.push_front({gathered_, number, false});
    return false;
  }
  seen_.splice(seen_.begin(), seen_, found);
  if (!found->is_recorded) check(driver_->record(found->number, {gathered_.launches, gathered_.arguments.data()}));
  found->is_recorded = true;
  check(driver_->replay(found->number));
  return true;
}

bool Gpu::multiply(const CublasMatmul& matmul) {
  submit();
  bool takes = false;
  check(driver_->multiply(matmul, takes));
  return takes;
}

void Gpu::copy(Stream stream, std::byte* to, const std::byte* from, uint64_t bytes) {
  submit(stream);
  if (bytes > 0) check(driver_->copy(stream, to, from, bytes));
}

void Gpu::mark(Stream stream, const Fence& fence) {
  submit(stream);
  check(driver_->mark(stream, fence.event_.get()));
}

void Gpu::follow(Stream stream, const Fence& fence) {
  submit(stream);
  check(driver_->follow(stream, fence.event_.get()));
}

void Gpu::await(const Fence& fence) { check(driver_->await(fence.event_.get())); }

void Gpu::await(Stream stream) {
  submit(stream);
  check(driver_->await(stream));
}

void Gpu::end_pass() {
  await(Stream::kCompute);
  tables_sent_ = tables_end_ = 0;
}

void Gpu::abandon() noexcept {
  gathered_.launches.clear();
  gathered_.arguments.clear();
  tables_sent_ = tables_end_ = 0;
  for (size_t stream = 0; stream < kStreamCount; ++stream) driver_->await(static_cast<Stream>(stream));
}

}  // namespace pintpot::cuda
