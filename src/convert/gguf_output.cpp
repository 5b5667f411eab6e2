#include "convert/gguf_output.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/encode_blocks.h"
#include "backends/cpu/rowwise.h"
#include "checkpoint/encoder.h"
#include "checkpoint/gguf/write_config.h"
#include "checkpoint/gguf/write_tokenizer.h"
#include "convert/modelfile.h"
#include "util/strings.h"

namespace pintpot {
namespace {

constexpr const char* kEmbedding = "token_embd.weight";
constexpr const char* kHead = "output.weight";

class GgufEncoder final : public Encoder {
 public:
  GgufEncoder(const gguf::TensorType& type, size_t interleaved_rows, bool adds_one)
      : Encoder(type.block(), interleaved_rows), type_(type), adds_one_(adds_one) {}

  void encode(std::span<const float> weights, uint64_t first, std::byte* out, float* /*scales*/) const override {
    if (type_.layout != Layout::kPlain) return cpu::encode_blocks(type_.layout, weights, out, noise_at(first));
    if (!adds_one_) {
      return cpu::convert(Matrix::of({const_cast<float*>(weights.data()), weights.size()}),
                          {out, type_.dtype, 1, weights.size()});
    }
    for (size_t i = 0; i < weights.size(); ++i) {
      const float sum = weights[i] + 1;
      std::memcpy(out + i * sizeof sum, &sum, sizeof sum);
    }
  }

  bool rests_on_f16() const override { return type_.layout != Layout::kPlain || type_.dtype == DType::kF16; }

  /// Below 8 bits, each group's scale is searched for.
  double operations_each() const override { return block().bytes < block().weights ? 250 : Encoder::operations_each(); }

 private:
  gguf::TensorType type_;
  bool adds_one_;
};

/// Strips the prefix that a multimodal or headless checkpoint has in place of "model.".
std::string usual_name(const std::string& name) {
  if (name.ends_with("lm_head.weight")) return "lm_head.weight";
  for (const char* start : {"layers.", "embed_tokens.", "norm."}) {
    if (const size_t at = name.find(start); at != std::string::npos) return "model." + name.substr(at);
  }
  return name;
}

/// The tensors that the text model uses, under GGUF's names.
RecipeMap rename(const RecipeMap& recipes, const Graph& graph, const gguf::Architecture& architecture) {
  RecipeMap renamed;
  for (const Weight& weight : graph.weights) {
    const auto name = architecture.to_gguf(usual_name(weight.name));
    if (!name) throw InputError("GGUF's {} has no place for tensor {}", architecture.name, weight.name);
    renamed.emplace(*name, recipes.at(weight.name));
  }
  if (auto head = renamed.extract(kHead)) {
    const auto table = renamed.try_emplace(kEmbedding, head.mapped()).first;
    if (table->second != head.mapped()) renamed.insert(std::move(head));
  }
  if (renamed.contains(kHead) && architecture.always_ties_head) {
    throw InputError("llama.cpp ties {}'s head to its embedding, and this model's differ", architecture.name);
  }
  return renamed;
}

const gguf::Mix& choose_mix(const std::optional<std::string>& name, DType own) {
  for (const gguf::Mix& mix : gguf::mixes()) {
    if (name ? mix.name == *name : mix.usual.dtype == own) return mix;
  }
  throw InputError("--to {} is not supported with --format gguf; the choices are {}", name.value_or(""),
                   comma_list(gguf::mixes(), &gguf::Mix::name));
}

/// A tensor on its way into a file: from a recipe, or with its values at hand.
struct Entry {
  std::string_view name;
  gguf::TensorType type;
  const Recipe* recipe = nullptr;
  std::span<const float> values;

  uint64_t bytes() const { return round_up(recipe ? recipe->bytes() : values.size_bytes(), gguf::kDefaultAlignment); }
};

/// Entries with values come first, since those go with the header.
FileLayout lay_out(std::string name, gguf::Metadata metadata, std::span<const Entry> entries) {
  uint64_t offset = 0;
  std::string values;
  for (const Entry& entry : entries) {
    metadata.add_tensor(entry.name, entry.recipe ? entry.recipe->shape : Shape{entry.values.size()}, entry.type,
                        offset);
    offset += entry.bytes();
    if (entry.recipe) continue;
    values.append(reinterpret_cast<const char*>(entry.values.data()), entry.values.size_bytes()).resize(offset);
  }
  FileLayout file{std::move(name), std::move(metadata).finish(values)};
  file.bytes = file.header.size();
  for (const Entry& entry : entries) {
    if (!entry.recipe) continue;
    file.pieces.push_back({entry.name, entry.recipe, file.bytes});
    file.bytes += entry.bytes();
  }
  return file;
}

/// The first file holds the settings. A tensor larger than the limit gets a file of its own.
std::vector<FileLayout> lay_out_parts(gguf::Metadata settings, std::span<const Entry> entries, uint64_t max_bytes,
                                      const std::string& stem) {
  std::vector<std::span<const Entry>> parts;
  for (size_t first = 0, end = 0; first < entries.size(); first = end) {
    uint64_t bytes = entries[end++].bytes();
    while (end < entries.size() && (bytes += entries[end].bytes()) <= max_bytes) ++end;
    parts.push_back(entries.subspan(first, end - first));
  }
  if (parts.size() > gguf::kMaxParts) throw InputError("--max-shard-size gives more than {} files", gguf::kMaxParts);
  std::vector<FileLayout> files;
  for (const std::span<const Entry> part : parts) {
    gguf::Metadata metadata = std::exchange(settings, {});
    std::string name = stem + ".gguf";
    if (parts.size() > 1) {
      name = std::format("{}-{:05}-of-{:05}.gguf", stem, files.size() + 1, parts.size());
      metadata.add<uint16_t>("split.no", gguf::ValueType::kU16, files.size());
      metadata.add<uint16_t>("split.count", gguf::ValueType::kU16, parts.size());
      metadata.add<int32_t>("split.tensors.count", gguf::ValueType::kI32, entries.size());
    }
    files.push_back(lay_out(std::move(name), std::move(metadata), part));
  }
  return files;
}

void add_general_keys(const gguf::Mix& mix, const Config& generation, gguf::Metadata& metadata) {
  metadata.add_count("general.file_type", mix.id);
  metadata.add_count("general.quantization_version", 2);
  for (const auto& [names, value] : gguf::sampling_defaults(generation)) {
    if (gguf::is_real_setting(names.gguf)) {
      metadata.add_real(names.gguf, value);
    } else {
      metadata.add<int32_t>(names.gguf, gguf::ValueType::kI32, std::clamp<double>(value, 0, INT32_MAX));
    }
  }
}

}  // namespace

GgufOutput::GgufOutput(ModelFiles& files, const gguf::Architecture& architecture, const RecipeMap& recipes,
                       const Architecture& model, const std::optional<std::string>& mix_name, uint64_t max_shard_bytes,
                       const std::string& stem) {
  gguf::Metadata metadata;
  const gguf::WrittenConfig written(architecture, model.facts.settings, metadata);
  notes_ = written.notes;
  if (files.config().has("vision_config")) notes_.emplace_back("the GGUF file holds only the text model");
  tensors_ = rename(recipes, model.graph, architecture);
  const gguf::Mix& mix = choose_mix(mix_name, tensors_.at("blk.0.ffn_down.weight").dtype);
  const Config generation = files.text().generation_config();
  add_general_keys(mix, generation, metadata);
  const TuneRecord tune = files.tune_record().for_merged_model();
  const TuneRecord stored = mix.usual.layout == Layout::kPlain ? files.tune_record().for_plain_model(tensors_) : tune;
  if (!stored.is_empty()) metadata.add_text(gguf::kTuneRecordKey, stored.text());

  const Tokenizer* tokenizer = files.text().tokenizer();
  if (!tokenizer) throw InputError("{} has no tokenizer, and a GGUF file needs one", files.name());
  const auto templates = ChatTemplateFiles::read(
      [&](const std::string& file) { return files.side_files().fetch(file); }, files.side_files().displaced_template());
  const gguf::WrittenTokenizer tokens = naming(files.name(), [&] {
    return gguf::write_tokenizer(*tokenizer, templates, generation, files.text().stop_tokens(), model.facts.vocabulary,
                                 metadata);
  });
  notes_.insert(notes_.end(), tokens.notes.begin(), tokens.notes.end());

  std::vector<Entry> entries;
  entries.reserve(written.vectors.size() + tensors_.size());
  for (const auto& [name, values] : written.vectors) entries.push_back({name, gguf::kF32, nullptr, values});
  for (auto& [name, recipe] : tensors_) {
    const bool is_head = name == (tensors_.contains(kHead) ? kHead : kEmbedding);
    const gguf::TensorType type = mix.type_of(name, recipe.shape, is_head, written.config);
    const size_t run = architecture.is_interleaved(name) ? written.config.count("head_dim") : 0;
    recipe.dtype = type.dtype;
    if (type.layout != Layout::kPlain || run > 0 || architecture.has_one_added(name)) {
      const auto encoder = std::make_shared<GgufEncoder>(type, run, architecture.has_one_added(name));
      if (files.tune_record().is_near_grid(type.name, recipe)) encoder->round_stochastically(name);
      recipe.end_with(encoder);
    }
    entries.push_back({name, type, &recipe});
  }
  shards_ = lay_out_parts(std::move(metadata), entries, max_shard_bytes, stem);

  const std::optional<ChatTemplate> chat = files.text().chat_template(std::nullopt);
  if (shards_.size() == 1) {
    modelfile_ = modelfile_text(shards_.front().name, chat, tune, tokens, generation, notes_);
  } else {
    notes_.emplace_back("there is no Modelfile, since Ollama cannot load a split file: drop --max-shard-size for one");
  }
  // The header's string may have doubled, each token had a type and a score, and each tensor was in the graph.
  making_bytes_ = 2 * shards_.front().header.size() + 8 * model.facts.vocabulary + templates.reading_bytes +
                  entries.size() * 2 * kKiB + modelfile_making_bytes(chat, tune);
}

uint64_t GgufOutput::held_bytes() const {
  uint64_t total = modelfile_.size() + kKiB;
  for (const FileLayout& shard : shards_) total += kKiB + shard.header.size();
  for (const auto& [_, recipe] : tensors_) {
    total += kKiB;
    for (const Edit& any : recipe.edits) {
      const auto* tokens = std::get_if<edit::SetRows>(&any);
      total += 2 * sizeof(Edit) + (tokens == nullptr ? 0 : tokens->rows.size() * sizeof(int64_t));
    }
  }
  return total;
}

}  // namespace pintpot
