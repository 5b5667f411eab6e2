#include "runtime/distributed/parameter_exchange.h"

#include <cstring>
#include <thread>

#include "ops/cross_entropy.h"
#include "runtime/distributed/transfers.h"

namespace pintpot {
namespace {

/// The position after a program's last node that adds to a gradient, and after its copy to the scratch file.
struct LastUse {
  size_t added = 0;
  size_t stored = 0;

  void extend(const LastUse& other) { *this = {std::max(added, other.added), std::max(stored, other.stored)}; }
};

std::vector<LastUse> last_uses(const Graph& program, const TrainingPlan& layout) {
  std::vector<LastUse> uses(layout.parameter_offsets.size());
  const auto use_value = [&](ValueId id, const LastUse& use) {
    if (id == kNoValue) return;
    const auto& parameter = program.values[id].parameter;
    if (parameter && parameter->part == Part::kGradients) uses[parameter->index].extend(use);
  };
  for (size_t at = 0; at < program.nodes.size(); ++at) {
    const Node& node = program.nodes[at];
    for (const ValueId id : node.outputs) use_value(id, {at + 1});
    if (!node.parameter) continue;
    uses[*node.parameter].extend({at + 1});
    const auto* head = node.op.as<op::HeadGradient>();
    if (head != nullptr && head->trains_bias) uses[*node.parameter + 1].extend({at + 1});
  }
  for (const Move& move : layout.training.moves) use_value(move.value, {0, move.position});
  return uses;
}

/// Calls `use` for each part of a range that lies in one chunk, with the bytes that come before it.
void over_chunk_parts(RegionPlace place, uint64_t bytes, FunctionRef<void(RegionPlace, uint64_t, uint64_t)> use) {
  for (uint64_t done = 0; done < bytes;) {
    const uint64_t count = std::min(bytes - done, kChunkBytes - (place.offset + done) % kChunkBytes);
    use({place.region, place.offset + done}, count, done);
    done += count;
  }
}

}  // namespace

std::vector<ParameterExchange::Stripe> ParameterExchange::stripes_in_order(const Graph& training,
                                                                           const TrainingPlan& layout) {
  if (layout.ranks == 1) return {};
  const uint64_t stripe_bytes = layout.ranks * kChunkBytes;
  const std::vector<LastUse> uses = last_uses(training, layout);
  std::vector<uint64_t> edges = layout.parameter_offsets;
  edges.push_back(layout.part_bytes());
  std::ranges::sort(edges);

  std::vector<std::pair<LastUse, uint64_t>> stripes;
  for (uint64_t offset = 0; offset < layout.part_bytes(); offset += stripe_bytes)
    stripes.emplace_back(LastUse(), offset);
  for (size_t index = 0; index < uses.size(); ++index) {
    const uint64_t begin = layout.parameter_offsets[index], end = *std::ranges::upper_bound(edges, begin);
    for (size_t i = begin / stripe_bytes; i < ceil_div(end, stripe_bytes); ++i) stripes[i].first.extend(uses[index]);
  }
  // When a copy ends depends on the plan, so it must not affect the order, which all ranks share.
  std::ranges::stable_sort(stripes, {}, [](const auto& stripe) { return stripe.first.added; });
  std::vector<Stripe> ordered;
  ordered.reserve(stripes.size());
  for (const auto& [use, offset] : stripes) ordered.push_back({offset, std::max(use.added, use.stored)});
  return ordered;
}

ParameterExchange::ParameterExchange(const Graph& training, const TrainingPlan& layout, Regions& regions, Ranks& ranks)
    : layout_(layout),
      regions_(regions),
      ranks_(ranks),
      stripes_(stripes_in_order(training, layout)),
      buffers_(layout.exchange_bytes()) {}

void ParameterExchange::deferring_failure(FunctionRef<void()> body) {
  try {
    body();
  } catch (...) {
    failure_ = std::current_exception();
  }
}

void ParameterExchange::throw_failure() {
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

std::span<std::byte> ParameterExchange::load(Part part, const Stripe& stripe, size_t owner, std::byte* buffer) {
  const uint64_t offset = stripe.offset + owner * kChunkBytes, bytes = layout_.chunk_bytes_at(offset);
  if (bytes > 0) deferring_failure([&] { buffer = regions_.view({static_cast<size_t>(part), offset}, bytes, buffer); });
  return {buffer, bytes};
}

void ParameterExchange::keep(Part part, const Stripe& stripe, size_t owner, std::byte* buffer) {
  const uint64_t offset = stripe.offset + owner * kChunkBytes, bytes = layout_.chunk_bytes_at(offset);
  if (bytes > 0) deferring_failure([&] { regions_.save({static_cast<size_t>(part), offset}, bytes, buffer); });
}

/// Reduce-scatter. The owner adds the previous rank's gradients first, then those of the rank before that, and so on.
/// So in each round every rank sends one chunk and receives one.
void ParameterExchange::sum(const Stripe& stripe) {
  const size_t size = ranks_.size(), own = ranks_.rank();
  const std::span<std::byte> total = load(Part::kGradients, stripe, own, buffer_at(0));
  for (size_t round = 1; round < size; ++round) {
    const size_t to = (own + round) % size, from = (own + size - round) % size;
    const std::span<std::byte> theirs = load(Part::kGradients, stripe, to, buffer_at(1));
    Transfers(ranks_.links())
        .receive(from, kParameterChannel, {buffer_at(2), total.size()})
        .send(to, kParameterChannel, theirs)
        .wait();
    auto* sums = reinterpret_cast<float*>(total.data());
    const auto* terms = reinterpret_cast<const float*>(buffer_at(2));
    for (size_t i = 0; i < total.size() / sizeof(float); ++i) sums[i] += terms[i];
    std::memset(theirs.data(), 0, theirs.size());
    keep(Part::kGradients, stripe, to, buffer_at(1));
  }
  keep(Part::kGradients, stripe, own, buffer_at(0));
}

void ParameterExchange::sum_gradients_during(FunctionRef<void()> passes) {
  if (ranks_.size() == 1) return passes();
  ranks_.barrier();
  final_stripes_ = 0;
  std::jthread summing([&] {
    for (size_t next = 0; next < stripes_.size(); ++next) {
      final_stripes_.wait(next);
      sum(stripes_[next]);
    }
  });
  try {
    passes();
  } catch (...) {
    reach(SIZE_MAX);
    throw;
  }
  reach(SIZE_MAX);
  summing.join();
  throw_failure();
}

void ParameterExchange::reach(size_t position) {
  size_t count = final_stripes_;
  while (count < stripes_.size() && stripes_[count].final_at <= position) ++count;
  if (final_stripes_.exchange(count) != count) final_stripes_.notify_one();
}

void ParameterExchange::broadcast_values() {
  ranks_.barrier();
  const size_t size = ranks_.size(), own = ranks_.rank();
  for (const Stripe& stripe : stripes_) {
    const std::span<std::byte> ours = load(Part::kValues, stripe, own, buffer_at(0));
    for (size_t round = 1; round < size; ++round) {
      const size_t to = (own + round) % size, from = (own + size - round) % size;
      const RegionPlace place{static_cast<size_t>(Part::kValues), stripe.offset + from * kChunkBytes};
      const uint64_t bytes = layout_.chunk_bytes_at(place.offset);
      std::byte* home = regions_.resident(place, bytes);
      Transfers(ranks_.links())
          .receive(from, kParameterChannel, {home != nullptr ? home : buffer_at(1), bytes})
          .send(to, kParameterChannel, ours)
          .wait();
      keep(Part::kValues, stripe, from, buffer_at(1));
    }
  }
  throw_failure();
}

void ParameterExchange::lead(FunctionRef<void()> body) {
  ranks_.barrier();
  ranks_.together([&] {
    if (!ranks_.is_first()) return follow_leader();
    leads_ = true;
    deferring_failure(body);
    leads_ = false;
    for (size_t rank = 1; rank < ranks_.size(); ++rank) command(rank, {}, nullptr);
    throw_failure();
  });
}

void ParameterExchange::command(size_t rank, Command command, std::byte* data) {
  if (rank == ranks_.rank()) {
    const RegionPlace place = layout_.at_owner(command.place);
    std::byte* kept = regions_.view(place, command.bytes, buffer_at(0));
    std::memcpy(command.saves ? kept : data, command.saves ? data : kept, command.bytes);
    if (command.saves) regions_.save(place, command.bytes, buffer_at(0));
    return;
  }
  Transfers transfers(ranks_.links());
  transfers.send(rank, kParameterChannel, bytes_of(command));
  if (command.saves) {
    transfers.send(rank, kParameterChannel, {data, command.bytes});
  } else if (command.bytes > 0) {
    transfers.receive(rank, kParameterChannel, {data, command.bytes});
  }
}

void ParameterExchange::follow_leader() {
  while (true) {
    Command command{};
    Transfers(ranks_.links()).receive(0, kParameterChannel, bytes_of(command)).wait();
    if (command.bytes == 0) return throw_failure();
    const RegionPlace place = layout_.at_owner(command.place);
    std::span data(buffer_at(0), command.bytes);
    deferring_failure([&] { data = {regions_.view(place, command.bytes, buffer_at(0)), command.bytes}; });
    if (command.saves) {
      Transfers(ranks_.links()).receive(0, kParameterChannel, data).wait();
      deferring_failure([&] { regions_.save(place, command.bytes, buffer_at(0)); });
    } else {
      Transfers(ranks_.links()).send(0, kParameterChannel, data).wait();
    }
  }
}

std::byte* ParameterExchange::view(RegionPlace place, uint64_t bytes, std::byte* buffer) {
  if (!layout_.is_sharded(place.region)) return regions_.view(place, bytes, buffer);
  std::byte* data = buffer + place.offset % kIoAlignment;
  over_chunk_parts(place, bytes, [&](RegionPlace part, uint64_t count, uint64_t before) {
    command(layout_.owner_of(part.offset), {part, count, false}, data + before);
  });
  return data;
}

void ParameterExchange::save(RegionPlace place, uint64_t bytes, std::byte* buffer) {
  const bool is_sharded = layout_.is_sharded(place.region);
  if (!is_sharded) regions_.save(place, bytes, buffer);
  if (!leads_) return;
  std::byte* home = is_sharded ? nullptr : regions_.resident(place, bytes);
  std::byte* data = home != nullptr ? home : buffer + place.offset % kIoAlignment;
  over_chunk_parts(place, bytes, [&](RegionPlace part, uint64_t count, uint64_t before) {
    for (size_t rank = 0; rank < ranks_.size(); ++rank) {
      const bool keeps = is_sharded ? rank == layout_.owner_of(part.offset) : rank != ranks_.rank();
      if (keeps) command(rank, {part, count, true}, data + before);
    }
  });
}

}  // namespace pintpot
