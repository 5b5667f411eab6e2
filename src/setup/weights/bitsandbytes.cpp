#include "setup/weights/bitsandbytes.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <format>
#include <numeric>
#include <set>

#include "backends/cpu/rounding.h"
#include "checkpoint/adapter/names.h"
#include "checkpoint/encoder.h"
#include "util/json.h"

namespace pintpot::bitsandbytes {
namespace {

constexpr std::array<float, 16> kNormalFloats = {-1.0F,          -0.6961928010F, -0.5250730515F, -0.3949174881F,
                                                 -0.2844413817F, -0.1847734302F, -0.0910500363F, 0.0F,
                                                 0.0795802996F,  0.1609302014F,  0.2461123019F,  0.3379152417F,
                                                 0.4407098293F,  0.5626170039F,  0.7229568362F,  1.0F};

/// The codebook of a scale's 8 bits: 0, 1, and signed midpoints of [0.1, 1] in seven decades, more in each larger one.
struct ScaleCodebook {
  ScaleCodebook() {
    auto* next = values.begin() + 2;
    for (int decade = 0; decade < 7; ++decade) {
      // Rounded as torch.linspace rounds, from the nearer end, so that the table equals bitsandbytes' own.
      const int steps = 1 << decade;
      const float step = (1.0F - 0.1F) / steps;
      const auto point = [&](int i) {
        return i < (steps + 1) / 2 ? std::fmaf(step, i, 0.1F) : std::fmaf(-step, steps - i, 1.0F);
      };
      for (int i = 0; i < steps; ++i) {
        const float value = static_cast<float>(std::pow(10.0, decade - 6)) * ((point(i) + point(i + 1)) / 2);
        *next++ = value;
        *next++ = -value;
      }
    }
    std::ranges::sort(values);
    for (size_t i = 0; i < bounds.size(); ++i) bounds[i] = (values[i] + values[i + 1]) / 2;
  }

  uint8_t nearest(float x) const {
    size_t code = 0;
    for (size_t half = values.size() / 2; half > 0; half /= 2) code += half * (x > bounds[code + half - 1]);
    return code;
  }

  std::array<float, 256> values = {0, 1};
  std::array<float, 255> bounds = {};
};

const ScaleCodebook& scale_codebook() {
  static const ScaleCodebook codebook;
  return codebook;
}

const char* torch_name(DType dtype) {
  return dtype == DType::kBF16 ? "bfloat16" : dtype == DType::kF16 ? "float16" : "float32";
}

std::byte* put(std::byte* out, std::span<const float> values) { return std::ranges::copy(as_bytes(values), out).out; }

class ReadableEncoder : public Encoder {
 public:
  using Encoder::Encoder;
  /// Takes the position of the tail.
  virtual std::shared_ptr<const Encoding> encoding(uint32_t file, uint64_t tail) const = 0;
};

/// The tail: the outer scales, both codebooks, the scales' codes, and the state as JSON.
class Nf4Encoder final : public ReadableEncoder {
 public:
  explicit Nf4Encoder(const Recipe& recipe)
      : ReadableEncoder({cpu::kCodebookBlock, cpu::kCodebookBlock / 2}, 0, Sizes(recipe.shape).tail()),
        sizes_(recipe.shape),
        shape_(recipe.shape),
        dtype_(recipe.dtype) {}

  void encode(std::span<const float> weights, uint64_t first, std::byte* out, float* scales) const override {
    cpu::round_to_codebook(weights, kNormalFloats, out, scales, noise_at(first));
  }

  void make_tail(std::span<float> scales, std::byte* tail) const override {
    const auto mean = static_cast<float>(std::accumulate(scales.begin(), scales.end(), 0.0) / scales.size());
    encoding_->scale_offset = mean;
    const ScaleCodebook& codebook = scale_codebook();
    std::byte* codes = put(put(tail + sizes_.outer * sizeof(float), kNormalFloats), codebook.values);
    for (size_t first = 0; first < scales.size(); first += kOuterGroup) {
      const std::span group = scales.subspan(first, std::min(kOuterGroup, scales.size() - first));
      float largest = 0;
      for (float& scale : group) largest = std::max(largest, std::abs(scale -= mean));
      tail = put(tail, {&largest, 1});
      const float inverse = 1 / std::max(largest, 1e-38F);
      for (const float scale : group) *codes++ = std::byte{codebook.nearest(scale * inverse)};
    }
    std::string state = dump_json({{"quant_type", "nf4"},
                                   {"blocksize", cpu::kCodebookBlock},
                                   {"dtype", torch_name(dtype_)},
                                   {"shape", shape_},
                                   {"nested_blocksize", kOuterGroup},
                                   {"nested_dtype", "float32"},
                                   {"nested_offset", mean}});
    state.resize(sizes_.state, ' ');
    std::ranges::copy(std::as_bytes(std::span(state)), codes);
  }

  std::vector<Part> parts(std::string_view name) const override {
    const auto named = [&](const char* suffix) { return std::format("{}{}", name, suffix); };
    return {{named(""), DType::kU8, {code_bytes(element_count(shape_)), 1}},
            {named(".nested_absmax"), DType::kF32, {sizes_.outer}},
            {named(".quant_map"), DType::kF32, {kNormalFloats.size()}},
            {named(".nested_quant_map"), DType::kF32, {scale_codebook().values.size()}},
            {named(".absmax"), DType::kU8, {sizes_.blocks}},
            {named(".quant_state.bitsandbytes__nf4"), DType::kU8, {sizes_.state}}};
  }

  std::shared_ptr<const Encoding> encoding(uint32_t file, uint64_t tail) const override {
    const auto& values = scale_codebook().values;
    *encoding_ = {.name = "nf4",
                  .layout = Layout::kGrouped,
                  .bits = 4,
                  .codebook = {kNormalFloats.begin(), kNormalFloats.end()},
                  .row_alignment = 0,
                  .group_columns = cpu::kCodebookBlock,
                  .scales = {DType::kU8, file, tail + sizes_.floats()},
                  .scale_codebook = {values.begin(), values.end()},
                  .outer_scales = {DType::kF32, file, tail},
                  .outer_group = kOuterGroup,
                  .scale_offset = encoding_->scale_offset};
    return encoding_;
  }

 private:
  static constexpr size_t kOuterGroup = 256;

  struct Sizes {
    /// The header gives the state's length before its text is known, so spaces pad it. They align the next tensor too.
    static constexpr uint64_t kLongestState = 200;

    explicit Sizes(const Shape& shape)
        : blocks(ceil_div(element_count(shape), cpu::kCodebookBlock)),
          outer(ceil_div(blocks, kOuterGroup)),
          state(kLongestState + -(ceil_div(element_count(shape), 2) + blocks) % sizeof(float)) {}

    uint64_t floats() const { return (outer + kNormalFloats.size() + scale_codebook().values.size()) * sizeof(float); }
    uint64_t tail() const { return floats() + blocks + state; }

    uint64_t blocks, outer, state;
  };

  Sizes sizes_;
  Shape shape_;
  DType dtype_;
  std::shared_ptr<Encoding> encoding_ = std::make_shared<Encoding>();
};

/// A block is a row, and the tail is each row's largest magnitude.
class Int8Encoder final : public ReadableEncoder {
 public:
  explicit Int8Encoder(const Shape& shape)
      : ReadableEncoder({shape[1], shape[1]}, 0, shape[0] * sizeof(float)), shape_(shape) {}

  void encode(std::span<const float> weights, uint64_t first, std::byte* out, float* scales) const override {
    for (size_t i = 0; i < weights.size(); i += shape_[1]) {
      *scales++ = cpu::round_to_int8(weights.subspan(i, shape_[1]), out + i, noise_at(first + i));
    }
  }

  void make_tail(std::span<float> scales, std::byte* tail) const override { put(tail, scales); }

  std::vector<Part> parts(std::string_view name) const override {
    return {{std::string(name), DType::kI8, shape_},
            {std::format("{}.SCB", name.substr(0, name.rfind('.'))), DType::kF32, {shape_[0]}}};
  }

  std::shared_ptr<const Encoding> encoding(uint32_t file, uint64_t tail) const override {
    return std::make_shared<Encoding>(Encoding{.name = "int8",
                                               .layout = Layout::kGrouped,
                                               .codes = DType::kI8,
                                               .group_columns = shape_[1],
                                               .scales = {DType::kF32, file, tail},
                                               .scale_factor = 1.0F / 127});
  }

 private:
  Shape shape_;
};

/// Patterns for the parts of a model with no quantized matrix, such as a vision tower, whose layers transformers would
/// otherwise take to be quantized. They go by the last word of the part's name, which stays when tensors are renamed.
Json skipped_modules(const RecipeMap& tensors) {
  std::set<std::string_view> quantized_parents;
  for (const auto& [name, recipe] : tensors) {
    if (!recipe.encoder) continue;
    for (auto module = parent_of(name); !module.empty(); module = parent_of(module)) quantized_parents.insert(module);
  }
  // Once any module is listed, transformers no longer skips the head by default.
  std::set<std::string> patterns = {"lm_head"};
  for (const auto& [name, recipe] : tensors) {
    std::string_view part = parent_of(name);
    if (recipe.shape.size() != 2 || part.empty() || quantized_parents.contains(part)) continue;
    while (!parent_of(part).empty() && !quantized_parents.contains(parent_of(part))) part = parent_of(part);
    const std::string_view word = leaf_of(part);
    const auto is_plain = [](char c) { return c == '_' || (c >= 'a' && c <= 'z'); };
    const auto has_word = [&](std::string_view module) { return leaf_of(module) == word; };
    if (std::ranges::all_of(word, is_plain) && std::ranges::none_of(quantized_parents, has_word)) {
      patterns.insert(std::format(R"((.*\.)?{})", word));
    }
  }
  return patterns;
}

}  // namespace

void encode(std::string_view scheme, RecipeMap& tensors, const std::string& name, const TuneRecord& tune) {
  Recipe& recipe = tensors.at(name);
  std::shared_ptr<ReadableEncoder> encoder;
  if (scheme == "nf4") {
    encoder = std::make_shared<Nf4Encoder>(recipe);
  } else {
    encoder =
        std::make_shared<Int8Encoder>(Shape{element_count(recipe.shape) / recipe.shape.back(), recipe.shape.back()});
  }
  if (tune.is_near_grid(scheme, recipe)) encoder->round_stochastically(name);
  recipe.end_with(std::move(encoder));
  if (scheme == "nf4") return;
  tensors.emplace(name + "_format", Recipe::zeros(DType::kU8, {}));
}

StoredTensor written_tensor(const FileLayout::Piece& piece, uint32_t file) {
  const Recipe& recipe = *piece.recipe;
  const auto& encoder = dynamic_cast<const ReadableEncoder&>(*recipe.encoder);
  const uint64_t code_bytes = encoder.code_bytes(element_count(recipe.shape));
  return {recipe.dtype, recipe.shape, file,
          piece.offset, code_bytes,   encoder.encoding(file, piece.offset + code_bytes)};
}

Json settings(std::string_view scheme, const RecipeMap& tensors) {
  const DType dtype = std::ranges::find_if(tensors, [](const auto& t) { return bool(t.second.encoder); })->second.dtype;
  Json all = {{"quant_method", "bitsandbytes"}, {"load_in_4bit", scheme == "nf4"}, {"load_in_8bit", scheme == "int8"}};
  all.update(scheme == "int8" ? Json{{"llm_int8_threshold", 6.0}, {"llm_int8_has_fp16_weight", false}}
                              : Json{{"bnb_4bit_quant_type", "nf4"},
                                     {"bnb_4bit_use_double_quant", true},
                                     {"bnb_4bit_compute_dtype", torch_name(dtype)},
                                     {"bnb_4bit_quant_storage", "uint8"}});
  all["llm_int8_skip_modules"] = skipped_modules(tensors);
  return all;
}

}  // namespace pintpot::bitsandbytes
