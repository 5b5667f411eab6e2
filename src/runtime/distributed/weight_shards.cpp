#include "runtime/distributed/weight_shards.h"

#include <cstring>
#include <deque>
#include <list>

#include "runtime/distributed/transfers.h"
#include "util/thread_pool.h"

namespace pintpot {

WeightShards::WeightShards(const ShardPlan& plan, std::span<const File> files, Ranks& ranks)
    : plan_(plan), files_(files), ranks_(ranks), pool_(plan.pool_bytes) {
  fill();
  ranks.barrier();
  server_ = std::jthread([this] { answer_requests(); });
}

WeightShards::~WeightShards() {
  Request nothing_more{};
  Transfers transfers(ranks_.links());
  for (size_t other = 0; other < ranks_.size(); ++other) {
    if (other != ranks_.rank()) transfers.send(other, kAskingChannel, bytes_of(nothing_more));
  }
}

WeightShards::Stretch WeightShards::stretch_at(uint32_t file, uint64_t offset, uint64_t end) const {
  const auto extent = std::ranges::upper_bound(plan_.extents, std::pair(file, offset), {}, [](const auto& one) {
    return std::pair(one.file, one.offset + one.bytes);
  });
  if (extent == plan_.extents.end() || extent->file != file) return {end - offset};
  if (offset < extent->offset) return {std::min(end, extent->offset) - offset};

  const uint64_t at = extent->start + offset - extent->offset;
  const uint64_t within = at % plan_.block_bytes;
  const uint64_t bytes = std::min({end - offset, extent->offset + extent->bytes - offset, plan_.block_bytes - within});
  const std::optional<uint64_t> held = plan_.held_index(at / plan_.block_bytes);
  if (!held) return {bytes};
  return {bytes, *held % ranks_.size(), *held / ranks_.size() * plan_.block_bytes + within};
}

void WeightShards::read_from_disk(uint32_t file, uint64_t offset, uint64_t end, std::byte* buffer) const {
  files_[file].read_covering(offset, end - offset, buffer);
  bytes_read_ += end - offset;
}

void WeightShards::fill() {
  ThreadPool(kShardReaders).run(kShardReaders, [&](size_t reader, size_t) {
    for (const ShardPlan::Extent& extent : plan_.extents) {
      // A file's last page may be short, but no weight is.
      const uint64_t least = extent.offset + extent.bytes - kIoAlignment + 1;
      const uint64_t end = std::clamp(files_[extent.file].size(), least, extent.offset + extent.bytes);
      for (uint64_t offset = extent.offset; offset < end;) {
        const auto [bytes, owner, place] = stretch_at(extent.file, offset, end);
        if (owner == ranks_.rank() && place / plan_.block_bytes % kShardReaders == reader) {
          read_from_disk(extent.file, offset, offset + bytes, pool_.data() + place);
        }
        offset += bytes;
      }
    }
  });
}

const std::byte* WeightShards::read_covering(uint32_t file, uint64_t offset, uint64_t size, std::byte* buffer) const {
  const uint64_t first_page = round_down(offset, kIoAlignment);
  const auto channel = static_cast<int32_t>(kFirstAnswerChannel + reads_++ % (Links::kChannels - kFirstAnswerChannel));
  const auto over_stretches = [&](const auto& use) {
    for (uint64_t at = offset; at < offset + size;) {
      const Stretch stretch = stretch_at(file, at, offset + size);
      use(stretch, at, buffer + (at - first_page));
      at += stretch.bytes;
    }
  };
  std::deque<Request> requests;
  Transfers transfers(ranks_.links());
  over_stretches([&](const Stretch& stretch, uint64_t /*at*/, std::byte* to) {
    if (!stretch.owner || stretch.owner == ranks_.rank()) return;
    requests.push_back({stretch.place, stretch.bytes, channel});
    transfers.receive(*stretch.owner, channel, {to, stretch.bytes});
    transfers.send(*stretch.owner, kAskingChannel, bytes_of(requests.back()));
    bytes_gathered_ += stretch.bytes;
  });
  // Stretches meet at the edges of pages, so reading whole pages for one leaves the others alone.
  over_stretches([&](const Stretch& stretch, uint64_t at, std::byte* to) {
    if (stretch.owner == ranks_.rank()) std::memcpy(to, pool_.data() + stretch.place, stretch.bytes);
    if (!stretch.owner) read_from_disk(file, at, at + stretch.bytes, to - at % kIoAlignment);
  });
  return buffer + (offset - first_page);
}

/// It listens to each rank by name: across machines, MPICH 5.0 hung on receives from any rank.
void WeightShards::answer_requests() const {
  struct Asker {
    explicit Asker(Links& links, size_t number) : rank(number), question(links), answers(links) { listen(); }
    void listen() { question.receive(rank, kAskingChannel, bytes_of(request)); }

    size_t rank;
    Request request{};
    Transfers question;
    Transfers answers;
  };
  std::list<Asker> askers;
  for (size_t other = 0; other < ranks_.size(); ++other) {
    if (other != ranks_.rank()) askers.emplace_back(ranks_.links(), other);
  }
  while (!askers.empty()) {
    // They take turns at the front, a few for each look, so that waiting costs little more with many.
    poll_until([&] {
      for (size_t looks = std::min<size_t>(askers.size(), 8); looks > 0; --looks) {
        askers.splice(askers.end(), askers, askers.begin());
        askers.front().answers.have_ended();
        if (askers.front().question.have_ended()) return true;
      }
      return false;
    });
    Asker& asker = askers.front();
    if (asker.request.bytes == 0) {
      askers.pop_front();
      continue;
    }
    asker.answers.send(asker.rank, asker.request.channel, {pool_.data() + asker.request.place, asker.request.bytes});
    asker.listen();
  }
}

}  // namespace pintpot
