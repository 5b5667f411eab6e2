#pragma once

#include <chrono>
#include <string>

#include "os/file.h"

namespace pintpot {

/// What huggingface_hub's environment variables say.
struct HubSettings {
  Path cache;
  /// With no closing slash.
  std::string endpoint;
  /// Empty for none.
  std::string token;
  /// The variable or file that the token is from.
  std::string token_source;
  bool offline;
  bool symlinks;
  std::chrono::seconds metadata_timeout;
  std::chrono::seconds download_timeout;

  static HubSettings from_environment();
};

}  // namespace pintpot
