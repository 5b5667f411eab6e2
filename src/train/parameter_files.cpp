#include "train/parameter_files.h"

#include <hwy/base.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>

#include "checkpoint/safetensors_writer.h"
#include "pintpot/error.h"

namespace pintpot {
namespace {

constexpr size_t kBlockElements = 128 * kKiB;

template <class Stored>
void widen(const std::byte* bytes, std::span<float> floats) {
  for (size_t i = 0; i < floats.size(); ++i) {
    Stored value;
    std::memcpy(&value, bytes + i * sizeof(value), sizeof(value));
    floats[i] = hwy::ConvertScalarTo<float>(value);
  }
}

}  // namespace

/// A parameter has two entries. Each is held as itself, in up to two maps, and twice in the header's text.
uint64_t parameter_file_bytes(std::span<const Parameter> parameters) {
  uint64_t bytes = FileAppender::kMemoryBytes + parameters.size() * 3 * kKiB;
  for (const Parameter& parameter : parameters) {
    if (parameter.role == Parameter::Role::kTokenRows) bytes += parameter.elements() * sizeof(float);
  }
  return bytes;
}

uint64_t write_parameters(Trainer& trainer, std::span<const Parameter> parameters,
                          const std::vector<ParameterEntry>& entries, const File& file) {
  RecipeMap tensors;
  std::map<std::string_view, const ParameterEntry*> by_name;
  for (const ParameterEntry& entry : entries) {
    tensors.emplace(entry.name, StoredTensor{.dtype = DType::kF32, .shape = parameters[entry.parameter].shape});
    by_name.emplace(entry.name, &entry);
  }
  const FileLayout layout = std::move(lay_out_safetensors(tensors, "", UINT64_MAX).front());

  FileAppender appender(file);
  appender.append(std::as_bytes(std::span(layout.header)));
  for (const FileLayout::Piece& piece : layout.pieces) {
    const ParameterEntry& entry = *by_name.at(piece.name);
    trainer.read(entry.parameter, entry.part, [&](size_t, std::span<const float> run) {
      std::vector<float> whole_rows;
      if (entry.adds_base_rows) {
        whole_rows.assign(run.begin(), run.end());
        trainer.add_base_rows(entry.parameter, 1, whole_rows);
        run = whole_rows;
      }
      if (!std::ranges::all_of(run, [](float value) { return std::isfinite(value); })) {
        throw Error("{} is no longer finite: lower --learning-rate", entry.name);
      }
      appender.append(std::as_bytes(run));
    });
  }
  appender.finish();
  return layout.bytes;
}

void read_parameter(Trainer& trainer, size_t parameter, Part part, const StoredTensor& tensor,
                    std::span<const File> files) {
  const size_t size = dtype_bytes(tensor.dtype);
  const auto convert = tensor.dtype == DType::kF32   ? widen<float>
                       : tensor.dtype == DType::kF16 ? widen<hwy::float16_t>
                                                     : widen<hwy::bfloat16_t>;
  const Mapping buffer(kBlockElements * size + 2 * kIoAlignment);
  trainer.write(parameter, part, [&](size_t first, std::span<float> run) {
    for (size_t done = 0; done < run.size(); done += kBlockElements) {
      const std::span<float> block = run.subspan(done, std::min(kBlockElements, run.size() - done));
      convert(
          files[tensor.file].read_covering(tensor.offset + (first + done) * size, block.size() * size, buffer.data()),
          block);
    }
  });
}

}  // namespace pintpot
