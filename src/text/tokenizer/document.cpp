#include "text/tokenizer/document.h"

#include <array>
#include <vector>

#include "os/memory_file.h"

namespace pintpot::tokenizing {
namespace {

constexpr uint64_t kMaxFileBytes = 256 * kMiB;
constexpr size_t kMaxKeys = 4096;
constexpr size_t kMaxValues = 100'000;
// A value with its key, in a vector that grew by doubling.
constexpr uint64_t kValueBytes = 256;

}  // namespace

void blame(const Path& path, FunctionRef<void()> read) {
  try {
    read();
  } catch (const InputError& error) {
    // An error that has a file names it already.
    if (error.fields.path == label_of(path)) throw;
    throw InputError({.path = label_of(path)}, "{}: {}", label_of(path), error.message);
  } catch (const Json::exception& error) {
    throw InputError({.path = label_of(path)}, "{}: not laid out as a tokenizer's file: {}", label_of(path),
                     cause_of(error));
  }
}

void check_file(const Path& path) {
  constexpr std::string_view kLfsPointer = "version https://git-lfs";
  const File file = File::open(path);
  if (file.size() > kMaxFileBytes) throw InputError("the file is larger than {}", format_size(kMaxFileBytes));
  std::array<char, kLfsPointer.size()> start{};
  if (file.size() >= start.size()) file.read(0, std::as_writable_bytes(std::span(start)));
  if (std::string_view(start.data(), start.size()) == kLfsPointer) {
    throw InputError("this is a Git LFS pointer, not the file. Run `git lfs pull`");
  }
}

Document read_document(const Path& path, FunctionRef<bool(JsonPath, const Json&)> take) {
  Document document;
  std::vector<Json*> parents;
  size_t values = 0;
  const auto keep = [&](JsonPath keys, const Json& value) {
    if (keys.empty()) {
      if (!value.is_object()) throw InputError("expected a JSON object, found {}", value.type_name());
      parents = {&document.root};
      return;
    }
    if (take(keys, value)) return;
    parents.resize(keys.size());
    Json& parent = *parents.back();
    if (++values > kMaxValues || (parent.is_object() && parent.size() == kMaxKeys)) {
      throw InputError("'{:.80}' has too many values", keys[0]);
    }
    parents.push_back(parent.is_array() ? &parent.emplace_back(value) : &(parent[keys.back()] = value));
    document.memory_bytes += kValueBytes + keys.back().size();
    if (value.is_string()) document.memory_bytes += 2 * value.get_ref<const std::string&>().size();
  };
  blame(path, [&] {
    check_file(path);
    const uint64_t walking_bytes =
        walk_json_file(path, [&](JsonPath keys, const Json& value) { blame(path, [&] { keep(keys, value); }); });
    document.memory_bytes += walking_bytes;
  });
  return document;
}

const Json& member(const Json& object, std::string_view key) {
  static const Json kNull;
  const auto found = object.find(key);
  return found == object.end() ? kNull : *found;
}

}  // namespace pintpot::tokenizing
