#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace pintpot {

/// The last part of a dotted name, and all that comes before it.
inline std::string_view leaf_of(std::string_view name) { return name.substr(name.rfind('.') + 1); }
inline std::string_view parent_of(std::string_view name) {
  return name.substr(0, name.size() - std::min(name.size(), leaf_of(name).size() + 1));
}

/// A tensor's name, normalized so that transformers' module names and the names in files compare equal.
std::string canonical_name(std::string_view name);

/// Finds a checkpoint's tensors by the names that they had in memory, which are those that peft saves.
class NameIndex {
 public:
  void add(const std::string& stored);
  /// Returns an exact match, or else the only tensor with the same canonical name.
  std::optional<std::string> find(const std::string& name) const;

 private:
  std::multimap<std::string, std::string> stored_;
};

}  // namespace pintpot
