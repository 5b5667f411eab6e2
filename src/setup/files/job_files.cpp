#include "setup/files/job_files.h"

#include <algorithm>

#include "checkpoint/adapter/settings.h"
#include "checkpoint/discovery.h"
#include "checkpoint/known_files.h"
#include "pintpot/error.h"
#include "setup/files/model_output.h"
#include "util/strings.h"

namespace pintpot {
namespace {

namespace fs = std::filesystem;

bool is_same_file(const Path& one, const Path& other) {
  std::error_code absent;
  return fs::equivalent(one, other, absent);
}

/// Whether `path` lies in `folder`, or any of the links that lead on from it do.
bool leads_into(const Path& folder, Path path) {
  constexpr int kMostLinks = 40;
  std::error_code error;
  if (is_same_file(path, folder)) return true;
  for (int links = 0; links < kMostLinks; ++links) {
    const Path place = fs::canonical(fs::is_directory(path, error) ? path : fs::absolute(path).parent_path(), error);
    for (Path above = place; !above.empty(); above = above.has_relative_path() ? above.parent_path() : Path()) {
      if (is_same_file(above, folder)) return true;
    }
    if (!fs::is_symlink(path, error)) break;
    path = path.parent_path() / fs::read_symlink(path, error);
  }
  return false;
}

}  // namespace

void JobFiles::add_input(const Path& path) {
  const Path place = path == "-" ? standard_stream_path(StandardStream::kInput) : path;
  std::error_code absent;
  if (fs::is_regular_file(place, absent) || fs::is_directory(place, absent)) inputs_.push_back(place);
}

void JobFiles::add_options(std::span<const AnyOption* const> options) {
  for (const AnyOption* option : options) {
    for (const std::string& value : option->texts()) {
      if (option->rules.path == PathRole::kInput) add_input(value);
      if (option->rules.path == PathRole::kOutput && !value.empty()) outputs_.emplace_back(value);
    }
  }
}

void JobFiles::check_output_folder(const Path& folder) const {
  if (!is_taken(folder) && fits_any(ascii_lower(folder.extension()).erase(0, 1), {"gguf", "safetensors"})) {
    throw InputError("-o {} names a file, but this output is a folder: choose another name, or end it with /",
                     folder.string());
  }
  if (std::error_code absent; !fs::is_directory(folder, absent)) return;
  const auto check = [&](const Path& input) {
    if (!leads_into(folder, input)) return;
    throw InputError("the output folder {} is or holds the input {}: choose another", folder.string(), input.string());
  };
  for (const Path input : inputs_) {
    check(input);
    // A model's files may be links to elsewhere.
    for (const std::string& name : names_in(input)) {
      if (is_name_in_a_model(name) || is_name_in_a_run(name)) check(input / name);
    }
  }
}

void JobFiles::check_output_file(const Path& file) const {
  for (const Path input : inputs_) {
    if (is_same_file(input, file)) throw InputError("{} would replace the input {}", file.string(), input.string());
  }
}

void JobFiles::check_side_output(const Path& file) const {
  check_output_file(file);
  const Path path = resolved_path(file), folder = path.parent_path();
  const std::string name = ascii_lower(path.filename());
  const bool is_reserved = is_name_in_a_model(name) || is_name_in_a_run(name) || is_licence_file(name) ||
                           checkpoint_step(name) ||
                           fits_any(name, {"readme.md", "*modelfile", "*.gguf", "*.py", "*.png", "*.jpg", "*.jpeg"});
  for (const Path& output : outputs_) {
    const Path place = resolved_path(output);
    if (holds_path(path, place) || (is_reserved && holds_path(place, path)) ||
        ModelPlace(output).needs_beside_it(path)) {
      throw InputError("{} is needed for the output {}", file.string(), output.string());
    }
  }
  if (is_reserved && (has_model(folder) || is_taken(folder / kAdapterConfigFile))) {
    throw InputError("{} would be taken for part of the model beside it", file.string());
  }
}

bool JobFiles::makes_folder(const Path& folder) const {
  return std::ranges::any_of(outputs_, [&](const Path& output) {
    const Path place = resolved_path(output);
    return holds_path(folder, place.extension() == ".gguf" ? place.parent_path() : place);
  });
}

}  // namespace pintpot
