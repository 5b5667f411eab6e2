#include "checkpoint/checkpoint.h"

#include <algorithm>
#include <array>

#include "checkpoint/config.h"
#include "checkpoint/discovery.h"
#include "checkpoint/pytorch/reader.h"
#include "checkpoint/weights_header.h"
#include "os/machine.h"
#include "os/memory.h"
#include "os/paths.h"
#include "pintpot/error.h"

namespace pintpot {
namespace {

/// Room for a ZipGuess is always counted, so that the total is the same before and after the download.
uint64_t entry_bytes(const std::string& name, const StoredTensor& tensor) {
  return map_node_bytes<TensorMap>() + heap_bytes(name.size() + 1) +
         heap_bytes(tensor.shape.size() * sizeof(uint64_t)) + 2 * sizeof(ZipGuess);
}

/// Some writers list tied matrices and computed buffers in the index, but omit them from the shard files.
bool needs_no_storing(Repository& repository, std::string_view name) {
  const auto ends_name = [&](std::string_view ending) { return name.ends_with(ending); };
  if (ends_name(".inv_freq")) return true;
  if (std::ranges::none_of(std::array{"lm_head.weight", "embed_out.weight", "embed_tokens.weight"}, ends_name)) {
    return false;
  }
  const auto path = repository.fetch_if_present("config.json");
  const Config config = path ? Config(*path) : Config();
  constexpr const char* kTie = "tie_word_embeddings";
  // An encoder and its decoder share their embedding, whether or not the head is tied.
  return ends_name("coder.embed_tokens.weight") || config.get(kTie, true) ||
         config.get("text_config", Config()).get(kTie, false);
}

/// Moves the tensors out of the headers. A shard file may hold tensors that the index omits or assigns to another file.
/// If two files hold one name, the index decides.
TensorMap join_shards(Repository& repository, const std::string& index_name, const ShardIndex& index,
                      std::vector<WeightsHeader>& headers) {
  const std::string source = repository.describe(index_name);
  TensorMap tensors;
  auto header = headers.begin();
  for (const auto& [_, listed] : index.shards) {
    for (const std::string& name : listed) {
      if (tensors.contains(name)) throw InputError("{} lists tensor {} twice", source, name);
      tensors.insert(header->tensors.extract(name));
    }
    ++header;
  }
  TensorMap unlisted;
  for (WeightsHeader& shard : headers) {
    unlisted.merge(shard.tensors);
    for (const auto& [name, _] : shard.tensors) {
      if (!tensors.contains(name)) {
        throw InputError("{} does not say which of two shards holds tensor {}", source, name);
      }
    }
  }
  tensors.merge(unlisted);
  for (const auto& [file, listed] : index.shards) {
    for (const std::string& name : listed) {
      if (tensors.contains(name) || needs_no_storing(repository, name)) continue;
      throw InputError("{} lacks tensor {}, which {} places there", repository.describe(file), name, index_name);
    }
  }
  if (tensors.empty()) throw InputError("{} holds no tensors", source);
  return tensors;
}

}  // namespace

Checkpoint::Checkpoint(Location location, Kind kind) : location_(std::move(location)) {
  const std::string name = discover_weights(location_, kind);
  const ShardIndex index = is_shard_index(name) ? read_shard_index(repository(), name) : ShardIndex{{{name, {}}}};

  std::vector<WeightsHeader> headers;
  uint64_t working_bytes = 0;
  for (const auto& [file, _] : index.shards) {
    WeightsHeader& header = headers.emplace_back(read_weights_header(repository(), file));
    for (auto& [key, tensor] : header.tensors) {
      tensor.file = files_.size();
      // A strided tensor is stored twice more: in the header's strides, and in views_.
      memory_bytes_ += entry_bytes(key, tensor) * (header.strides.contains(key) ? 3 : 1);
    }
    working_bytes = std::max(working_bytes, header.working_bytes);
    files_.push_back(file);
    guesses_.push_back(std::move(header.guesses));
  }
  tensors_ = join_shards(repository(), name, index, headers);
  memory_bytes_ += index.memory_bytes + working_bytes;

  for (auto& [key, tensor] : tensors_) {
    const auto& strides = headers[tensor.file].strides;
    if (const auto found = strides.find(key); found != strides.end()) move_to_scratch(tensor, found->second);
  }
  if (!views_.empty()) {
    files_.push_back(name + " (tensors put in row-major order)");
    memory_bytes_ += row_major_working_bytes();
  }
  if (kind == Kind::kModel) quantization_ = fold_quantized(repository(), stored_files(), tensors_);
  memory_bytes_ += quantization_.memory_bytes;
}

void Checkpoint::move_to_scratch(StoredTensor& tensor, const Shape& strides) {
  views_.push_back({tensor, strides});
  tensor.file = stored_files().size();
  tensor.offset = scratch_bytes_;
  scratch_bytes_ += tensor.bytes;
}

const StoredTensor* Checkpoint::find(std::string_view name) const {
  const auto found = tensors_.find(name);
  return found == tensors_.end() ? nullptr : &found->second;
}

uint64_t Checkpoint::missing_bytes() const {
  uint64_t total = 0;
  for (const std::string& name : stored_files()) total += repository().missing_bytes(name);
  return total;
}

uint64_t Checkpoint::file_bytes() const {
  uint64_t total = round_up(scratch_bytes_, kIoAlignment);
  for (const std::string& name : stored_files()) total += round_up(repository().size(name), kIoAlignment);
  return total;
}

std::vector<File> Checkpoint::open(const std::optional<std::string>& scratch) const {
  if (const uint64_t bytes = missing_bytes(); bytes > 0) repository().check_space(bytes);
  const Path folder = views_.empty() ? Path() : scratch_folder(scratch);
  if (!views_.empty()) require_disk_space(folder, scratch_bytes_, "putting tensors in order", "change --scratch");

  std::vector<File> opened;
  for (const std::string& name : stored_files()) {
    const Path path = repository().fetch(name);
    confirm_guesses(repository(), name, guesses_[opened.size()]);
    opened.push_back(File::open(path, File::Caching::kUncached));
    // Throws if what was just opened is no longer the file whose header was read.
    repository().fetch(name);
  }
  if (!views_.empty()) opened.push_back(copy_row_major(views_, opened, folder));
  quantization_.check(repository(), opened);
  return opened;
}

}  // namespace pintpot
