#include "checkpoint/hub/remote.h"

#include "checkpoint/folder.h"
#include "pintpot/error.h"
#include "util/json.h"
#include "util/strings.h"

namespace pintpot {
namespace {

using Patience = HubConnection::Patience;

constexpr size_t kMaxListedFiles = 10'000;
constexpr int kMaxListingPages = 200;

/// The address in `Link: <address>; rel="next"`, or nothing.
std::string next_page(const HttpResponse& response) {
  const std::string link = response.header("link");
  const size_t relation = link.find("rel=\"next\"");
  const size_t open = link.rfind('<', relation);
  if (relation == std::string::npos || open == std::string::npos) return "";
  return link.substr(open + 1, link.find('>', open) - open - 1);
}

bool arrived(const HttpResponse& response) { return response.failure.empty() && response.status < 400; }

}  // namespace

bool is_commit_hash(std::string_view text) { return is_hexadecimal(text, 40); }

bool ListingScope::covers(std::string_view name) const {
  return stays_inside(name) && (is_recursive ? folder.empty() || name.starts_with(folder + '/') : is_listed(name));
}

HubRemote::HubRemote(std::string id, HubKind kind, const HubSettings& settings, Progress& progress)
    : id_(std::move(id)), kind_(kind), endpoint_(settings.endpoint), connection_(settings, progress) {}

std::string HubRemote::page_url() const {
  return std::format("{}/{}{}", endpoint_, kind_ == HubKind::kDataSet ? "datasets/" : "", id_);
}

std::string HubRemote::file_url(const std::string& revision, const std::string& name) const {
  return std::format("{}/resolve/{}/{}", page_url(), percent_encode(revision), percent_encode(name, "/"));
}

std::string HubRemote::api_url(std::string_view route, const std::string& revision) const {
  return std::format("{}/api/{}/{}/{}/{}", endpoint_, kind_ == HubKind::kDataSet ? "datasets" : "models", id_, route,
                     percent_encode(revision));
}

// This route names the commit even if the file is absent. Unlike the API, it also detects a gated repository.
HttpResponse HubRemote::ask_commit(const std::string& revision, Patience patience) {
  HttpResponse response = connection_.head(file_url(revision, "config.json"), "x-repo-commit", patience);
  const bool unexplained = response.header("x-repo-commit").empty() && response.header("x-error-code").empty();
  if (response.status != 404 || !unexplained) return response;

  // A mirror may answer with a bare 404.
  std::string body;
  const std::string url = api_url("revision", revision) + "?expand=sha";
  response = connection_.get(url, body);
  if (!response.ok()) return response;
  walk_json(body, url, [&](JsonPath path, const Json& value) {
    if (path.size() == 1 && path[0] == "sha" && value.is_string()) response.headers["x-repo-commit"] = value;
  });
  return response;
}

std::string HubRemote::resolve(const std::string& revision) {
  const HttpResponse response = ask_commit(revision, Patience::kRetry);
  check_access(response, revision);
  std::string commit = response.header("x-repo-commit");
  if (is_commit_hash(commit)) return commit;
  if (response.status == 404) {
    throw InputError("{} is not a folder or file here, and {} has no such {} at revision {}", id_, endpoint_,
                     kind_ == HubKind::kDataSet ? "data set" : "model", revision);
  }
  throw InputError("{} is not a folder or file here, nor in the Hub's cache, and {} cannot be asked: {}", id_,
                   endpoint_, arrived(response) ? "its answer names no commit" : describe_failure(response));
}

std::optional<std::string> HubRemote::try_resolve(const std::string& revision, Patience patience, std::string& cause) {
  const HttpResponse response = ask_commit(revision, patience);
  if (std::string commit = response.header("x-repo-commit"); is_commit_hash(commit)) return commit;
  cause = describe_failure(response);
  return std::nullopt;
}

bool HubRemote::list_folder(const std::string& first_page, const ListingScope& scope, FileNames& files,
                            bool& has_templates) {
  std::string url = first_page;
  for (int page = 0; !url.empty(); ++page) {
    std::string body;
    const HttpResponse response = connection_.get(url, body);
    if (!response.ok() && scope.is_recursive && (page > 0 || is_transient_failure(response))) {
      throw Error("cannot list the files of {}: {}", id_, describe_failure(response));
    }
    if (!response.ok()) return false;
    std::string name, type;
    walk_json(body, url, [&](JsonPath path, const Json& value) {
      if (path.size() == 1) name = type = "";
      if (path.size() != 2 || !value.is_string()) return;
      if (path[1] == "path") name = value;
      if (path[1] == "type") type = value;
      if (type == "directory" && name == kChatTemplatesFolder) has_templates = true;
      if (type == "file" && scope.covers(name)) files.insert(name);
    });
    if (files.size() > kMaxListedFiles || page == kMaxListingPages) {
      throw InputError("{} has more than {} files to list: give the URL of one of its subfolders",
                       joined_path(id_, scope.folder), kMaxListedFiles);
    }
    url = next_page(response);
  }
  return true;
}

std::optional<FileNames> HubRemote::list(const std::string& commit, const ListingScope& scope) {
  const std::string url = joined_path(api_url("tree", commit), percent_encode(scope.folder, "/"));
  FileNames files;
  bool has_templates = false;
  bool whole = list_folder(scope.is_recursive ? url + "?recursive=true" : url, scope, files, has_templates);
  if (whole && has_templates && !scope.is_recursive) {
    whole = list_folder(std::format("{}/{}", url, kChatTemplatesFolder), scope, files, has_templates);
  }
  return whole ? std::optional(std::move(files)) : std::nullopt;
}

std::optional<RemoteFile> HubRemote::find(const std::string& commit, const std::string& name) {
  const std::string url = file_url(commit, name);
  const HttpResponse response = connection_.head(url, "x-linked-size");
  check_access(response, commit);
  if (response.status == 404) return std::nullopt;
  if (!arrived(response)) fail(response, name);

  const auto either = [&](const char* linked, const char* plain) {
    return response.header(response.headers.contains(linked) ? linked : plain);
  };
  std::string etag = either("x-linked-etag", "etag");
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  if (etag.empty() || etag.size() > 128 || !is_alphanumeric(etag, "-_")) {
    throw Error("cannot download {}/{}: the server gives it the unusable ETag '{}'", id_, name, excerpt(etag));
  }
  const auto size = leading_number(either("x-linked-size", "content-length"));
  if (!size) throw Error("cannot download {}/{}: the server does not give its size", id_, name);
  return RemoteFile{name, url, etag, *size};
}

void HubRemote::read(const RemoteFile& file, uint64_t begin, uint64_t end, FunctionRef<void(std::string_view)> sink) {
  const HttpResponse response = connection_.get_range(file.url, begin, end, sink);
  if (!response.ok()) fail(response, file.name);
}

void HubRemote::check_access(const HttpResponse& response, const std::string& revision) const {
  const std::string code = response.header("x-error-code");
  const std::string advice = connection_.token_advice();
  if (code == "GatedRepo") throw InputError("{} is gated: ask for access at {}, and {}", id_, page_url(), advice);
  if (code == "RevisionNotFound") throw InputError("{} has no revision {}. Check --revision", id_, revision);
  if (code == "RepoNotFound" || response.status == 401 || response.status == 403) {
    throw InputError(
        "{} is not a folder or file here, and was not found on {}: {}. Check the spelling; if it is private, {}", id_,
        endpoint_, describe_failure(response), advice);
  }
}

void HubRemote::fail(const HttpResponse& response, const std::string& name) const {
  throw Error("cannot download {}/{}: {}. Run again to resume", id_, name, describe_failure(response));
}

}  // namespace pintpot
