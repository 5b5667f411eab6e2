
#include <algorithm>
#include <cstring>

#include "checkpoint/weights_header.h"
#include "pintpot/error.h"
#include "util/json.h"

namespace pintpot {
namespace {

constexpr uint64_t kLengthBytes = sizeof(uint64_t);
constexpr uint64_t kMaxHeaderBytes = 100'000'000;

/// Turns the values of a header into tensors, with offsets counted from the start of the data.
class EntryReader {
 public:
  EntryReader(const std::string& source, TensorMap& tensors) : source_(source), tensors_(tensors) {}

  void visit(JsonPath path, const Json& value) {
    if (path.empty()) {
      if (!value.is_object()) throw InputError("{}: the header is not a JSON object", source_);
    } else if (path[0] == "__metadata__") {
      return;
    } else if (path.size() == 1) {
      finish();
      entry_ = Entry{path[0]};
    } else if (path[1] == "dtype") {
      entry_->dtype = value.is_string() ? dtype_from_name(value.get_ref<const std::string&>()) : std::nullopt;
      if (!entry_->dtype) fail(std::format("has the unknown dtype {:.40}", dump_json(value)));
    } else if (path[1] == "shape") {
      read_numbers(path, value, entry_->shape);
    } else if (path[1] == "data_offsets") {
      read_numbers(path, value, entry_->range);
    }
  }

  /// Checks and stores the entry being read.
  void finish() {
    if (!entry_) return;
    auto& [name, dtype, shape, range] = *entry_;
    if (!dtype || !shape || !range) fail("needs a dtype, a shape and data_offsets");
    if (range->size() != 2 || range->front() > range->back()) fail("has the data_offsets " + format_shape(*range));
    const uint64_t bytes = range->back() - range->front();
    if (const auto needed = tensor_bytes(*dtype, *shape); needed != bytes) {
      fail(std::format("is {} {}, which needs {} bytes, but its range holds {}", dtype_name(*dtype),
                       format_shape(*shape), needed ? std::to_string(*needed) : "an impossible number of", bytes));
    }
    if (!tensors_.emplace(name, StoredTensor{*dtype, *shape, 0, range->front(), bytes}).second) fail("appears twice");
  }

 private:
  struct Entry {
    std::string name;
    std::optional<DType> dtype;
    std::optional<Shape> shape, range;
  };

  void read_numbers(JsonPath path, const Json& value, std::optional<Shape>& numbers) const {
    if (path.size() == 2 && value.is_array()) {
      numbers.emplace();
    } else if (path.size() == 3 && value.is_number_unsigned() && numbers->size() < kMaxTensorRank) {
      numbers->push_back(value.get<uint64_t>());
    } else {
      fail(std::format("needs a list of at most {} whole numbers as its {}", kMaxTensorRank, path[1]));
    }
  }

  [[noreturn]] void fail(const std::string& cause) const {
    throw InputError("{}: tensor {:.200} {}", source_, entry_->name, cause);
  }

  const std::string& source_;
  TensorMap& tensors_;
  std::optional<Entry> entry_;
};

void check_tiling(const std::string& source, const TensorMap& tensors, uint64_t data_bytes) {
  std::vector<const TensorMap::value_type*> in_order;
  in_order.reserve(tensors.size());
  for (const auto& entry : tensors) in_order.push_back(&entry);
  std::ranges::sort(in_order, {}, [](auto* entry) { return std::pair(entry->second.offset, entry->second.bytes); });

  uint64_t end = 0;
  std::string_view previous;
  for (const auto* entry : in_order) {
    const auto& [name, tensor] = *entry;
    if (tensor.offset < end) throw InputError("{}: tensors {} and {} overlap", source, previous, name);
    if (tensor.offset > end) throw InputError("{}: a gap of {} bytes precedes {}", source, tensor.offset - end, name);
    end += tensor.bytes;
    previous = name;
  }
  if (end > data_bytes) {
    throw InputError("{} is truncated: it lacks the last {} of its {} bytes of tensors. Download it again", source,
                     end - data_bytes, end);
  }
  if (end < data_bytes) throw InputError("{}: {} stray bytes follow the last tensor", source, data_bytes - end);
}

}  // namespace

WeightsHeader read_safetensors_header(Repository& repository, const std::string& name, std::string start) {
  const std::string source = repository.describe(name);
  const uint64_t file_bytes = repository.size(name);
  uint64_t header_bytes = 0;
  std::memcpy(&header_bytes, start.data(), std::min<uint64_t>(start.size(), kLengthBytes));
  if (header_bytes > kMaxHeaderBytes) {
    throw InputError("{} is not a safetensors or PyTorch file: it claims a header of {} bytes, over the limit of {}",
                     source, header_bytes, kMaxHeaderBytes);
  }
  const uint64_t data_offset = kLengthBytes + header_bytes;
  if (data_offset > file_bytes) throw InputError("{} is truncated: it ends in its header. Download it again", source);
  if (data_offset > start.size()) start = repository.read(name, 0, data_offset);

  WeightsHeader header;
  EntryReader reader(source, header.tensors);
  header.working_bytes = walk_json(std::string_view(start).substr(kLengthBytes, header_bytes), source,
                                   [&](JsonPath path, const Json& value) { reader.visit(path, value); });
  reader.finish();
  check_tiling(source, header.tensors, file_bytes - data_offset);
  for (auto& [_, tensor] : header.tensors) tensor.offset += data_offset;
  header.working_bytes += start.size() + header.tensors.size() * sizeof(void*);
  return header;
}

}  // namespace pintpot
