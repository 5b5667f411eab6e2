#include "checkpoint/safetensors_writer.h"

#include <algorithm>
#include <bit>
#include <format>

#include "checkpoint/encoder.h"
#include "pintpot/error.h"
#include "util/json.h"

// Headers and the index are written as text, because a JSON tree would take several times their memory.
namespace pintpot {
namespace {

/// Separates a stack's name from a slice number. It sorts first, so that a stack's slices stay adjacent.
constexpr char kSliceMark = '\0';

std::string_view written_name(std::string_view name) { return name.substr(0, name.find(kSliceMark)); }

/// The tensors that begin with piece `index`: none if it is a later slice of a stack.
std::vector<Encoder::Part> parts_of(std::span<const FileLayout::Piece> pieces, size_t index) {
  const Recipe& recipe = *pieces[index].recipe;
  const std::string_view name = written_name(pieces[index].name);
  if (recipe.encoder) return recipe.encoder->parts(name);
  Shape shape = recipe.shape;
  if (name != pieces[index].name) {
    if (index > 0 && written_name(pieces[index - 1].name) == name) return {};
    size_t count = 0;
    for (; index + count < pieces.size() && written_name(pieces[index + count].name) == name; ++count) {
      const FileLayout::Piece& slice = pieces[index + count];
      if (slice.name != name_in_stack(name, std::to_string(count)) || slice.recipe->dtype != recipe.dtype ||
          slice.recipe->shape != recipe.shape) {
        throw InputError("part {} of {} is missing, or differs from the first in its shape or type", count, name);
      }
    }
    shape.insert(shape.begin(), count);
  }
  return {{std::string(name), recipe.dtype, shape}};
}

size_t alignment_bits(const FileLayout::Piece& piece) {
  if (!piece.recipe->encoder) return dtype_bits(piece.recipe->dtype);
  return piece.recipe->bytes() % sizeof(float) == 0 ? 32 : 8;
}

void write_header(FileLayout& file) {
  // Wider types first, so that every tensor is aligned.
  std::ranges::stable_sort(file.pieces, std::greater(), alignment_bits);
  std::string text = R"({"__metadata__":{"format":"pt"})";
  for (size_t i = 0; i < file.pieces.size(); ++i) {
    const std::vector<Encoder::Part> parts = parts_of(file.pieces, i);
    FileLayout::Piece& piece = file.pieces[i];
    piece.offset = parts.empty() ? file.pieces[i - 1].offset + piece.recipe->bytes() : file.bytes;
    for (const auto& [name, dtype, shape] : parts) {
      const uint64_t offset = file.bytes;
      file.bytes += element_count(shape) * dtype_bits(dtype) / 8;
      text += std::format(R"(,{}:{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})", dump_json(name),
                          dtype_name(dtype), dump_json(shape), offset, file.bytes);
    }
  }
  text += '}';
  text.resize(round_up(text.size(), sizeof(uint64_t)), ' ');
  const auto length = std::bit_cast<std::array<char, sizeof(uint64_t)>>(uint64_t{text.size()});
  file.header = std::string(length.begin(), length.end()) + text;
  for (FileLayout::Piece& piece : file.pieces) piece.offset += file.header.size();
  file.bytes += file.header.size();
}

}  // namespace

std::string name_in_stack(std::string_view stack, std::string_view number) {
  return std::format("{}{}{:0>10}", stack, kSliceMark, number);
}

std::vector<FileLayout> lay_out_safetensors(const RecipeMap& tensors, std::string_view stem, uint64_t max_shard_bytes) {
  std::vector<FileLayout> files(1);
  uint64_t filled = 0;
  for (auto next = tensors.begin(); next != tensors.end();) {
    const std::string_view name = written_name(next->first);
    uint64_t bytes = 0;
    auto end = next;
    for (; end != tensors.end() && written_name(end->first) == name; ++end) bytes += end->second.bytes();
    if (filled > 0 && filled + bytes > max_shard_bytes) {
      files.emplace_back();
      filled = 0;
    }
    for (; next != end; ++next) files.back().pieces.push_back({next->first, &next->second, 0});
    filled += bytes;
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
    for (size_t i = 0; i < shard.pieces.size(); ++i) {
      for (const Encoder::Part& part : parts_of(shard.pieces, i)) {
        entries +=
            std::format("{}\n    {}: {}", entries.empty() ? "" : ",", dump_json(part.name), dump_json(shard.name));
      }
    }
  }
  return std::format("{{\n  \"metadata\": {{\"total_size\": {}}},\n  \"weight_map\": {{{}\n  }}\n}}\n", total, entries);
}

}  // namespace pintpot
