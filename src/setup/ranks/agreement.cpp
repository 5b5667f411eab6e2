#include "setup/ranks/agreement.h"

#include <algorithm>

#include "checkpoint/adapter/frozen.h"
#include "checkpoint/content_hash.h"
#include "util/random.h"

namespace pintpot {
namespace {

uint64_t hash_of_file(Repository& repository, const std::string& name) {
  constexpr uint64_t kPieceBytes = 64 * kKiB;
  repository.fetch(name);
  uint64_t hash = 0;
  for (uint64_t offset = 0, size = repository.size(name); offset < size; offset += kPieceBytes) {
    hash = mix(hash, std::hash<std::string>()(repository.read(name, offset, kPieceBytes)));
  }
  return hash;
}

}  // namespace

std::string hexadecimal(uint64_t hash) { return std::format("{:016x}", hash); }

uint64_t hash_of_bytes(std::string_view bytes, uint64_t before) {
  for (const char byte : bytes) before = mix(before, static_cast<unsigned char>(byte));
  return before;
}

void require_same(Ranks& ranks, const Json& facts) {
  if (ranks.size() == 1) return;
  const Json first = parse_json(ranks.from_first(dump_json(facts)), "rank 0");
  std::string difference;
  for (const auto& [key, value] : first.items()) {
    const auto shown = [](const Json& fact) { return fact.is_null() ? "none" : dump_json(fact).substr(0, 200); };
    const Json own = facts.value(key, Json());
    if (dump_json(own) == dump_json(value)) continue;
    difference = std::format("{}: rank 0 has {}, and rank {} has {}", key, shown(value), ranks.rank(), shown(own));
    break;
  }
  for (const std::string& found : ranks.gather(difference)) {
    if (found.empty()) continue;
    throw InputError("the ranks differ in {}. All must have the same data, model and options", found);
  }
}

void require_same_model(Ranks& ranks, ModelFiles& files) {
  if (ranks.size() == 1) return;
  uint64_t side_files = 0;
  for (const auto& [name, owner] : files.side_files().list_for_adapter()) {
    if (!is_processor_config(name)) side_files = mix(hash_of_bytes(name, side_files), hash_of_file(*owner, name));
  }
  uint64_t missing = files.checkpoint().missing_bytes();
  for (size_t i = 0; i < files.adapter_count(); ++i) missing += files.adapter(i).checkpoint().missing_bytes();
  Json facts = {{"--quantize", files.quantize() ? Json(*files.quantize()) : Json()},
                {"the number of adapters", files.adapter_count()},
                {"the model's config.json", hexadecimal(hash_of_bytes(dump_json(files.config().json())))},
                {"the model's tokenizer and template files", hexadecimal(side_files)}};
  // Sampling a file on the Hub takes many requests.
  if (std::ranges::max(ranks.gather(missing)) == 0) {
    facts["the model's weights"] = hexadecimal(fingerprint(files.checkpoint()));
    for (size_t i = 0; i < files.adapter_count(); ++i) {
      facts[std::format("the weights of adapter {}", i + 1)] = hexadecimal(fingerprint(files.adapter(i).checkpoint()));
    }
  }
  require_same(ranks, facts);
}

void require_same_weights(Ranks& ranks, ModelFiles& files) {
  if (ranks.size() == 1) return;
  const auto compare = [&](const std::string& what, const Checkpoint& checkpoint, const auto& hashed) {
    const std::string place = checkpoint.repository().describe(checkpoint.stored_files().front());
    const auto places = ranks.gather(std::filesystem::absolute(place).string());
    const bool are_same_files = ranks.neighbours().size() == ranks.size() &&
                                std::cmp_equal(std::ranges::count(places, places.front()), places.size());
    if (!are_same_files) require_same(ranks, {{what, hexadecimal(content_hash(hashed, files.progress()))}});
  };
  compare("the model's weights", files.checkpoint(), files.checkpoint());
  for (size_t i = 0; i < files.adapter_count(); ++i) {
    compare(std::format("adapter {}", i + 1), files.adapter(i).checkpoint(), files.adapter(i));
  }
}

}  // namespace pintpot
