#include "checkpoint/hub/settings.h"

#include <charconv>
#include <sstream>

#include "os/environment.h"
#include "pintpot/error.h"
#include "util/strings.h"

namespace pintpot {
namespace {

using Names = std::initializer_list<const char*>;

bool flag(Names names) {
  const std::string value = ascii_lower(environment_variable(names).value_or(""));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

/// Replaces $NAME and ${NAME}, where that variable is set.
std::string expand_variables(std::string text) {
  for (size_t dollar = 0; (dollar = text.find('$', dollar)) != std::string::npos;) {
    const bool braced = text[dollar + 1] == '{';
    const size_t begin = dollar + 1 + braced;
    size_t end = begin;
    while (end < text.size() && is_alphanumeric({&text[end], 1}, "_")) ++end;
    const auto value = environment_variable({text.substr(begin, end - begin).c_str()});
    if (value) text.replace(dollar, end + braced - dollar, *value);
    dollar += value ? value->size() : 1;
  }
  return text;
}

/// A leading `~` is the home folder.
Path path(Names names, const Path& fallback) {
  std::string value = expand_variables(environment_variable(names).value_or(fallback));
  if (value != "~" && !value.starts_with("~/")) return value;
  return home_folder().string() + value.substr(1);
}

std::chrono::seconds timeout(const char* name) {
  constexpr int64_t kDefault = 10;
  constexpr int64_t kLongest = 3600;
  const std::string text = environment_variable({name}).value_or("");
  int64_t seconds = 0;
  std::from_chars(text.data(), text.data() + text.size(), seconds);
  return std::chrono::seconds(seconds > 0 ? std::min(seconds, kLongest) : kDefault);
}

/// A token is visible ASCII. This removes an editor's BOM and line end, and nothing can end the header early.
std::string visible(std::string text) {
  std::erase_if(text, [](unsigned char c) { return c <= ' ' || c > '~'; });
  return text;
}

std::string read_if_present(const Path& file) {
  std::error_code absent;
  return is_regular_file(file, absent) ? read_file(file, kMiB) : "";
}

/// From the INI file that `hf auth login` keeps, with a section for each profile.
std::string token_of_profile(const std::string& profile, const Path& file) {
  constexpr std::string_view kKey = "hf_token=";
  std::istringstream lines(read_if_present(file));
  std::string section;
  for (std::string line; std::getline(lines, line);) {
    line = visible(line);
    if (line.starts_with('[')) section = line;
    if (line.starts_with(kKey) && section == visible("[oauth-" + profile + "]")) return line.substr(kKey.size());
  }
  return "";
}

/// The token, and where it is from.
std::pair<std::string, std::string> find_token(const Path& home) {
  if (flag({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return {};
  const Path file = path({"HF_TOKEN_PATH"}, home / "token");
  // A profile never falls back on another account's token.
  if (const auto profile = environment_variable({"HF_PROFILE"})) {
    const Path tokens = file.parent_path() / "stored_tokens";
    return {token_of_profile(*profile, tokens), tokens};
  }
  for (const char* variable : {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}) {
    if (const auto given = environment_variable({variable})) return {visible(*given), variable};
  }
  return {visible(read_if_present(file)), file};
}

}  // namespace

HubSettings HubSettings::from_environment() {
  const Path home = path({"HF_HOME"}, path({"XDG_CACHE_HOME"}, "~/.cache") / "huggingface");
  std::string endpoint = environment_variable({"HF_ENDPOINT"}).value_or("https://huggingface.co");
  endpoint.erase(endpoint.find_last_not_of('/') + 1);
  if (!endpoint.starts_with("https://") && !endpoint.starts_with("http://")) {
    throw InputError("HF_ENDPOINT must start with https:// or http://, but it is '{}'", endpoint);
  }
  const auto [token, token_source] = find_token(home);
  return {.cache = path({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub"),
          .endpoint = endpoint,
          .token = token,
          .token_source = token_source,
          .offline = flag({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}),
          .symlinks = !flag({"HF_HUB_DISABLE_SYMLINKS"}),
          .metadata_timeout = timeout("HF_HUB_ETAG_TIMEOUT"),
          .download_timeout = timeout("HF_HUB_DOWNLOAD_TIMEOUT")};
}

}  // namespace pintpot
