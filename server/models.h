#pragma once

#include <optional>
#include <string>
#include <vector>

namespace pintpot::server {

struct ServedModel {
  std::string name;
  /// As it was given on the command line.
  std::string source;
  std::optional<size_t> adapter;
};

/// The model names that a request may use. A request's name is only compared, never opened as a path.
class ModelNames {
 public:
  /// Each adapter is NAME=ADAPTER, or else is named as it was typed. Throws InputError if two share a name.
  ModelNames(const std::string& model, const std::optional<std::string>& name,
             const std::vector<std::string>& adapters);

  /// The base, then its adapters.
  const std::vector<ServedModel>& all() const { return models_; }
  /// Matches a whole name, or else the last part of a path if that is unambiguous. Throws ApiError.
  const ServedModel& find(std::string_view name) const;

 private:
  std::vector<ServedModel> models_;
};

}  // namespace pintpot::server
