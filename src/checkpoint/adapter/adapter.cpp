#include "checkpoint/adapter/adapter.h"

#include <array>

namespace pintpot {
namespace {

struct Role {
  std::string_view suffix;
  std::optional<StoredTensor> Adapter::Factors::* field;
  bool is_embedding = false;
};

constexpr auto kRoles = std::to_array<Role>({
    {".lora_A.weight", &Adapter::Factors::a},
    {".lora_B.weight", &Adapter::Factors::b},
    {".lora_B.bias", &Adapter::Factors::bias},
    {".lora_embedding_A", &Adapter::Factors::a, true},
    {".lora_embedding_B", &Adapter::Factors::b, true},
    {".lora_magnitude_vector", &Adapter::Factors::magnitudes},
    {".lora_magnitude_vector.weight", &Adapter::Factors::magnitudes},
});

bool strip_suffix(std::string_view& text, std::string_view suffix) {
  if (!text.ends_with(suffix)) return false;
  text.remove_suffix(suffix.size());
  return true;
}

/// Takes a wrapper's name out of a dotted path, and tells whether it was there.
bool strip_part(std::string& path, std::string_view part) {
  const size_t at = path.find(std::format(".{}.", part));
  if (at != std::string::npos) path.erase(at, part.size() + 1);
  return at != std::string::npos;
}

}  // namespace

Adapter::Adapter(std::string name, const Location& location)
    : name_(std::move(name)),
      settings_(read_adapter_config(*location.repository)),
      checkpoint_(location, Checkpoint::Kind::kAdapter) {
  if (checkpoint_.tensors().empty()) throw InputError("{} holds no tensors", name_);
  for (const auto& [full_key, tensor] : checkpoint_.tensors()) {
    std::string key = full_key.substr(full_key.starts_with(kPeftPrefix) ? kPeftPrefix.size() : 0);
    // A raw state dict still has the adapter's name in its keys.
    strip_part(key, "default");
    if (key.ends_with(".default")) key.resize(key.rfind('.'));

    std::string_view module = key;
    const bool holds_tokens = strip_suffix(module, ".token_adapter.trainable_tokens_delta");
    if (holds_tokens) token_rows_.emplace(module, tensor);
    if (!holds_tokens && !take_factor(key, tensor)) {
      take_whole(std::move(key), tensor);
    } else if (!is_plain_float(tensor.dtype) || tensor.bytes == 0) {
      throw InputError("{}: {} is {} {}, but must hold F32, F16 or BF16 values", name_, full_key,
                       dtype_name(tensor.dtype), format_shape(tensor.shape));
    }
  }
  for (const auto& [module, pairs] : factors_) {
    for (const Factors& pair : pairs) check_factors(module, pair);
  }
}

bool Adapter::take_factor(std::string_view key, const StoredTensor& tensor) {
  for (const Role& role : kRoles) {
    if (!strip_suffix(key, role.suffix)) continue;
    size_t depth = 0;
    while (strip_suffix(key, ".base_layer")) ++depth;
    std::vector<Factors>& pairs = factors_[std::string(key)];
    pairs.resize(std::max(pairs.size(), depth + 1));
    if (pairs[depth].*role.field) throw InputError("{}: {}{} is there twice", name_, key, role.suffix);
    pairs[depth].*role.field = tensor;
    pairs[depth].is_embedding |= role.is_embedding;
    return true;
  }
  return false;
}

void Adapter::take_whole(std::string key, const StoredTensor& tensor) {
  strip_part(key, "token_adapter");
  const bool is_frozen = strip_part(key, "base_layer") || strip_part(key, "original_module");
  const bool was_trained =
      strip_part(key, "modules_to_save") || (!is_frozen && settings_.saves_whole(key.substr(0, key.rfind('.'))));
  const auto [entry, is_new] = replacements_.try_emplace(std::move(key), tensor, was_trained);
  if (!is_new && was_trained) entry->second = {tensor, true};
}

void Adapter::check_factors(const std::string& module, const Factors& factors) const {
  if (!factors.a || !factors.b) throw InputError("{}: {} lacks its lora_{}", name_, module, factors.a ? 'B' : 'A');
  if (factors.a->shape.size() < 2 || factors.b->shape.size() < 2) {
    throw InputError("{}: the factors of {} are {} and {}, which are not matrices", name_, module,
                     format_shape(factors.a->shape), format_shape(factors.b->shape));
  }
  if (settings_.config().get("use_dora", false) != factors.magnitudes.has_value()) {
    throw InputError("{}: {} {} lora_magnitude_vector, which disagrees with use_dora", name_, module,
                     factors.magnitudes ? "has a" : "has no");
  }
}

}  // namespace pintpot
