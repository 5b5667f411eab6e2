#include "checkpoint/weights_header.h"

#include "checkpoint/pytorch/reader.h"
#include "os/memory.h"
#include "pintpot/error.h"
#include "util/json.h"

namespace pintpot {

WeightsHeader read_weights_header(Repository& repository, const std::string& name) {
  if (auto tensors = repository.known_tensors(name)) return {*std::move(tensors)};
  // Enough for most headers, so that a remote file costs one request.
  constexpr uint64_t kStartBytes = 64 * kKiB;
  std::string start = repository.read(name, 0, kStartBytes);
  const std::string source = repository.describe(name);
  if (start.empty()) throw InputError("{} is empty. Download it again", source);
  if (start.starts_with("version https://git-lfs")) {
    throw InputError("{} is a Git LFS pointer, not the weights. Run `git lfs pull` in its folder", source);
  }
  if (start.starts_with("GGUF")) throw InputError("{} is a GGUF file: give its own path as the model", source);
  if (start.starts_with("PK\3\4")) return read_pytorch_zip_header(repository, name);
  if (is_pytorch_legacy(start)) return read_pytorch_legacy_header(repository, name, std::move(start));
  return read_safetensors_header(repository, name, std::move(start));
}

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
