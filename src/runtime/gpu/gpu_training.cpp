#include "runtime/gpu/gpu_training.h"

#include "runtime/gpu/gpu_ops.h"

namespace pintpot {
namespace {

class TrainingGpu final : public TrainingDevice {
 public:
  TrainingGpu(const Plan& plan, WeightStore& weights, Regions& regions)
      : regions_(regions),
        saved_bytes_(plan.training->saved_on_gpu),
        work_(*plan.gpu, plan.weights, weights, std::nullopt),
        arena_(gpu_.allocate(plan.training->arena_bytes)),
        saved_(gpu_.allocate(saved_bytes_)),
        bounces_(plan.training->spilled_bytes() > 0 ? kCopyThreads * GpuPlan::kBounceBytes : 0) {
    static_assert(kCopyThreads == 2, "GpuPlan counts that many bounces");
    for (const size_t region :
         {static_cast<size_t>(Part::kValues), static_cast<size_t>(Part::kGradients), kSavedRegion}) {
      pinned_.emplace_back(gpu_, regions.resident_part(region));
    }
    pinned_.emplace_back(gpu_, std::span(bounces_.data(), bounces_.size()));
  }

  MemorySpace& site() override { return work_.site; }
  std::byte* arena() override { return arena_; }
  std::byte* resident(RegionPlace place, uint64_t /*bytes*/) override {
    return place.region == kSavedRegion && place.offset < saved_bytes_ ? saved_ + place.offset : nullptr;
  }

  void begin(const Regions::Copy& given) override {
    Regions::Copy copy = given;
    if (copy.place.region == kSavedRegion) copy.place.offset -= saved_bytes_;
    const cuda::Gpu::Fence& fence = fences_.try_emplace(copy.buffer, gpu_).first->second;
    gpu_.mark(cuda::Stream::kCompute, fence);
    if (std::byte* host = regions_.resident(copy.place, copy.bytes)) {
      gpu_.follow(lane_of(copy), fence);
      return move(copy, 0, copy.bytes, host, fence);
    }
    regions_.begin(copy.buffer, [this, copy, &fence](size_t thread) { move_through_file(copy, thread, fence); });
  }

  void await(const std::byte* buffer) override {
    regions_.await(buffer);
    gpu_.follow(cuda::Stream::kCompute, fences_.at(buffer));
  }

  bool is_in_step() const override { return false; }
  void run(const Op& op, const Step& step) override { run_on_gpu(op, step, work_); }
  void end_pass() override { work_.end_pass(); }
  void abandon_pass() noexcept override {
    regions_.drain();
    gpu_.abandon();
  }

 private:
  static cuda::Stream lane_of(const Regions::Copy& copy) {
    return copy.saves ? cuda::Stream::kStores : cuda::Stream::kLoads;
  }

  void move(const Regions::Copy& copy, uint64_t first, uint64_t bytes, std::byte* host, const cuda::Gpu::Fence& done) {
    std::byte* buffer = copy.buffer + first;
    gpu_.copy(lane_of(copy), copy.saves ? host : buffer, copy.saves ? buffer : host, bytes);
    gpu_.mark(lane_of(copy), done);
  }

  void move_through_file(const Regions::Copy& copy, size_t thread, const cuda::Gpu::Fence& fence) {
    std::byte* bounce = bounces_.data() + thread * GpuPlan::kBounceBytes;
    gpu_.await(fence);
    for (uint64_t first = 0; first < copy.bytes; first += GpuPlan::kBounceBytes) {
      const uint64_t bytes = std::min(GpuPlan::kBounceBytes, copy.bytes - first);
      const RegionPlace place{copy.place.region, copy.place.offset + first};
      std::byte* host = copy.saves ? regions_.resident(place, bytes) : regions_.view(place, bytes, bounce);
      // The rest of a factor's last page counts in the gradients' norm.
      if (host == nullptr) std::fill(bounce + bytes, bounce + round_up(bytes, kIoAlignment), std::byte{0});
      move(copy, first, bytes, host != nullptr ? host : bounce, fence);
      gpu_.await(fence);
      if (copy.saves) regions_.save(place, bytes, bounce);
    }
  }

  Regions& regions_;
  const uint64_t saved_bytes_;
  GpuWork work_;
  cuda::Gpu& gpu_ = work_.gpu;
  std::byte* const arena_;
  std::byte* const saved_;
  const Mapping bounces_;
  /// For each place in the arena, its latest copy.
  std::map<const std::byte*, cuda::Gpu::Fence> fences_;
  std::deque<cuda::Gpu::Pinned> pinned_;
};

}  // namespace

std::unique_ptr<TrainingDevice> make_training_gpu(const Plan& plan, WeightStore& weights, Regions& regions) {
  return std::make_unique<TrainingGpu>(plan, weights, regions);
}

}  // namespace pintpot
