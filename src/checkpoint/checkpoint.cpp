#include "checkpoint/checkpoint.h"

#include <algorithm>

#include "base/memory.h"
#include "checkpoint/discovery.h"
#include "checkpoint/shard_index.h"
#include "checkpoint/weights_header.h"
#include "pintpot/error.h"

namespace pintpot {
namespace {

uint64_t entry_bytes(const TensorMap::value_type& entry) {
  constexpr uint64_t kTreeLinkBytes = 4 * sizeof(void*);
  return heap_bytes(kTreeLinkBytes + sizeof entry) + heap_bytes(entry.first.size() + 1) +
         heap_bytes(entry.second.shape.size() * sizeof(uint64_t));
}

}  // namespace

Checkpoint::Checkpoint(Location location, Kind kind) : location_(std::move(location)) {
  const std::string name = discover_weights(location_, kind);
  const ShardIndex index = is_shard_index(name) ? read_shard_index(repository(), name) : ShardIndex{{{name, {}}}};

  // As in transformers, a shard may hold more than the index says. Where two hold one name, the index decides.
  TensorMap unlisted;
  std::vector<std::string> ambiguous;
  uint64_t working_bytes = 0;
  for (const auto& [file, listed] : index.shards) {
    WeightsHeader header = read_weights_header(repository(), file);
    working_bytes = std::max(working_bytes, header.working_bytes);
    for (auto& entry : header.tensors) {
      entry.second.file = files_.size();
      memory_bytes_ += entry_bytes(entry);
    }
    for (const std::string& tensor : listed) {
      if (tensors_.contains(tensor)) throw InputError("{} lists tensor {} twice", repository().describe(name), tensor);
      if (!tensors_.insert(header.tensors.extract(tensor)).inserted) {
        throw InputError("{} lacks tensor {}, which {} places there", repository().describe(file), tensor, name);
      }
    }
    unlisted.merge(header.tensors);
    for (const auto& [tensor, _] : header.tensors) ambiguous.push_back(tensor);
    files_.push_back(file);
  }
  for (const std::string& tensor : ambiguous) {
    if (tensors_.contains(tensor)) continue;
    throw InputError("{} does not say which of two shards holds tensor {}", repository().describe(name), tensor);
  }
  tensors_.merge(unlisted);
  if (tensors_.empty()) throw InputError("{} holds no tensors", repository().describe(name));
  memory_bytes_ += index.memory_bytes + working_bytes;
}

const StoredTensor* Checkpoint::find(std::string_view name) const {
  const auto found = tensors_.find(name);
  return found == tensors_.end() ? nullptr : &found->second;
}

uint64_t Checkpoint::missing_bytes() const {
  uint64_t total = 0;
  for (const std::string& name : files_) total += repository().missing_bytes(name);
  return total;
}

std::vector<File> Checkpoint::open() const {
  if (const uint64_t bytes = missing_bytes(); bytes > 0) repository().check_space(bytes);
  std::vector<File> opened;
  opened.reserve(files_.size());
  for (const std::string& name : files_)
    opened.push_back(File::open(repository().fetch(name), File::Caching::kUncached));
  return opened;
}

}  // namespace pintpot
