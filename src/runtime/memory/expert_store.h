#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
#include <map>
#include <mutex>
#include <span>
#include <thread>
#include <tuple>
#include <vector>

#include "backends/workspace.h"
#include "graph/experts.h"
#include "os/memory.h"
#include "plan/plan.h"

namespace pintpot {

/// The expert cache: frames that hold panels of experts, and threads that fill them once a router has chosen. It evicts
/// the expert that has lately had the fewest tokens, so with only a few frames it behaves as a ring buffer.
class ExpertStore final : public ExpertSource {
 public:
  /// Reads part of a matrix of that weight into the buffer, or finds it in a mapped file.
  using Fetch = std::function<Panel(WeightId, const StoredMatrix&, const Rectangle&, std::byte* buffer)>;

  /// `resident` lists the panels of each other weight that are in memory.
  ExpertStore(const std::vector<Weight>& weights, const ExpertPlan& plan, Fetch fetch,
              const std::vector<std::vector<Panel>>& resident);

  void begin(const ExpertSet& set, std::span<const float> loads, Direction direction) override;
  /// Predicts the next layer's experts by giving its router this layer's input, one row, and reads them while the disk
  /// would be idle. It reads nothing while the predictions are often wrong.
  void prefetch_next_layer(const Matrix& x, const Workers& workers) override;
  void visit(size_t expert, size_t matmul, const Workers& workers, Use use) override;
  Matrix bias(const ExpertMatmul& matmul, size_t expert) override;
  InputRounding rounding(const ExpertMatmul& matmul, size_t expert) const override {
    return weights_[matmul.weight_of(expert)].rounding;
  }

  std::span<std::byte> pool() const { return {memory_.data(), memory_.size()}; }

  /// How often an expert was needed in a pass, and how often some of it had to be read.
  uint64_t uses() const { return uses_; }
  uint64_t misses() const { return misses_; }

 private:
  using Key = std::tuple<const ExpertMatmul*, uint32_t, uint32_t>;

  struct Frame {
    std::byte* memory = nullptr;
    Key key;
    Panel panel;
    /// The load of its expert, or null while the frame is empty.
    const float* load = nullptr;
    uint64_t last_use = 0;
    bool pinned = false;
    bool arrived = false;
    /// The panel has not been visited yet, and so is still in its stored layout.
    bool is_new = true;
  };
  struct Request {
    const ExpertMatmul* matmul;
    uint32_t expert;
    uint32_t panel;
    const float* load;
    Frame* frame;
    bool is_miss;
    bool is_prefetch = false;

    Key key() const { return {matmul, expert, panel}; }
  };
  /// A moving average of each expert's fraction of a pass's tokens.
  struct History {
    std::vector<float> loads;
    size_t passes = 0;
    /// The set that follows it in a pass.
    const ExpertSet* next = nullptr;
  };

  const WeightHome& home_of(const Request& request) const;
  std::vector<uint32_t> predict_experts(const ExpertSet& set, const Matrix& x, const Workers& workers) const;
  void score_prefetches(const ExpertSet& set, std::span<const float> loads);
  void abandon_requests(std::unique_lock<std::mutex>& lock);
  void leave_frames_for_misses();
  void vacate(Frame& frame);
  void release(size_t count);
  Frame& take_frame();
  void read_ahead(const std::stop_token& stop);
  size_t await_arrivals();

  const std::vector<Weight>& weights_;
  const ExpertPlan& plan_;
  const Fetch fetch_;
  const std::vector<std::vector<Panel>>& resident_;
  const Mapping memory_;
  /// A panel is arranged into this, which then changes places with its frame's memory.
  std::byte* spare_;
  std::byte* next_bias_;
  std::map<WeightId, Panel> biases_;
  std::vector<Panel> arrivals_;
  const ExpertSet* current_ = nullptr;
  std::vector<uint32_t> predictions_;
  /// A moving average of the fraction of predictions that were right.
  float accuracy_ = 0;
  uint64_t uses_ = 0;
  uint64_t misses_ = 0;

  std::mutex mutex_;
  std::condition_variable_any readable_;
  std::condition_variable arrived_;
  std::map<const ExpertSet*, History> histories_;
  std::vector<Frame> frames_;
  std::vector<Frame*> empty_;
  std::map<Key, Frame*> held_;
  /// In the order of use. Those before `next_use_` are done with, and those before `next_read_` have their frames.
  std::vector<Request> requests_;
  size_t next_use_ = 0;
  size_t next_read_ = 0;
  size_t pinned_ = 0;
  /// The misses that have a frame and are not done with, and those of them that are being read.
  size_t ahead_ = 0;
  size_t reading_ = 0;
  uint64_t clock_ = 0;
  std::exception_ptr failure_;

  std::vector<std::jthread> readers_;
};

}  // namespace pintpot
