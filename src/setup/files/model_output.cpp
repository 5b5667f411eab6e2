#include "setup/files/model_output.h"

#include <algorithm>

#include "checkpoint/known_files.h"
#include "pintpot/error.h"
#include "util/strings.h"

namespace pintpot {

ModelPlace::ModelPlace(const std::string& output) : path(output), stem("model"), modelfile("Modelfile") {
  std::error_code absent;
  is_file = path.extension() == ".gguf" && !std::filesystem::is_directory(path, absent);
  if (!is_file) return;
  stem = path.stem();
  modelfile = stem + ".Modelfile";
}

bool ModelPlace::needs_beside_it(const Path& file) const {
  if (!is_file || file.parent_path() != resolved_path(std::filesystem::absolute(path).parent_path())) return false;
  return file.filename() == modelfile || is_gguf_named(stem, file.filename());
}

OutputRules ModelPlace::rules(bool is_gguf, bool overwrite, const FileList& carried, const JobFiles& files) const {
  OutputRules rules{.path = path, .is_folder = !is_file, .overwrite = overwrite};
  if (is_gguf) {
    rules.writes = [stem = stem](const std::string& name) { return is_gguf_named(stem, name); };
  } else {
    rules.writes = [carried](const std::string& name) {
      return (is_name_in_a_model(name) && !has_common_name(name)) || std::ranges::count(carried, name) > 0;
    };
    rules.keystone = "config.json";
  }
  if (is_file) {
    rules.own_files = [*this](const Path& folder) { return gguf_files_in(folder, stem, modelfile); };
    const Path folder = resolved_path(path).parent_path();
    files.check_output_file(path);
    for (const std::string& name : rules.own_files(folder)) files.check_output_file(folder / name);
    return rules;
  }
  if (!is_taken(path) && ascii_lower(path.extension()) == ".gguf") {
    throw InputError("-o {}: a GGUF file's name must end in .gguf, in lower case", path.string());
  }
  files.check_output_folder(path);
  // A licence beside a model may be the user's own, so it is replaced only if the new model brings one.
  rules.own_files = [carried](const Path& folder) {
    FileList own = output_files_in(folder);
    for (const std::string& name : carried) {
      std::error_code absent;
      if (is_licence_file(name) && has_model(folder) && std::filesystem::is_regular_file(folder / name, absent)) {
        own.push_back(name);
      }
    }
    return own;
  };
  return rules;
}

}  // namespace pintpot
