#include "config_file.h"

#include <yaml-cpp/yaml.h>

#include <set>

#include "pintpot/system.h"

namespace pintpot::cli {
namespace {

AnyOption& option_named(std::string key, const Command& command) {
  std::ranges::replace(key, '-', '_');
  if (key == "model" || key == "model_name_or_path") key = "MODEL";
  for (const Binding& binding : command.bindings()) {
    if (key != "config" && std::ranges::count(binding.option->names(), key) > 0) return *binding.option;
  }
  throw InputError("{} has no such option", command.app().get_name());
}

void set_from(const YAML::Node& value, AnyOption& option) {
  if (!value.IsScalar()) throw InputError("it takes one value");
  const bool may_be_flag = option.type == OptionType::kFlag || option.type == OptionType::kFlagOrText;
  if (bool is_on = false; may_be_flag && YAML::convert<bool>::decode(value, is_on)) {
    return option.parse(is_on ? "true" : "false");
  }
  if (option.type == OptionType::kFlag) throw InputError("it is true or false");
  option.parse(value.Scalar());
}

}  // namespace

void apply_config_file(const std::string& path, const Command& command) {
  try {
    const YAML::Node file = YAML::Load(read_file(path, 64 * kKiB));
    if (!file.IsMap() && !file.IsNull()) {
      throw InputError({.path = path}, "{}: expected lines such as `learning_rate: 2e-4`", path);
    }
    std::set<const AnyOption*> seen;
    for (const auto& entry : file) {
      const auto key = entry.first.as<std::string>();
      const YAML::Node& value = entry.second;
      naming(std::format("{} line {}: `{}`", path, entry.first.Mark().line + 1, key), [&] {
        AnyOption& option = option_named(key, command);
        if (!seen.insert(&option).second) throw InputError("it is there twice");
        if (option.is_set() || value.IsNull()) return;
        if (!value.IsSequence() || option.type != OptionType::kList) return set_from(value, option);
        for (const YAML::Node& element : value) set_from(element, option);
      });
    }
  } catch (const YAML::Exception& error) {
    throw InputError({.path = path}, "{} line {}: not valid YAML: {}", path, error.mark.line + 1, error.msg);
  }
}

}  // namespace pintpot::cli
