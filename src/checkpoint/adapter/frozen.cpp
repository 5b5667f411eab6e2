#include "checkpoint/adapter/frozen.h"

#include "checkpoint/config.h"
#include "checkpoint/repository.h"
#include "util/json.h"
#include "util/random.h"

namespace pintpot {
namespace {

constexpr int64_t kFormatVersion = 1;

}  // namespace

std::string frozen_folder(size_t index) { return std::format("frozen-{}", index + 1); }

std::string frozen_record(const std::vector<std::string>& sources) {
  return dump_json({{"format_version", kFormatVersion}, {"sources", sources}}, 2) + '\n';
}

std::vector<Location> frozen_beneath(const Location& location) {
  const std::optional<Path> path = location.repository->fetch_if_present(kFrozenRecordFile);
  if (!path) return {};
  const Config record(*path);
  if (record.get<int64_t>("format_version") != kFormatVersion) {
    throw record.error("format_version", "is from another version of pintpot");
  }
  std::vector<Location> locations(record.get<std::vector<std::string>>("sources").size());
  for (size_t i = 0; i < locations.size(); ++i) {
    locations[i].repository =
        std::make_shared<Subfolder>(location.repository, frozen_folder(i), Subfolder::Memory::kCountedElsewhere);
  }
  return locations;
}

uint64_t fingerprint(const Checkpoint& checkpoint) {
  constexpr uint64_t kSamples = 16;
  constexpr uint64_t kSampleBytes = 512;
  Repository& repository = checkpoint.repository();
  uint64_t hash = 0;
  const auto add = [&](std::string_view bytes) {
    for (const char byte : bytes) hash = mix(hash, static_cast<unsigned char>(byte));
  };
  for (const auto& [name, tensor] : checkpoint.tensors()) add(name + format_shape(tensor.shape));
  for (const std::string& file : checkpoint.files()) {
    if (!repository.contains(file)) continue;
    const uint64_t last = repository.size(file) - std::min(repository.size(file), kSampleBytes);
    for (uint64_t i = 1; i <= kSamples; ++i) add(repository.read(file, last * i / kSamples, kSampleBytes));
  }
  return hash;
}

}  // namespace pintpot
