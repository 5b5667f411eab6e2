#include "checkpoint/gguf/gguf_repository.h"

#include <algorithm>
#include <set>

#include "checkpoint/adapter/tune_record.h"
#include "checkpoint/folder.h"
#include "checkpoint/gguf/find_files.h"
#include "checkpoint/gguf/read_config.h"
#include "checkpoint/gguf/read_tokenizer.h"
#include "os/memory.h"
#include "util/strings.h"

namespace pintpot::gguf {
namespace {

constexpr const char* kIndex = "gguf.index.json";
constexpr const char* kTokenizer = "tokenizer.json";
/// A virtual shard file for vectors that need converting to transformers' form, since only matrices have encodings.
constexpr const char* kRestored = "restored vectors";
constexpr uint64_t kMaxRestoredBytes = 64 * kMiB;

/// Ollama keeps the vision tower and its projector in the text model's file.
bool is_vision_tensor(std::string_view name) { return name.starts_with("v.") || name.starts_with("mm."); }

class GgufRepository final : public Repository {
 public:
  GgufRepository(std::shared_ptr<Repository> repository, std::vector<std::string> files, const Architectures& known)
      : header_(std::move(repository), std::move(files)), readable_(architecture_of_file(header_.values(), known)) {
    const TokenSettings tokens(header_, architecture_);
    Json config = read_config(header_, readable_);
    head_dim_ = config["head_dim"];
    config.update(tokens.ids);
    add_json("config.json", config);
    add_json("generation_config.json", generation_config(tokens.ids));
    if (has_tokenizer()) add_json("tokenizer_config.json", tokens.tokenizer_config);
    const bool implies_template = tokens.has_turn_token && architecture_.is_from_ollama(header_.values());
    add_templates(implies_template ? architecture_.ollama.chat_template : "");
    if (const auto record = header_.values().find<std::string>(kTuneRecordKey)) add(kTuneRecordFile, *record);
    for (const auto& [name, tensor] : header_.tensors()) {
      if (is_restored(name)) restored_bytes_ += sizeof(float) * tensor.shape.front();
    }
    if (restored_bytes_ > kMaxRestoredBytes) {
      throw InputError("{} has more than {} of norms and biases", describe(""), format_size(kMaxRestoredBytes));
    }
  }

  std::string describe(const std::string& name) const override {
    return stored().describe(is_derived(name) || name.empty() ? header_.files().front() : name);
  }

  std::vector<std::string> list() override {
    std::set<std::string> names(header_.files().begin(), header_.files().end());
    if (has_tokenizer()) names.insert(kTokenizer);
    for (const auto& [name, _] : made_) {
      if (name != kIndex && name != kRestored) names.insert(name);
    }
    return {names.begin(), names.end()};
  }

  bool contains(const std::string& name) override {
    if (name == kTokenizer) return has_tokenizer();
    return !is_derived(name) || name == kIndex || name == kRestored || made_.contains(name);
  }

  bool is_derived(const std::string& name) const override { return std::ranges::count(header_.files(), name) == 0; }

  uint64_t size(const std::string& name) override {
    return name == kRestored ? restored_bytes_ : is_derived(name) ? made(name).size() : stored().size(name);
  }

  std::string read(const std::string& name, uint64_t offset, uint64_t size) override {
    return is_derived(name) ? FolderRepository("/").read(fetch(name), offset, size) : stored().read(name, offset, size);
  }

  uint64_t missing_bytes(const std::string& name) override {
    return is_derived(name) ? 0 : stored().missing_bytes(name);
  }

  Path fetch(const std::string& name) override { return is_derived(name) ? made(name).path() : stored().fetch(name); }
  void check_space(uint64_t bytes) override { stored().check_space(bytes); }
  bool has_changed() const override { return stored().has_changed(); }
  void disconnect() override { stored().disconnect(); }

  uint64_t working_bytes() const override {
    // Reading holds a window of the file, the token types, and copies of the templates.
    const uint64_t reading = Header::kWindowBytes + 5 * header_.length(kTokens) + header_.memory_bytes();
    return stored().working_bytes() + own_bytes() + reading + making_bytes_;
  }
  uint64_t retained_bytes() const override { return stored().retained_bytes() + own_bytes(); }

  std::optional<TensorMap> known_tensors(const std::string& file) override {
    TensorMap tensors;
    uint64_t restored_offset = 0;
    for (const auto& [name, _] : header_.tensors()) {
      if (is_setting(name) || is_vision_tensor(name) || file_of(name) != file) continue;
      StoredTensor tensor = header_.stored(name);
      tensor.file = 0;
      if (architecture_.is_interleaved(name) && name.ends_with(".weight") && tensor.shape.size() != 2) {
        throw InputError("{}: tensor {} has the shape {}, but must be a matrix", describe(file), name,
                         format_shape(tensor.shape));
      }
      if (architecture_.is_interleaved(name) &&
          (head_dim_ % 2 != 0 || head_dim_ == 0 || tensor.shape[0] % head_dim_ != 0)) {
        throw InputError("{}: the {} rows of tensor {} are not whole heads of an even width {}", describe(file),
                         tensor.shape[0], name, head_dim_);
      }
      if (is_restored(name)) {
        tensor.offset = std::exchange(restored_offset, restored_offset + tensor.bytes);
      } else if (architecture_.is_interleaved(name)) {
        Encoding encoding =
            tensor.encoding ? *tensor.encoding : Encoding{.name = std::string(dtype_name(tensor.dtype))};
        encoding.interleaved_rows = head_dim_;
        tensor.encoding = std::make_shared<Encoding>(std::move(encoding));
      }
      tensors.emplace(transformers_name(name), std::move(tensor));
    }
    return tensors;
  }

 private:
  Repository& stored() const { return header_.repository(); }
  bool has_tokenizer() const { return header_.length(kTokens) > 0; }

  static bool is_setting(const std::string& tensor) {
    return tensor == kRopeFactors || tensor == kLongRopeFactors || tensor == kShortRopeFactors;
  }

  bool is_restored(const std::string& tensor) const {
    if (is_vision_tensor(tensor)) return false;
    return architecture_.has_one_added(tensor) || (architecture_.is_interleaved(tensor) && tensor.ends_with(".bias"));
  }

  std::string file_of(const std::string& tensor) const {
    return is_restored(tensor) ? kRestored : header_.files()[header_.tensors().at(tensor).file];
  }

  std::string transformers_name(const std::string& tensor) const {
    if (auto name = architecture_.to_transformers(tensor)) return *std::move(name);
    throw InputError("{} holds tensor {}, which pintpot's {} has no use for", describe(""), tensor, architecture_.name);
  }

  uint64_t own_bytes() const {
    uint64_t total = header_.memory_bytes() + header_.tensors().size() * heap_bytes(sizeof(Encoding) + 16);
    for (const auto& [name, file] : made_) total += name == kRestored ? 0 : file.size() + 4 * kIoAlignment;
    return total + restored_bytes_;
  }

  void add(const std::string& name, std::string_view text) {
    made_.try_emplace(name, std::format("{} (its {})", describe(""), name)).first->second.append(text);
  }
  void add_json(const std::string& name, const Json& object) { add(name, dump_json(object, 2) + '\n'); }

  Json generation_config(Json settings) const {
    const Config& values = header_.values();
    for (const Names& names : sampling_settings()) {
      if (!values.find<double>(names.gguf)) continue;
      settings[names.transformers] = values.json().at(names.gguf);
      if (names.transformers != "repetition_penalty") settings["do_sample"] = true;
    }
    if (values.get("general.sampling.temp", 1.0) != 0) return settings;
    for (const char* key : {"do_sample", "temperature", "top_k", "top_p", "min_p"}) settings.erase(key);
    return settings;
  }

  void add_templates(std::string_view fallback) {
    constexpr std::string_view kKey = "tokenizer.chat_template";
    constexpr size_t kMaxTemplates = 32;
    const Config& values = header_.values();
    if (values.has(kKey) || !fallback.empty()) add("chat_template.jinja", values.get(kKey, std::string(fallback)));
    for (const auto& [key, _] : values.json().items()) {
      if (!key.starts_with(std::format("{}.", kKey))) continue;
      const std::string name = key.substr(kKey.size() + 1);
      if (!is_alphanumeric(name, "_-") || made_.size() > kMaxTemplates) {
        throw values.error(key, "has a name that no file can have, or is one template too many");
      }
      add(std::format("{}/{}.jinja", kChatTemplatesFolder, name), values.get<std::string>(key));
    }
  }

  /// Files that are costly to derive, or that may be refused, are made on first use.
  const MemoryFile& made(const std::string& name) {
    if (!contains(name)) throw InputError("{} holds nothing that stands for {}", describe(""), name);
    if (const auto found = made_.find(name); found != made_.end()) return found->second;
    MemoryFile file(std::format("{} (its {})", describe(""), name));
    if (name == kTokenizer) making_bytes_ = write_tokenizer_json(header_, architecture_, file);
    if (name == kIndex) write_index(file);
    if (name == kRestored) write_restored(file);
    release_freed_memory();
    return made_.emplace(name, std::move(file)).first->second;
  }

  void write_index(MemoryFile& file) const {
    std::map<std::pair<uint32_t, uint64_t>, std::pair<uint64_t, std::string_view>> ends;
    const char* separator = "";
    file.append(R"({"weight_map":{)");
    for (const auto& [name, listed] : header_.tensors()) {
      if (is_vision_tensor(name) || (is_setting(name) && listed.shape == Shape{0})) continue;
      const StoredTensor tensor = header_.stored(name);
      if (!ends.try_emplace({tensor.file, tensor.offset}, tensor.offset + tensor.bytes, name).second) overlap(name);
      if (is_setting(name)) continue;
      file.append(std::format("{}{}:{}", std::exchange(separator, ","), dump_json(transformers_name(name)),
                              dump_json(file_of(name))));
    }
    file.append("}}");
    if (ends.empty()) throw InputError("{} holds no tensors", describe(""));
    std::pair<uint32_t, uint64_t> taken;
    for (const auto& [start, end] : ends) {
      if (start < taken) overlap(end.second);
      taken = {start.first, end.first};
    }
  }

  [[noreturn]] void overlap(std::string_view tensor) const {
    throw InputError("{} is damaged: tensor {} overlaps another", describe(""), tensor);
  }

  void write_restored(MemoryFile& file) const {
    for (const std::string& name : header_.files()) stored().fetch(name);
    for (const auto& [name, _] : header_.tensors()) {
      if (!is_restored(name)) continue;
      const std::vector<float> given = header_.read_vector(name);
      std::vector<float> values(given.size());
      for (size_t i = 0; i < given.size(); ++i) {
        if (architecture_.has_one_added(name)) {
          values[i] = given[i] - 1;
        } else {
          values[i - i % head_dim_ + i % head_dim_ / 2 + i % 2 * (head_dim_ / 2)] = given[i];
        }
      }
      file.append({reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)});
    }
  }

  const Header header_;
  const ReadableArchitecture readable_;
  const Architecture& architecture_ = *readable_.architecture;
  size_t head_dim_ = 0;
  std::map<std::string, MemoryFile> made_;
  uint64_t restored_bytes_ = 0;
  uint64_t making_bytes_ = 0;
};

}  // namespace

Location unfold(Location location, const std::string& tag, const Architectures& known) {
  std::vector<std::string> files = find_files(location, tag);
  if (files.empty()) return location;
  return {std::make_shared<GgufRepository>(std::move(location.repository), std::move(files), known), kIndex};
}

}  // namespace pintpot::gguf
