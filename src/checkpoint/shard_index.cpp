#include "checkpoint/shard_index.h"

#include "os/memory.h"
#include "pintpot/error.h"
#include "util/json.h"

namespace pintpot {

ShardIndex read_shard_index(Repository& repository, const std::string& name) {
  constexpr uint64_t kMaxIndexBytes = 128 * kMiB;
  const std::string source = repository.describe(name);
  const std::string text = read_file(repository.fetch(name), kMaxIndexBytes);
  const std::string folder = name.substr(0, name.rfind('/') + 1);

  ShardIndex index;
  const uint64_t walk_bytes = walk_json(text, source, [&](JsonPath path, const Json& shard) {
    if (path.size() != 2 || path[0] != "weight_map") return;
    const std::string file = shard.is_string() ? Path(shard.get<std::string>()).lexically_normal() : Path();
    if (!stays_inside(file)) {
      throw InputError("{}: tensor {} is mapped to {}, which is not a file inside the folder", source, path[1],
                       dump_json(shard));
    }
    index.shards[folder + file].push_back(path[1]);
    index.memory_bytes += 2 * sizeof(std::string) + heap_bytes(path[1].size() + 1);
  });
  index.memory_bytes += text.size() + walk_bytes;

  if (index.shards.empty()) throw InputError("{} has no weight_map, or an empty one", source);
  for (const auto& [shard, _] : index.shards) {
    if (!repository.contains(shard)) throw InputError("{} names the shard {}, which is missing", source, shard);
  }
  return index;
}

}  // namespace pintpot
