#include "backends/cuda/backend.h"
#include "runtime/device.h"
#include "runtime/gpu/gpu_weights.h"

namespace pintpot {
namespace {

/// Making it takes the GPU so little time that none is counted.
class GpuDraft final : public Draft {
 public:
  GpuDraft(const std::vector<Weight>& weights, const DraftPlan& plan, WeightSource& exact, cuda::CudaBackend& gpu)
      : Draft(weights, plan, exact), gpu_(gpu), memory_(gpu.allocate(plan.bytes)) {}

  void multiply(const Step& step, bool adds) const override {
    const cuda::GpuPanel draft = cuda::draft_at(start_of(step.weight), layout_of(step.weight));
    gpu_.matmuls().multiply(step.in[0], step.out[0].rows, {&draft, 1}, step.out[0], adds);
  }

  void visit(WeightId id, const Workers& workers, Use use) override {
    if (!is_due(id)) return exact_.visit(id, workers, use);
    std::byte* codes = start_of(id);
    const cuda::DraftLayout layout = layout_of(id);
    exact_.visit(id, workers, [&](std::span<const Panel> panels) {
      use(panels);
      for (const Panel& panel : panels) {
        gpu_.launch(cuda::RoundToDraft{cuda::describe(panel), cuda::draft_at(codes, layout), codes,
                                       codes + layout.code_bytes()});
      }
    });
    count_made(id);
  }

 private:
  std::byte* start_of(WeightId id) const { return memory_ + plan_.copies[id].offset; }
  cuda::DraftLayout layout_of(WeightId id) const {
    return {weights_[id].rows, weights_[id].columns, plan_.copies[id].bits};
  }

  cuda::CudaBackend& gpu_;
  std::byte* const memory_;
};

class GpuDevice final : public Device {
 public:
  GpuDevice(const std::vector<Weight>& stored, const Plan& plan, WeightStore& weights, Regions& regions,
            std::optional<File> scratch)
      : regions_(regions),
        gpu_(plan.gpu->budget.spec,
             {plan.gpu->staging_bytes, plan.gpu->row_bytes, plan.gpu->table_bytes, plan.gpu->exchange_bytes,
              plan.gpu->overflow_bytes},
             std::move(scratch)),
        ring_(gpu_, *plan.gpu),
        weights_(gpu_, *plan.gpu, plan.weights, ring_, weights),
        draft_(stored, plan.draft(), weights_, gpu_),
        saved_bytes_(plan.training ? plan.training->saved_on_gpu : 0),
        saved_(gpu_.allocate(saved_bytes_)),
        bounces_(plan.training && plan.training->spilled_bytes() > 0 ? kCopyThreads * kGpuBounceBytes : 0) {
    static_assert(kCopyThreads == 2, "GpuPlan counts that many bounce buffers");
    for (const size_t region :
         {static_cast<size_t>(Part::kValues), static_cast<size_t>(Part::kGradients), kSavedRegion}) {
      pinned_.emplace_back(gpu_, regions.resident_part(region));
    }
    pinned_.emplace_back(gpu_, std::span(bounces_.data(), bounces_.size()));
  }

  Backend& backend() override { return gpu_; }
  WeightSource& weights() override { return weights_; }
  WeightSource& parameters(WeightSource& on_host) override { return parameters_.emplace(ring_, on_host); }
  Draft& draft() override { return draft_; }

  std::byte* resident(RegionPlace place, uint64_t /*bytes*/) override {
    return place.region == kSavedRegion && place.offset < saved_bytes_ ? saved_ + place.offset : nullptr;
  }

  void begin(const Regions::Copy& given) override {
    Regions::Copy copy = given;
    if (copy.place.region == kSavedRegion) copy.place.offset -= saved_bytes_;
    const cuda::Gpu::Fence& fence = fences_.try_emplace(copy.buffer, gpu_).first->second;
    gpu_.mark(cuda::Stream::kCompute, fence);
    if (std::byte* host = regions_.resident(copy.place, copy.bytes)) {
      gpu_.follow(stream_of(copy), fence);
      return move(copy, 0, copy.bytes, host, fence);
    }
    regions_.begin(copy.buffer, [this, copy, &fence](size_t thread) { move_through_file(copy, thread, fence); });
  }

  void await(const std::byte* buffer) override {
    regions_.await(buffer);
    gpu_.follow(cuda::Stream::kCompute, fences_.at(buffer));
  }

  bool is_synchronous() const override { return false; }

 private:
  static cuda::Stream stream_of(const Regions::Copy& copy) {
    return copy.saves ? cuda::Stream::kStores : cuda::Stream::kLoads;
  }

  void move(const Regions::Copy& copy, uint64_t first, uint64_t bytes, std::byte* host, const cuda::Gpu::Fence& done) {
    std::byte* buffer = copy.buffer + first;
    gpu_.copy(stream_of(copy), copy.saves ? host : buffer, copy.saves ? buffer : host, bytes);
    gpu_.mark(stream_of(copy), done);
  }

  void move_through_file(const Regions::Copy& copy, size_t thread, const cuda::Gpu::Fence& fence) {
    std::byte* bounce = bounces_.data() + thread * kGpuBounceBytes;
    gpu_.await(fence);
    for (uint64_t first = 0; first < copy.bytes; first += kGpuBounceBytes) {
      const uint64_t bytes = std::min(kGpuBounceBytes, copy.bytes - first);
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
  cuda::CudaBackend gpu_;
  GpuRing ring_;
  GpuWeights weights_;
  std::optional<GpuParameters> parameters_;
  GpuDraft draft_;
  /// The first saved activations, which stay on the GPU.
  const uint64_t saved_bytes_;
  std::byte* const saved_;
  const Mapping bounces_;
  /// For each place in the arena, its latest copy.
  std::map<const std::byte*, cuda::Gpu::Fence> fences_;
  std::deque<cuda::Gpu::Pinned> pinned_;
};

}  // namespace

std::unique_ptr<Device> make_gpu_device(const std::vector<Weight>& stored, const Plan& plan, WeightStore& weights,
                                        Regions& regions, std::optional<File> scratch) {
  return std::make_unique<GpuDevice>(stored, plan, weights, regions, std::move(scratch));
}

}  // namespace pintpot
