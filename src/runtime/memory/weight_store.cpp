#include "runtime/memory/weight_store.h"

#include "backends/cpu/arrange.h"
#include "backends/cpu/decode.h"
#include "pintpot/error.h"

namespace pintpot {

WeightStore::WeightStore(const std::vector<Weight>& weights, const WeightPlan& plan, std::vector<File> files)
    : weights_(weights),
      plan_(plan),
      files_(std::move(files)),
      mapped_files_(std::span(files_).first(plan.mapped ? files_.size() : 0)),
      resident_(plan.mapped ? 0 : plan.resident_bytes - plan.experts.bytes()),
      ring_(plan.ring_bytes()),
      loaded_(weights.size()),
      experts_(weights, plan.experts, std::bind_front(&WeightStore::fetch, this), loaded_) {
  if (plan.mapped) {
    for (WeightId id = 0; id < weights.size(); ++id) {
      const Weight& weight = weights[id];
      if (plan.homes[id].panels > 0 || plan.experts.has(id)) continue;
      mapped_files_[weight.file].expect_scattered_reads(weight.offset,
                                                        ranges_of(weight, {0, weight.rows})[kCodes].bytes);
    }
  }
  for (WeightId id = 0; id < weights.size(); ++id) {
    loaded_[id].reserve(plan.homes[id].resident_panels);
    ends_.push_back(plan.homes[id].panels);
  }
  for (size_t slot = 0; slot < plan.ring_slots; ++slot) free_slots_.push_back(ring_.data() + slot * plan.slot_bytes);
  readers_ = start_threads(plan.readers, [this](const std::stop_token& stop, size_t) { read_ahead(stop); });
}

std::byte* WeightStore::resident_buffer(WeightId id, size_t panel) const {
  return resident_.data() + plan_.homes[id].offset + panel * plan_.homes[id].resident_panel_bytes;
}

WeightStore::Run WeightStore::take_panel(std::deque<Run>& runs) {
  const Run front = runs.front();
  if (++runs.front().first == front.end) runs.pop_front();
  return front;
}

void WeightStore::begin_pass(std::span<const WeightId> visits) {
  std::deque<Run> runs;
  std::vector<size_t> expected(loaded_.size());
  std::ranges::transform(loaded_, expected.begin(), &std::vector<Panel>::size);
  std::vector<size_t> ends = ends_;
  for (int lap = 0; lap < 2; ++lap) {
    for (const WeightId id : visits) {
      const WeightHome& home = plan_.homes[id];
      if (expected[id] < ends[id]) runs.push_back({id, expected[id], ends[id]});
      ends[id] = home.panels - home.gpu_panels;
      expected[id] = home.resident_panels;
    }
  }

  std::unique_lock lock(mutex_);
  // Keep the reads ahead that match this pass.
  size_t right = 0;
  for (; right < transfers_.size() && !runs.empty(); ++right, take_panel(runs)) {
    if (transfers_[right].weight != runs.front().weight || transfers_[right].panel != runs.front().first) break;
  }
  upcoming_.clear();
  while (transfers_.size() > right) {
    arrived_.wait(lock, [&] { return transfers_.back().done; });
    if (transfers_.back().slot != nullptr) free_slots_.push_back(transfers_.back().slot);
    transfers_.pop_back();
  }
  upcoming_ = std::move(runs);
  if (!upcoming_.empty()) readable_.notify_all();
}

void WeightStore::read_ahead(const std::stop_token& stop) {
  const auto can_read = [&] {
    return !upcoming_.empty() &&
           (!free_slots_.empty() || !needs_slot(upcoming_.front().weight, upcoming_.front().first));
  };
  std::unique_lock lock(mutex_);
  while (readable_.wait(lock, stop, can_read) && !stop.stop_requested()) {
    const Run run = take_panel(upcoming_);
    Transfer& transfer = transfers_.emplace_back(run.weight, run.first, nullptr);
    if (needs_slot(run.weight, run.first)) {
      transfer.slot = free_slots_.back();
      free_slots_.pop_back();
    }
    lock.unlock();
    try {
      read(transfer);
      lock.lock();
    } catch (...) {
      lock.lock();
      failure_ = std::current_exception();
    }
    transfer.done = true;
    arrived_.notify_one();
  }
}

Panel WeightStore::read(const StoredMatrix& matrix, const Rectangle& part, std::byte* buffer) const {
  const PlaneRanges ranges = ranges_of(matrix, part);
  std::array<const std::byte*, kPlaneCount> data = {};
  for (size_t plane = 0; plane < kPlaneCount; ++plane) {
    const auto& [file, offset, bytes, _] = ranges[plane];
    if (bytes == 0) continue;
    if (plan_.mapped) {
      data[plane] = mapped_files_.find(file, offset, bytes);
      continue;
    }
    if (shards_) {
      data[plane] = shards_->read_covering(file, offset, bytes, buffer);
    } else {
      data[plane] = files_[file].read_covering(offset, bytes, buffer);
      bytes_read_ += bytes;
    }
    buffer += covering_bytes(offset, bytes);
  }
  return {matrix, part, data};
}

/// Like read(), but also faults in the pages of a mapped file.
Panel WeightStore::fetch(WeightId id, const StoredMatrix& matrix, const Rectangle& part, std::byte* buffer) const {
  const Panel panel = read(matrix, part, buffer);
  if (!plan_.mapped) return panel;
  for (const auto& [file, offset, bytes, _] : ranges_of(matrix, part)) {
    if (bytes > 0 && !mapped_files_[file].populate(offset, bytes)) {
      throw Error("cannot read {} from {}: the file has shrunk, or its disk failed", weights_[id].name,
                  files_[file].path().string());
    }
    bytes_read_ += bytes;
  }
  return panel;
}

void WeightStore::read(Transfer& transfer) {
  const WeightId id = transfer.weight;
  const bool stays = transfer.slot == nullptr && !plan_.mapped;
  transfer.stored = fetch(id, weights_[id], plan_.homes[id].part(weights_[id], transfer.panel),
                          stays ? resident_buffer(id, transfer.panel) : transfer.slot);
}

/// Waits for the weight's next panel, lists it and the later ones that have arrived, and returns their number.
size_t WeightStore::await_arrivals(WeightId id) {
  std::unique_lock lock(mutex_);
  arrived_.wait(lock, [&] { return !transfers_.empty() && transfers_.front().done; });
  if (failure_) std::rethrow_exception(failure_);
  arrivals_.clear();
  size_t slots = 0;
  for (const Transfer& transfer : transfers_) {
    // Leave most of the ring to the readers.
    if (!transfer.done || (transfer.slot != nullptr && ++slots > ceil_div(plan_.ring_slots, 4))) break;
    arrivals_.push_back(transfer.stored);
    if (transfer.slot == nullptr) loaded_[id].push_back(transfer.stored);
    if (transfer.panel + 1 == ends_[id] || plan_.homes[id].form) break;
  }
  return arrivals_.size();
}

void WeightStore::release(size_t transfers) {
  const std::scoped_lock lock(mutex_);
  for (; transfers > 0; --transfers, transfers_.pop_front()) {
    if (transfers_.front().slot == nullptr) continue;
    free_slots_.push_back(transfers_.front().slot);
    readable_.notify_one();
  }
}

void WeightStore::visit_arranged(WeightId id, size_t panel, const Workers& workers, Use use) {
  const WeightHome& home = plan_.homes[id];
  const Panel& stored = arrivals_.front();
  if (!is_streamed(id, panel)) {
    loaded_[id].push_back(cpu::arrange(stored, *home.form, resident_buffer(id, panel), false, workers));
    release(1);
    return use({&loaded_[id].back(), 1});
  }
  std::byte* memory = ring_.data() + plan_.ring_slots * plan_.slot_bytes;
  for (size_t row = 0; row < stored.rows; row += home.arranged_rows) {
    const Panel some = stored.slice_rows(row, std::min(home.arranged_rows, stored.rows - row));
    const Panel arranged = cpu::arrange(some, *home.form, memory, row > 0, workers);
    if (row + some.rows == stored.rows) release(1);
    use({&arranged, 1});
  }
}

void WeightStore::visit(WeightId id, const Workers& workers, Use use) {
  const WeightHome& home = plan_.homes[id];
  const std::vector<Panel>& loaded = loaded_[id];
  const size_t together = home.panel_columns < weights_[id].columns ? 1 : loaded.size();
  for (size_t panel = 0; panel < loaded.size(); panel += together) use({&loaded[panel], together});
  for (size_t panel = loaded.size(); panel < ends_[id]; panel += arrivals_.size()) {
    const size_t transfers = await_arrivals(id);
    if (home.form) {
      visit_arranged(id, panel, workers, use);
    } else {
      use(arrivals_);
      release(transfers);
    }
  }
  ends_[id] = home.panels - home.gpu_panels;
}

void WeightStore::copy_row(WeightId id, size_t row, const Matrix& out, std::span<std::byte> buffer) const {
  const Weight& weight = weights_[id];
  const WeightHome& home = plan_.homes[id];
  if (!home.form && row < loaded_[id].size() * home.panel_rows) {
    return cpu::decode(loaded_[id][row / home.panel_rows].slice_rows(row % home.panel_rows, 1), out);
  }
  const Rectangle part{row, 1, 0, weight.columns};
  if (weight.encoding) {
    uint64_t room = 0;
    for (const PlaneRange& range : ranges_of(weight, part)) room += covering_bytes(range.offset, range.bytes);
    if (room > buffer.size()) throw InputError("{}: rows cannot be looked up in its encoding", weight.name);
    return cpu::decode(read(weight, part, buffer.data()), out);
  }
  const size_t element = dtype_bytes(weight.dtype);
  const size_t step = (buffer.size() - kIoAlignment) / element;
  for (size_t first = 0; first < weight.columns; first += step) {
    const size_t count = std::min(step, weight.columns - first);
    const StoredMatrix run{weight.dtype, 1, count, weight.file,
                           weight.offset + (row * weight.columns + first) * element};
    cpu::decode(read(run, {0, 1, 0, count}, buffer.data()), out.slice_columns(first, count));
  }
}

}  // namespace pintpot
