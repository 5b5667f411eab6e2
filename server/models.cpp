#include "models.h"

#include <algorithm>
#include <filesystem>

#include "api_error.h"
#include "pintpot/error.h"
#include "pintpot/strings.h"

namespace pintpot::server {

ModelNames::ModelNames(const std::string& model, const std::optional<std::string>& name,
                       const std::vector<std::string>& adapters)
    : models_{{name.value_or(model), model}} {
  for (const std::string& adapter : adapters) {
    const size_t sign = adapter.find('=');
    std::error_code absent;
    // A URL's query may hold the sign too.
    const bool is_named = sign < adapter.find('?') && sign > 0 && !std::filesystem::exists(adapter, absent);
    ServedModel served{is_named ? adapter.substr(0, sign) : adapter, is_named ? adapter.substr(sign + 1) : adapter,
                       models_.size() - 1};
    if (std::ranges::count(models_, served.name, &ServedModel::name) > 0) {
      throw InputError("two models are named {}: name one with --adapter NAME=ADAPTER", served.name);
    }
    models_.push_back(std::move(served));
  }
}

const ServedModel& ModelNames::find(std::string_view name) const {
  if (const auto exact = std::ranges::find(models_, name, &ServedModel::name); exact != models_.end()) return *exact;
  const auto last_part = [](const ServedModel& model) {
    const std::string_view path = std::string_view(model.name).substr(0, model.name.find_last_not_of('/') + 1);
    return path.substr(path.rfind('/') + 1);
  };
  if (std::ranges::count(models_, name, last_part) == 1) return *std::ranges::find(models_, name, last_part);
  throw ApiError(404, "there is no such model; the models are " + comma_list(models_, &ServedModel::name), "model",
                 "model_not_found");
}

}  // namespace pintpot::server
