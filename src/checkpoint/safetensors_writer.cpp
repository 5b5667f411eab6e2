#include "checkpoint/safetensors_writer.h"

#include <algorithm>
#include <bit>
#include <format>

#include "base/json.h"

// Headers and the index are written as text, because a JSON tree would take several times their memory.
namespace pintpot {
namespace {

void write_header(FileLayout& file) {
  // Wider types first, so that every tensor is aligned.
  std::ranges::stable_sort(file.pieces, std::greater(), [](const auto& p) { return dtype_bits(p.recipe->dtype); });
  std::string text = R"({"__metadata__":{"format":"pt"})";
  for (auto& [name, recipe, offset] : file.pieces) {
    offset = file.bytes;
    file.bytes += recipe->bytes();
    text += std::format(R"(,{}:{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})", dump_json(name),
                        dtype_name(recipe->dtype), dump_json(recipe->shape), offset, file.bytes);
  }
  text += '}';
  text.resize(round_up(text.size(), sizeof(uint64_t)), ' ');
  const auto length = std::bit_cast<std::array<char, sizeof(uint64_t)>>(uint64_t{text.size()});
  file.header = std::string(length.begin(), length.end()) + text;
  for (FileLayout::Piece& piece : file.pieces) piece.offset += file.header.size();
  file.bytes += file.header.size();
}

}  // namespace

std::vector<FileLayout> lay_out_safetensors(const RecipeMap& tensors, std::string_view stem, uint64_t max_shard_bytes) {
  std::vector<FileLayout> files(1);
  uint64_t filled = 0;
  for (const auto& [name, recipe] : tensors) {
    if (filled > 0 && filled + recipe.bytes() > max_shard_bytes) {
      files.emplace_back();
      filled = 0;
    }
    files.back().pieces.push_back({name, &recipe, 0});
    filled += recipe.bytes();
  }
  for (size_t i = 0; i < files.size(); ++i) {
    const std::string numbering = files.size() == 1 ? "" : std::format("-{:05}-of-{:05}", i + 1, files.size());
    files[i].name = std::format("{}{}.safetensors", stem, numbering);
    write_header(files[i]);
  }
  return files;
}

std::string shard_index_text(std::span<const FileLayout> shards) {
  uint64_t total = 0;
  std::string entries;
  for (const FileLayout& shard : shards) {
    total += shard.bytes - shard.header.size();
    for (const FileLayout::Piece& piece : shard.pieces) {
      entries +=
          std::format("{}\n    {}: {}", entries.empty() ? "" : ",", dump_json(piece.name), dump_json(shard.name));
    }
  }
  return std::format("{{\n  \"metadata\": {{\"total_size\": {}}},\n  \"weight_map\": {{{}\n  }}\n}}\n", total, entries);
}

}  // namespace pintpot
