#include "checkpoint/quantized/folding.h"

#include <algorithm>
#include <memory>
#include <ranges>

#include "os/memory.h"
#include "util/strings.h"

namespace pintpot {
namespace {

constexpr uint64_t kWindowBytes = 8 * kKiB;
constexpr uint64_t kLargestSmallTensor = 4 * kMiB;

/// A name without its layer and expert numbers. A number that ends a module's name stays, because mlp.0 and mlp.2 have
/// transposed shapes.
std::string role_of(std::string_view name) {
  const size_t last_of_module = name.rfind('.', name.rfind(".weight") - 1) + 1;
  const bool is_expert = name.find("experts") != kNowhere;
  std::string role;
  for (const auto range : std::views::split(name, '.')) {
    const std::string_view part(range.begin(), range.end());
    const bool is_number = part.find_first_not_of("0123456789") == kNowhere;
    if (!is_number || (part.data() == name.data() + last_of_module && !is_expert)) role += part;
    role += '.';
  }
  return role;
}

}  // namespace

std::vector<std::string> Folding::stems(std::string_view suffix) const {
  std::vector<std::string> found;
  for (const auto& [name, _] : tensors_) {
    if (name.ends_with(suffix)) found.push_back(name.substr(0, name.size() - suffix.size()));
  }
  return found;
}

const StoredTensor* Folding::find(const std::string& name) const {
  const auto found = tensors_.find(name);
  return found == tensors_.end() ? nullptr : &found->second;
}

StoredTensor Folding::take(const std::string& name, Types types) {
  auto node = tensors_.extract(name);
  if (!node) throw error(name, "is missing");
  StoredTensor& tensor = node.mapped();
  if (tensor.encoding) throw error(name, "is quantized in two ways");
  if (tensor.bytes == 0) throw error(name, "is empty");
  if (types.size() > 0 && std::ranges::find(types, tensor.dtype) == types.end()) {
    std::string expected;
    for (const DType type : types) expected += std::format("{}{}", expected.empty() ? "" : " or ", dtype_name(type));
    throw error(name, std::format("is stored as {}, not {}", dtype_name(tensor.dtype), expected));
  }
  return std::move(tensor);
}

StoredTensor Folding::take(const std::string& name, Types types, const Shape& shape, std::string_view reason) {
  StoredTensor tensor = take(name, types);
  if (tensor.shape != shape) {
    throw error(name, std::format("has the shape {}, but {} calls for {}", format_shape(tensor.shape), reason,
                                  format_shape(shape)));
  }
  return tensor;
}

StoredTensor Folding::take_matrix(const std::string& name, Types types, bool may_be_stack) {
  StoredTensor tensor = take(name, types);
  if (tensor.shape.size() < 2 || (tensor.shape.size() > 2 && !may_be_stack)) {
    throw error(name, std::format("has the shape {}, which is not a matrix", format_shape(tensor.shape)));
  }
  return tensor;
}

void Folding::drop_activation_scales() {
  for (const char* rounded : {"input", "output", "activation", "q", "k", "v", "kv", "prob"}) {
    for (const char* part : {"scale", "scale_ub", "zero_point"}) {
      const std::string suffix = std::format(".{}_{}", rounded, part);
      const auto is_one = [&](const auto& entry) { return entry.first.ends_with(suffix); };
      if (std::erase_if(tensors_, is_one) > 0) note_rounded_activations();
    }
  }
}

std::string_view Folding::read(const std::string& name, const StoredTensor& tensor) {
  if (tensor.bytes > kLargestSmallTensor)
    throw error(name, std::format("is over {}", format_size(kLargestSmallTensor)));
  if (tensor.file >= files_.size()) throw error(name, "is not stored in one run of bytes");
  if (tensor.file != window_file_ || tensor.offset < window_offset_ ||
      tensor.offset + tensor.bytes > window_offset_ + window_.size()) {
    window_ = repository_.read(files_[tensor.file], tensor.offset, std::max(tensor.bytes, kWindowBytes));
    window_file_ = tensor.file;
    window_offset_ = tensor.offset;
    if (window_.size() < tensor.bytes) throw error(name, "is cut short");
  }
  largest_read_ = std::max(largest_read_, tensor.bytes);
  return std::string_view(window_).substr(tensor.offset - window_offset_, tensor.bytes);
}

std::string_view Folding::read_alike(const std::string& name, const StoredTensor& tensor, std::string_view traits) {
  const auto [first, is_new] = first_of_kind_.try_emplace(role_of(name).append(traits));
  if (is_new) {
    first->second = read(name, tensor);
    result_.memory_bytes +=
        map_node_bytes<decltype(first_of_kind_)>() + heap_bytes(2 * first->first.size()) + heap_bytes(tensor.bytes + 1);
    return first->second;
  }
  const bool costs_a_request = tensor.file < files_.size() && repository_.missing_bytes(files_[tensor.file]) > 0;
  return costs_a_request ? first->second : read(name, tensor);
}

InputError unlike_its_kind() {
  return InputError("it differs from that of the modules like it, which stood in for it until the download. Run again");
}

void Folding::check_later(std::string name, StoredTensor tensor, std::function<void(std::string_view)> check) {
  // The vector may have doubled, and a check keeps a few words.
  result_.memory_bytes += 3 * sizeof(ContentCheck) + heap_bytes(2 * name.size()) + 2 * heap_bytes(64);
  largest_read_ = std::max(largest_read_, tensor.bytes);
  result_.checks.push_back({std::move(name), std::move(tensor), std::move(check)});
}

void Folding::expect_zeros(std::string name, StoredTensor tensor, std::string_view otherwise) {
  check_later(std::move(name), std::move(tensor), [otherwise](std::string_view bytes) {
    if (bytes.find_first_not_of('\0') != std::string_view::npos) throw InputError("{}", otherwise);
  });
}

std::shared_ptr<Encoding> Folding::add(const std::string& name, StoredTensor codes, Shape shape, DType dtype,
                                       Encoding encoding) {
  // The last term is for the list of modules that a scheme walks.
  result_.memory_bytes += heap_bytes(sizeof(Encoding) + 32) + heap_bytes(encoding.name.size() + 1) +
                          heap_bytes(encoding.codebook.size() * sizeof(float)) +
                          heap_bytes(encoding.scale_codebook.size() * sizeof(float)) + 3 * sizeof(std::string) +
                          heap_bytes(name.size());
  codes.dtype = float_type(config_.get("dtype", config_.get<std::string>("torch_dtype", ""))).value_or(dtype);
  codes.shape = std::move(shape);
  auto shared = std::make_shared<Encoding>(std::move(encoding));
  codes.encoding = shared;
  if (!tensors_.emplace(name, std::move(codes)).second) throw error(name, "is stored both plain and quantized");
  return shared;
}

std::string Folding::describe(std::string_view name) const {
  return std::format("{}: {}", repository_.describe(""), name);
}

InputError Folding::error(std::string_view name, std::string_view problem) const {
  return InputError("{} {}", describe(name), problem);
}

Quantization Folding::finish() && {
  // Two windows while one replaces the other, or a check's buffer and its counts.
  result_.memory_bytes += 2 * (largest_read_ + kWindowBytes);
  return std::move(result_);
}

std::optional<DType> float_type(std::string_view name) {
  if (name == "float32") return DType::kF32;
  if (name == "float16") return DType::kF16;
  if (name == "bfloat16") return DType::kBF16;
  return std::nullopt;
}

void require_layout(const Config& settings, std::string_view key, std::initializer_list<std::string_view> known) {
  const auto layout = settings.find<std::string>(key);
  if (!layout || std::ranges::find(known, ascii_lower(*layout)) != known.end()) return;
  throw settings.error(key, std::format("is a layout that is not supported; pintpot reads {}", comma_list(known)));
}

std::string_view spelling_in(const Config& settings, std::initializer_list<std::string_view> keys) {
  const auto* const found = std::ranges::find_if(keys, [&](std::string_view key) { return settings.has(key); });
  return found == keys.end() ? *keys.begin() : *found;
}

}  // namespace pintpot
