#include "config_file.h"

#include <yaml-cpp/yaml.h>

#include <set>

#include "command.h"
#include "os/file.h"

namespace pintpot::cli {
namespace {

void give(CLI::Option& option, const YAML::Node& value) {
  if (!value.IsScalar()) throw InputError("it takes one value");
  const bool is_flag = option.get_expected_min() == 0;
  bool is_set = false;
  if (is_flag && !YAML::convert<bool>::decode(value, is_set)) throw InputError("it is true or false");
  option.clear();
  option.add_result(is_flag ? (is_set ? "true" : "false") : value.Scalar());
  option.run_callback();
}

void apply(const std::string& key, const YAML::Node& value, CLI::App& command, std::set<CLI::Option*>& seen) {
  CLI::Option* option =
      command.get_option_no_throw(key == "model" || key == "model_name_or_path" ? "MODEL" : flags_for(key));
  if (option == nullptr || key == "config" || key == "help") {
    throw InputError("{} has no such option", command.get_name());
  }
  if (!seen.insert(option).second) throw InputError("it is there twice");
  if (option->count() > 0 || value.IsNull()) return;
  if (!value.IsSequence() || option->get_type_name() != kRepeatedText) return give(*option, value);
  for (const YAML::Node& element : value) give(*option, element);
}

}  // namespace

void apply_config_file(const std::string& path, CLI::App& command) {
  try {
    const YAML::Node file = YAML::Load(read_file(path, 64 * kKiB));
    if (!file.IsMap() && !file.IsNull()) throw InputError("{}: expected lines such as `learning_rate: 2e-4`", path);
    std::set<CLI::Option*> seen;
    for (const auto& entry : file) {
      const auto key = entry.first.as<std::string>();
      naming(std::format("{} line {}: `{}`", path, entry.first.Mark().line + 1, key),
             [&] { apply(key, entry.second, command, seen); });
    }
  } catch (const YAML::Exception& error) {
    throw InputError("{} line {}: not valid YAML: {}", path, error.mark.line + 1, error.msg);
  }
}

}  // namespace pintpot::cli
