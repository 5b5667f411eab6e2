#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

#include "os/file.h"
#include "pintpot/error.h"
#include "util/function_ref.h"
#include "util/json.h"

namespace pintpot::tokenizing {

/// Runs `read`, and names `path` in the InputError for whatever is wrong with the file.
void blame(const Path& path, FunctionRef<void()> read);

/// Throws InputError if the file is missing, larger than any tokenizer's, or a Git LFS pointer.
void check_file(const Path& path);

/// The small members of a JSON object whose large members were streamed elsewhere.
struct Document {
  Json root = Json::object();
  /// The heap that reading and holding it take.
  uint64_t memory_bytes = 0;
};

/// Keeps the values that `take` declines. It must take all members of a value that it takes.
Document read_document(const Path& path, FunctionRef<bool(JsonPath, const Json&)> take);

/// A member, or null if there is none.
const Json& member(const Json& object, std::string_view key);

/// For an id or a count. The library would convert any number, however large.
inline int32_t whole_number(const Json& value) {
  if (value.is_number() && value.get<double>() >= INT32_MIN && value.get<double>() <= INT32_MAX)
    return value.get<int32_t>();
  throw InputError("expected an id or a count, found {:.80}", dump_json(value));
}

/// Takes a null member as absent.
template <class T>
T member_or(const Json& object, std::string_view key, T fallback) {
  const Json& value = member(object, key);
  return value.is_null() ? std::move(fallback) : value.get<T>();
}

}  // namespace pintpot::tokenizing
