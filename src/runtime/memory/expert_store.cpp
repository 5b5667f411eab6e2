#include "runtime/memory/expert_store.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "backends/cpu/arrange.h"
#include "backends/cpu/matmul.h"

namespace pintpot {
namespace {

/// Reading further ahead would only push out more of the cache.
constexpr size_t kMostAhead = 32;
/// An expert's load is averaged over about this many passes.
constexpr size_t kRememberedPasses = 16;
constexpr float kRememberedPredictions = 32;
constexpr float kLeastAccuracy = 0.85F;

}  // namespace

ExpertStore::ExpertStore(const std::vector<Weight>& weights, const ExpertPlan& plan, Fetch fetch,
                         const std::vector<std::vector<Panel>>& resident)
    : weights_(weights),
      plan_(plan),
      fetch_(std::move(fetch)),
      resident_(resident),
      memory_(plan.pool_bytes()),
      spare_(memory_.data() + plan.frames * plan.frame_bytes),
      next_bias_(memory_.data() + plan.pool_bytes() - plan.bias_bytes),
      frames_(plan.frames) {
  static_assert(sizeof(Frame) + sizeof(void*) + map_node_bytes<decltype(held_)>() <= ExpertPlan::kEntryBytes);
  static_assert(sizeof(Request) + sizeof(Panel) <= ExpertPlan::kRequestBytes);
  empty_.reserve(plan.frames);
  for (size_t i = plan.frames; i-- > 0;) {
    frames_[i].memory = memory_.data() + i * plan.frame_bytes;
    empty_.push_back(&frames_[i]);
  }
  requests_.reserve(plan.most_panels_in_a_set);
  arrivals_.reserve(plan.most_panels_in_a_set);
  readers_ = start_threads(std::min(plan.frames, ExpertPlan::kReaders),
                           [this](const std::stop_token& stop, size_t) { read_ahead(stop); });
}

const WeightHome& ExpertStore::home_of(const Request& request) const {
  return plan_.cuts[*plan_.cut_of[request.matmul->weight_of(request.expert)]];
}

void ExpertStore::begin(const ExpertSet& set, std::span<const float> loads, Direction direction) {
  std::unique_lock lock(mutex_);
  abandon_requests(lock);
  score_prefetches(set, loads);
  History& history = histories_[&set];
  history.loads.resize(set.count);
  history.passes = std::min(history.passes + 1, kRememberedPasses);
  for (uint32_t expert = 0; expert < set.count; ++expert) {
    history.loads[expert] += (loads[expert] - history.loads[expert]) / history.passes;
    for (size_t i = 0; i < set.matmuls.size() && loads[expert] > 0; ++i) {
      const size_t index = direction == Direction::kForward ? i : set.matmuls.size() - 1 - i;
      Request request{&set.matmuls[index], expert, 0, &history.loads[expert], nullptr, true};
      for (; request.panel < home_of(request).panels; ++request.panel) {
        const auto found = held_.find(request.key());
        request.is_miss = found == held_.end();
        request.frame = request.is_miss ? nullptr : found->second;
        requests_.push_back(request);
        if (request.is_miss) continue;
        request.frame->pinned = true;
        ++pinned_;
      }
    }
  }
  leave_frames_for_misses();

  const float* last_missed = nullptr;
  for (const Request& request : requests_) {
    const bool is_read = request.is_miss || request.frame->is_new;
    if (is_read && std::exchange(last_missed, request.load) != request.load) ++misses_;
  }
  uses_ += std::ranges::count_if(loads, [](float load) { return load > 0; });
  if (last_missed != nullptr) readable_.notify_all();
}

/// Also learns which expert set follows which: within a pass, the ids of their routers rise.
void ExpertStore::score_prefetches(const ExpertSet& set, std::span<const float> loads) {
  if (current_ != nullptr && current_->router < set.router && histories_[current_].next == nullptr) {
    histories_[current_].next = &set;
  }
  if (current_ != nullptr && histories_[current_].next == &set) {
    for (const uint32_t expert : predictions_)
      accuracy_ += ((loads[expert] > 0 ? 1 : 0) - accuracy_) / kRememberedPredictions;
  }
  predictions_.clear();
  current_ = &set;
}

/// The better half of the experts that the router would choose, best first. Empty unless the router is resident.
std::vector<uint32_t> ExpertStore::predict_experts(const ExpertSet& set, const Matrix& x,
                                                   const Workers& workers) const {
  const std::vector<Panel>& router = resident_[*set.router];
  if (router.empty() || router.back().first_row + router.back().rows < set.count ||
      router.back().encoding->layout != Layout::kPlain) {
    return {};
  }
  std::vector<float> logits(set.count);
  std::vector<float> gates(set.count);
  cpu::multiply(x, router, Matrix::of(logits), workers);
  host_backend().run(kernel::Route{{ceil_div<size_t>(set.chosen, 2), true}, Matrix::of(logits), Matrix::of(gates)},
                     workers);
  std::vector<uint32_t> experts(set.count);
  std::iota(experts.begin(), experts.end(), 0);
  std::erase_if(experts, [&](uint32_t expert) { return !(gates[expert] > 0); });
  std::ranges::sort(experts, std::greater(), [&](uint32_t expert) { return gates[expert]; });
  return experts;
}

void ExpertStore::prefetch_next_layer(const Matrix& x, const Workers& workers) {
  const ExpertSet* next = histories_[current_].next;
  if (next == nullptr || plan_.frames == plan_.panels) return;
  const std::vector<uint32_t> experts = predict_experts(*next, x, workers);
  const std::scoped_lock lock(mutex_);
  for (const uint32_t expert : experts) {
    if (predictions_.size() == ceil_div<size_t>(next->chosen, 4)) break;
    if (held_.contains({&next->matmuls.back(), expert, 0})) continue;
    predictions_.push_back(expert);
    if (accuracy_ < kLeastAccuracy) continue;
    for (const ExpertMatmul& matmul : next->matmuls) {
      Request request{&matmul, expert, 0, &histories_[next].loads[expert], nullptr, true, true};
      // The readers refer to the requests, so those must not move.
      for (; request.panel < home_of(request).panels && requests_.size() < requests_.capacity(); ++request.panel) {
        if (!held_.contains(request.key())) requests_.push_back(request);
      }
    }
  }
  if (!requests_.empty() && requests_.back().is_prefetch) readable_.notify_all();
}

/// Prefetched panels stay in the cache. Other requests are left only if an error ended the last pass.
void ExpertStore::abandon_requests(std::unique_lock<std::mutex>& lock) {
  next_read_ = requests_.size();
  arrived_.wait(lock, [&] { return reading_ == 0; });
  for (const Request& request : std::span(requests_).subspan(next_use_)) {
    if (request.frame == nullptr) continue;
    if (request.is_prefetch && !failure_) {
      request.frame->pinned = false;
      --pinned_;
    } else {
      vacate(*request.frame);
    }
  }
  requests_.clear();
  next_use_ = next_read_ = ahead_ = 0;
  failure_ = nullptr;
}

/// Evicts panels that are needed late in the layer, if they leave no frames for those that are needed earlier.
void ExpertStore::leave_frames_for_misses() {
  const size_t wanted = std::min({requests_.size() - pinned_, ExpertPlan::kReaders, frames_.size()});
  for (auto request = requests_.rbegin(); frames_.size() - pinned_ < wanted; ++request) {
    if (std::exchange(request->is_miss, true)) continue;
    vacate(*std::exchange(request->frame, nullptr));
  }
}

/// The frame must be pinned.
void ExpertStore::vacate(Frame& frame) {
  held_.erase(frame.key);
  frame = {frame.memory};
  empty_.push_back(&frame);
  --pinned_;
}

/// Among equal loads it evicts the most recently used, because a cyclic pass returns to that one last.
ExpertStore::Frame& ExpertStore::take_frame() {
  ++pinned_;
  if (!empty_.empty()) {
    Frame* frame = empty_.back();
    empty_.pop_back();
    return *frame;
  }
  Frame& victim = *std::ranges::min_element(
      frames_, {}, [](const Frame& frame) { return std::tuple(frame.pinned, *frame.load, ~frame.last_use); });
  held_.erase(victim.key);
  return victim;
}

void ExpertStore::read_ahead(const std::stop_token& stop) {
  const auto can_read = [&] {
    while (next_read_ < requests_.size() && !requests_[next_read_].is_miss) ++next_read_;
    return next_read_ < requests_.size() && pinned_ < frames_.size() && ahead_ < kMostAhead;
  };
  std::unique_lock lock(mutex_);
  while (readable_.wait(lock, stop, can_read) && !stop.stop_requested()) {
    Request& request = requests_[next_read_++];
    Frame& frame = take_frame();
    frame = {.memory = frame.memory, .key = request.key(), .load = request.load, .pinned = true};
    held_[frame.key] = request.frame = &frame;
    ++ahead_;
    ++reading_;
    lock.unlock();
    try {
      const ExpertMatmul& matmul = *request.matmul;
      Rectangle part = home_of(request).part({{.rows = matmul.outputs, .columns = matmul.inputs}}, request.panel);
      part.first_row += matmul.first_row_of(request.expert);
      frame.panel =
          fetch_(matmul.weight_of(request.expert), matmul.matrix_of(weights_, request.expert), part, frame.memory);
      lock.lock();
    } catch (...) {
      lock.lock();
      failure_ = std::current_exception();
    }
    frame.arrived = true;
    --reading_;
    arrived_.notify_one();
  }
}

/// Waits for the next panel, and returns how many can be shown with it.
size_t ExpertStore::await_arrivals() {
  const auto has_arrived = [&](size_t i) { return requests_[i].frame != nullptr && requests_[i].frame->arrived; };
  std::unique_lock lock(mutex_);
  arrived_.wait(lock, [&] { return has_arrived(next_use_); });
  if (failure_) std::rethrow_exception(failure_);
  const Request& first = requests_[next_use_];
  const WeightHome& home = home_of(first);
  // Leave most of a few frames to the readers.
  const size_t most =
      home.panel_columns < first.matmul->inputs ? 1 : std::min(home.panels - first.panel, ceil_div(frames_.size(), 4));
  size_t count = 1;
  for (size_t misses = 0; count < most && has_arrived(next_use_ + count); ++count) {
    if (requests_[next_use_ + count].is_miss && ++misses == kMostAhead / 4) break;
  }
  return count;
}

void ExpertStore::release(size_t count) {
  const std::scoped_lock lock(mutex_);
  for (; count > 0; --count, --pinned_) {
    const Request& request = requests_[next_use_++];
    request.frame->pinned = false;
    request.frame->last_use = ++clock_;
    if (request.is_miss) --ahead_;
    if (request.is_miss || pinned_ == frames_.size()) readable_.notify_one();
  }
}

void ExpertStore::visit(size_t /*expert*/, size_t /*matmul*/, const Workers& workers, Use use) {
  const Request& start = requests_[next_use_];
  const WeightHome& home = home_of(start);
  for (size_t panel = 0; panel < home.panels; panel += arrivals_.size()) {
    arrivals_.clear();
    for (const Request& request : std::span(requests_).subspan(next_use_, await_arrivals())) {
      Frame& frame = *request.frame;
      if (std::exchange(frame.is_new, false) && home.form) {
        frame.panel = cpu::arrange(frame.panel, *home.form, spare_, false, workers);
        std::swap(frame.memory, spare_);
      }
      arrivals_.push_back(frame.panel);
    }
    const size_t first = arrivals_.front().first_row;
    use(arrivals_, first - start.matmul->first_row_of(start.expert),
        arrivals_.back().first_row + arrivals_.back().rows - first);
    release(arrivals_.size());
  }
}

Matrix ExpertStore::bias(const ExpertMatmul& matmul, size_t expert) {
  if (matmul.biases.empty()) return {};
  const bool is_stack = matmul.biases.size() == 1;
  const WeightId id = matmul.biases[is_stack ? 0 : expert];
  if (!biases_.contains(id)) {
    const Weight& weight = weights_[id];
    biases_.emplace(id, fetch_(id, weight, {0, weight.rows, 0, weight.columns}, next_bias_));
    if (plan_.bias_bytes > 0) next_bias_ += covering_bytes(weight.offset, weight.bytes());
  }
  return biases_.at(id).plain().slice_rows(is_stack ? expert : 0, 1);
}

}  // namespace pintpot
