#pragma once

#include <optional>
#include <set>
#include <string>

#include "checkpoint/hub/connection.h"
#include "checkpoint/hub/hub_repository.h"

namespace pintpot {

using FileNames = std::set<std::string, std::less<>>;

/// The part of a repository that a listing covers.
struct ListingScope {
  /// Empty for the root.
  std::string folder;
  /// If false, it covers the same files as Repository::list().
  bool is_recursive = true;

  /// What is listed of a repository before any subfolder is asked for.
  static ListingScope usual(HubKind kind) { return {"", kind == HubKind::kDataSet}; }

  bool covers(std::string_view name) const;
  auto operator<=>(const ListingScope&) const = default;
};

struct RemoteFile {
  std::string name;
  std::string url;
  /// Safe to use as a file's name.
  std::string etag;
  uint64_t size;
};

/// Asks the Hub about one model or data set, and checks every answer before it can become a path.
class HubRemote {
 public:
  HubRemote(std::string id, HubKind kind, const HubSettings& settings, Progress& progress);

  /// The commit that a revision names. Throws InputError.
  std::string resolve(const std::string& revision);
  /// Like resolve(), but on failure returns nothing and sets `cause`.
  std::optional<std::string> try_resolve(const std::string& revision, HubConnection::Patience patience,
                                         std::string& cause);

  /// Returns nothing for a mirror that has no listings. Throws if a recursive listing fails, since no other request can
  /// replace it.
  std::optional<FileNames> list(const std::string& commit, const ListingScope& scope);
  /// Nothing if there is no such file.
  std::optional<RemoteFile> find(const std::string& commit, const std::string& name);
  void read(const RemoteFile& file, uint64_t begin, uint64_t end, FunctionRef<void(std::string_view)> sink);

  void disconnect() { connection_.close(); }

 private:
  std::string page_url() const;
  std::string file_url(const std::string& revision, const std::string& name) const;
  std::string api_url(std::string_view route, const std::string& revision) const;
  HttpResponse ask_commit(const std::string& revision, HubConnection::Patience patience);
  bool list_folder(const std::string& first_page, const ListingScope& scope, FileNames& files, bool& has_templates);
  /// Throws if the response says that the repository or the revision is missing or forbidden.
  void check_access(const HttpResponse& response, const std::string& revision) const;
  [[noreturn]] void fail(const HttpResponse& response, const std::string& name) const;

  std::string id_;
  HubKind kind_;
  std::string endpoint_;
  HubConnection connection_;
};

bool is_commit_hash(std::string_view text);

}  // namespace pintpot
