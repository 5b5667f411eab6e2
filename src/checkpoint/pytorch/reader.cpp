#include "checkpoint/pytorch/reader.h"

#include <algorithm>

#include "checkpoint/pytorch/state_dict.h"
#include "os/memory.h"
#include "pintpot/error.h"
#include "util/strings.h"

namespace pintpot {
namespace {

using Member = ZipArchive::Members::value_type;

constexpr std::string_view kPickleName = "data.pkl";
constexpr std::string_view kLegacyMagic = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

[[noreturn]] void refuse_big_endian(const std::string& source) {
  throw InputError("{} was saved on a big-endian machine, which is not supported", source);
}

[[noreturn]] void refuse_storage(const std::string& source, const Storage& storage) {
  throw InputError("{}: storage {} is missing or short of its {} bytes. Download it again", source,
                   excerpt(storage.key), storage.bytes);
}

/// torch.save aligns a member's bytes to 64, and puts fewer than 64 between them and the next member.
std::optional<uint64_t> guess_offset(const ZipArchive::Member& member) {
  constexpr uint64_t kAlignment = 64;
  if (!member.is_stored || member.bytes >= member.end - member.header_offset) return std::nullopt;
  return round_down(member.end - member.bytes, kAlignment);
}

/// The legacy format has five pickles: a magic number, a version, system info, the object, and the storages' order.
/// Each storage follows, as an eight-byte count and its elements.
WeightsHeader read_legacy_pickles(std::string_view start, const std::string& source, uint64_t file_bytes) {
  Unpickler unpickler(start, source, state_dict_global);
  unpickler.load();
  unpickler.load();
  const auto& facts = unpickler.load().items;
  const auto order = std::ranges::find(facts, "little_endian", &PickleValue::text);
  if (facts.end() - order >= 2 && order[1]->number == 0) refuse_big_endian(source);
  const PickleValue& root = unpickler.load();
  const PickleValue& keys = unpickler.load();

  struct Extent {
    uint64_t bytes;
    std::optional<uint64_t> offset;
  };
  std::map<std::string_view, Extent> extents;
  for (const PickleValue& value : unpickler.values()) {
    if (value.kind != PickleValue::Kind::kPersistent) continue;
    const Storage storage = read_storage(value, source);
    extents.emplace(storage.key, Extent{storage.bytes});
  }
  uint64_t end = start.size() - unpickler.remaining_bytes();
  for (const PickleValue* key : keys.items) {
    const auto found = extents.find(key->text);
    if (found == extents.end()) throw InputError("{} lists a storage that nothing describes", source);
    found->second.offset = end + sizeof(int64_t);
    end = *found->second.offset + found->second.bytes;
    if (end > file_bytes) throw InputError("{} is truncated: it ends within its tensors. Download it again", source);
  }
  if (end < file_bytes) throw InputError("{}: {} stray bytes follow the last tensor", source, file_bytes - end);

  WeightsHeader header = read_state_dict(root, source, [&](const Storage& storage) {
    const Extent& extent = extents.at(storage.key);
    if (!extent.offset || extent.bytes < storage.bytes) refuse_storage(source, storage);
    return *extent.offset;
  });
  header.working_bytes = start.size() + unpickler.memory_bytes() + extents.size() * map_node_bytes<decltype(extents)>();
  return header;
}

}  // namespace

WeightsHeader read_pytorch_zip_header(Repository& repository, const std::string& name) {
  const std::string source = repository.describe(name);
  const ZipArchive archive(repository, name);
  const ZipArchive::Members& members = archive.members();
  const auto pickle = std::ranges::find_if(
      members, [](const Member& member) { return member.first.substr(member.first.find('/') + 1) == kPickleName; });
  if (pickle == members.end()) throw InputError("{} is a zip file that torch.save did not write", source);
  const std::string folder = pickle->first.substr(0, pickle->first.size() - kPickleName.size());
  const auto order = members.find(folder + "byteorder");
  if (order != members.end() && archive.read(*order, kKiB) != "little") refuse_big_endian(source);

  const std::string pickle_bytes = archive.read(*pickle, kMaxPickleBytes);
  Unpickler unpickler(pickle_bytes, source, state_dict_global);
  const PickleValue* root = nullptr;
  try {
    root = &unpickler.load();
  } catch (const ByteReader::Exhausted&) {
    throw InputError("{}: the pickle is cut short. Download it again", source);
  }

  // Reading each local header of a remote file would take a request for every tensor.
  const bool may_guess = repository.missing_bytes(name) > 0 && guess_offset(pickle->second) == archive.locate(*pickle);
  std::vector<ZipGuess> guesses;
  WeightsHeader header = read_state_dict(*root, source, [&](const Storage& storage) {
    const auto member = members.find(std::format("{}data/{}", folder, storage.key));
    if (member == members.end() || member->second.bytes < storage.bytes) refuse_storage(source, storage);
    const std::optional<uint64_t> guess = may_guess ? guess_offset(member->second) : std::nullopt;
    if (guess) guesses.push_back({member->second.header_offset, *guess});
    return guess ? *guess : archive.locate(*member);
  });
  header.guesses = std::move(guesses);
  header.working_bytes = archive.memory_bytes() + pickle_bytes.size() + unpickler.memory_bytes();
  return header;
}

// The magic number's place in the first pickle depends on the protocol.
bool is_pytorch_legacy(std::string_view start) {
  return start.substr(0, 32).find(kLegacyMagic) != std::string_view::npos;
}

WeightsHeader read_pytorch_legacy_header(Repository& repository, const std::string& name, std::string start) {
  const std::string source = repository.describe(name);
  const uint64_t file_bytes = repository.size(name);
  // Nothing says how long the pickles are.
  for (;; start = repository.read(name, 0, 4 * start.size())) {
    try {
      return read_legacy_pickles(start, source, file_bytes);
    } catch (const ByteReader::Exhausted&) {
      if (start.size() >= file_bytes) {
        throw InputError("{} is truncated: it ends in its header. Download it again", source);
      }
      if (start.size() >= kMaxPickleBytes) {
        throw InputError("{}: the pickle is over the limit of {}", source, format_size(kMaxPickleBytes));
      }
    }
  }
}

void confirm_guesses(Repository& repository, const std::string& name, const std::vector<ZipGuess>& guesses) {
  for (const ZipGuess& guess : guesses) {
    if (zip_data_offset(repository, name, guess.header_offset) == guess.data_offset) continue;
    throw Error("{} is not laid out as torch.save does it, which showed only once it was downloaded. Run again",
                repository.describe(name));
  }
}

}  // namespace pintpot
