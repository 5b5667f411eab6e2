#include "checkpoint/hub/address.h"

#include <algorithm>
#include <array>
#include <deque>
#include <ranges>

#include "checkpoint/hub/settings.h"
#include "os/http.h"
#include "pintpot/error.h"
#include "util/strings.h"

namespace pintpot {
namespace {

using Parts = std::deque<std::string>;

constexpr std::string_view kHubScheme = "hf://";
constexpr auto kHosts = std::to_array<std::string_view>({"huggingface.co/", "www.huggingface.co/", "hf.co/"});
constexpr auto kFileRoutes = std::to_array<std::string_view>({"blob", "resolve", "raw", "blame"});
constexpr auto kFolderRoutes = std::to_array<std::string_view>({"tree", "commit", "commits"});

bool is_file_route(std::string_view part) { return std::ranges::count(kFileRoutes, part) > 0; }
bool is_route(std::string_view part) { return is_file_route(part) || std::ranges::count(kFolderRoutes, part) > 0; }

Parts parts_of_path(std::string_view path) {
  Parts parts;
  for (const auto part : std::views::split(path, '/')) {
    if (!part.empty()) parts.push_back(percent_decode({part.begin(), part.end()}));
  }
  return parts;
}

/// Removes the first `count` parts, or as many as there are, and joins them.
std::string take_parts(Parts& parts, size_t count) {
  std::string taken;
  for (; count > 0 && !parts.empty(); --count, parts.pop_front()) taken = joined_path(taken, parts.front());
  return taken;
}

/// The Hub's own refs, such as refs/pr/7, are written with their slashes as they are.
std::optional<std::string> take_revision(Parts& parts) {
  if (parts.empty()) return std::nullopt;
  return take_parts(parts, parts.front() == "refs" ? 3 : 1);
}

HubKind take_kind(Parts& parts) {
  const bool is_data_set = !parts.empty() && parts.front() == "datasets";
  if (is_data_set || (parts.size() > 2 && parts.front() == "models")) parts.pop_front();
  return is_data_set ? HubKind::kDataSet : HubKind::kModel;
}

/// What follows the host, if that is the Hub's.
std::optional<std::string> after_host(const std::string& name) {
  const std::string lower = ascii_lower(name);
  const bool has_scheme = lower.starts_with("https://") || lower.starts_with("http://");
  const size_t start = has_scheme ? name.find("://") + 3 : 0;
  for (const std::string_view host : kHosts) {
    if (lower.substr(start).starts_with(host)) return name.substr(start + host.size());
  }
  if (!has_scheme) return std::nullopt;
  const std::string endpoint = HubSettings::from_environment().endpoint + '/';
  if (name.starts_with(endpoint)) return name.substr(endpoint.size());
  throw InputError("{} is not on the Hub, and no other URL is read: download it, and give its path", name);
}

/// The value of `key` in a URL's query, or nothing.
std::optional<std::string> query_value(std::string_view url, std::string_view key) {
  for (const char before : {'?', '&'}) {
    const size_t at = url.find(std::format("{}{}=", before, key));
    if (at == kNowhere) continue;
    const std::string_view value = url.substr(at + key.size() + 2);
    return percent_decode(value.substr(0, value.find_first_of("&#")));
  }
  return std::nullopt;
}

HubAddress parse_page(const std::string& page) {
  Parts parts = parts_of_path(std::string_view(page).substr(0, page.find_first_of("?#")));
  HubAddress address{.kind = take_kind(parts)};
  // The oldest repositories also answer without their owner.
  const bool has_no_owner = parts.size() > 2 && is_route(parts[1]) && !is_route(parts[2]);
  address.id = take_parts(parts, has_no_owner ? 1 : 2);
  if (address.id.ends_with(".git")) address.id.resize(address.id.size() - std::string_view(".git").size());

  if (!parts.empty() && is_route(parts.front())) {
    address.is_file = is_file_route(take_parts(parts, 1));
    address.revision = take_revision(parts);
  } else if (!parts.empty() && parts.front() == "viewer" && address.kind == HubKind::kDataSet) {
    if (parts.size() > 1 && parts[1] != "default") address.subset = parts[1];
    if (parts.size() > 2) address.split = parts[2];
    parts.clear();
  }
  address.path = take_parts(parts, parts.size());
  // A model's page shows one of its GGUF files in a panel.
  if (const auto shown = query_value(page, "show_file_info")) {
    address.path = *shown;
    address.is_file = true;
  }
  return address;
}

HubAddress parse_hub_scheme(std::string_view path) {
  const size_t at = path.find('@');
  Parts parts = parts_of_path(path.substr(0, at));
  HubAddress address{.kind = take_kind(parts)};
  if (at != kNowhere && parts.size() <= 2) {
    address.id = take_parts(parts, 2);
    parts = parts_of_path(path.substr(at + 1));
    address.revision = take_revision(parts);
  } else {
    parts = parts_of_path(path);
    take_kind(parts);
    address.id = take_parts(parts, 2);
  }
  address.path = take_parts(parts, parts.size());
  return address;
}

}  // namespace

std::optional<HubAddress> parse_hub_address(const std::string& name) {
  const std::optional<std::string> page = after_host(name);
  if (!page && !name.starts_with(kHubScheme)) {
    return is_hub_id(name) ? std::optional(HubAddress{.id = name}) : std::nullopt;
  }
  HubAddress address = page ? parse_page(*page) : parse_hub_scheme(name.substr(kHubScheme.size()));
  const bool is_other_page = address.id.starts_with("spaces/") || address.id.starts_with("collections/");
  if (!is_hub_id(address.id) || is_other_page || !(address.path.empty() || stays_inside(address.path))) {
    throw InputError("{} is not the address of a model or a data set, as https://huggingface.co/OWNER/NAME is", name);
  }
  return address;
}

std::string format_hub_address(const HubAddress& address) {
  if (address.path.empty()) return address.id;
  return std::format("https://{}{}/{}/{}/{}", kHosts.front(), address.id, address.is_file ? "blob" : "tree",
                     percent_encode(address.revision.value_or("main")), percent_encode(address.path, "/"));
}

}  // namespace pintpot
