#pragma once

#include <optional>
#include <string>

#include "checkpoint/hub/hub_repository.h"

namespace pintpot {

/// What a Hub id, or the URL of one of the Hub's pages or files, points to.
struct HubAddress {
  /// Nothing for a bare id, which may be of either kind.
  std::optional<HubKind> kind;
  std::string id;
  std::optional<std::string> revision;
  /// A folder or file in the repository; empty for all of it.
  std::string path;
  /// Whether the URL says that `path` is a file.
  bool is_file = false;
  /// The subset and split in a dataset viewer's URL.
  std::optional<std::string> subset;
  std::optional<std::string> split;
};

/// Reads `owner/name`, a URL at huggingface.co, hf.co or HF_ENDPOINT, or `hf://owner/name@revision/path`. Nothing if
/// `name` is neither an id nor a URL. Throws InputError for any other URL.
std::optional<HubAddress> parse_hub_address(const std::string& name);

/// A model's id, or its URL if the address has a path.
std::string format_hub_address(const HubAddress& address);

}  // namespace pintpot
