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
  server_ = std::jthread([this] { serve_requests(); });
}

WeightShards::~WeightShards() {
  Request nothing_more{};
  Transfers transfers(ranks_.links());
  for (size_t other = 0; other < ranks_.size(); ++other) {
    if (other != ranks_.rank()) transfers.send(other, kRequestChannel, bytes_of(nothing_more));
  }
}

WeightShards::Piece WeightShards::piece_at(uint32_t file, uint64_t offset, uint64_t end) const {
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
  ThreadPool(ShardPlan::kReaders).run(ShardPlan::kReaders, [&](size_t reader, size_t) {
    for (const ShardPlan::Extent& extent : plan_.extents) {
      // A file's last page may be short, but no weight is.
      const uint64_t least = extent.offset + extent.bytes - kIoAlignment + 1;
      const uint64_t end = std::clamp(files_[extent.file].size(), least, extent.offset + extent.bytes);
      for (uint64_t offset = extent.offset; offset < end;) {
        const auto [bytes, owner, place] = piece_at(extent.file, offset, end);
        if (owner == ranks_.rank() && place / plan_.block_bytes % ShardPlan::kReaders == reader) {
          read_from_disk(extent.file, offset, offset + bytes, pool_.data() + place);
        }
        offset += bytes;
      }
    }
  });
}

const std::byte* WeightShards::read_covering(uint32_t file, uint64_t offset, uint64_t size, std::byte* buffer) const {
  const uint64_t first_page = round_down(offset, kIoAlignment);
  const auto channel = static_cast<int32_t>(kFirstReplyChannel + reads_++ % (Links::kChannels - kFirstReplyChannel));
  const auto over_pieces = [&](const auto& use) {
    for (uint64_t at = offset; at < offset + size;) {
      const Piece piece = piece_at(file, at, offset + size);
      use(piece, at, buffer + (at - first_page));
      at += piece.bytes;
    }
  };
  std::deque<Request> requests;
  Transfers transfers(ranks_.links());
  over_pieces([&](const Piece& piece, uint64_t /*at*/, std::byte* to) {
    if (!piece.owner || piece.owner == ranks_.rank()) return;
    requests.push_back({piece.place, piece.bytes, channel});
    transfers.receive(*piece.owner, channel, {to, piece.bytes});
    transfers.send(*piece.owner, kRequestChannel, bytes_of(requests.back()));
    bytes_gathered_ += piece.bytes;
  });
  // Pieces meet at the edges of pages, so reading whole pages for one leaves the others alone.
  over_pieces([&](const Piece& piece, uint64_t at, std::byte* to) {
    if (piece.owner == ranks_.rank()) std::memcpy(to, pool_.data() + piece.place, piece.bytes);
    if (!piece.owner) read_from_disk(file, at, at + piece.bytes, to - at % kIoAlignment);
  });
  return buffer + (offset - first_page);
}

/// Posts a receive for each rank separately: across machines, MPICH 5.0 hung on receives from any rank.
void WeightShards::serve_requests() const {
  struct Client {
    explicit Client(Links& links, size_t number) : rank(number), receiving(links), replies(links) { listen(); }
    void listen() { receiving.receive(rank, kRequestChannel, bytes_of(request)); }

    size_t rank;
    Request request{};
    Transfers receiving;
    Transfers replies;
  };
  std::list<Client> clients;
  for (size_t other = 0; other < ranks_.size(); ++other) {
    if (other != ranks_.rank()) clients.emplace_back(ranks_.links(), other);
  }
  while (!clients.empty()) {
    // Each round polls only a few clients, in rotation, so that waiting costs little more with many ranks.
    poll_until([&] {
      for (size_t polls = std::min<size_t>(clients.size(), 8); polls > 0; --polls) {
        clients.splice(clients.end(), clients, clients.begin());
        clients.front().replies.have_ended();
        if (clients.front().receiving.have_ended()) return true;
      }
      return false;
    });
    Client& client = clients.front();
    if (client.request.bytes == 0) {
      clients.pop_front();
      continue;
    }
    client.replies.send(client.rank, client.request.channel,
                        {pool_.data() + client.request.place, client.request.bytes});
    client.listen();
  }
}

}  // namespace pintpot
