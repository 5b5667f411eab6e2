#pragma once

#include <map>
#include <string>
#include <vector>

#include "checkpoint/repository.h"

namespace pintpot {

/// Trainers leave logs and states beside an adapter, so only known files are taken from its folder.
bool adapter_may_bring(std::string_view name);

/// Whether the file configures an image, audio or video processor. No text job reads one.
bool is_processor_config(std::string_view name);

/// The files of a model besides its weights and config.json, where adapters may bring their own. A tokenizer and a
/// chat template each come whole from the last repository that has one.
class SideFiles {
 public:
  /// The base, then each adapter.
  explicit SideFiles(std::vector<Repository*> layers);

  /// The file on this machine, downloaded first if need be.
  std::optional<Path> fetch(const std::string& name) const;
  /// The files to copy into a written model, each with the repository that it comes from.
  std::map<std::string, Repository*> list() const;
  /// The subset to copy into a written adapter. No other file is requested from the Hub.
  std::map<std::string, Repository*> list_for_adapter() const;

  /// The size of the tokenizer in `layer` if it is larger than the base's, and otherwise 0.
  uint64_t grown_token_count(size_t layer) const;

  /// The chat template, if it lies in a tokenizer_config.json that an adapter replaces with one that has none.
  std::optional<std::string> displaced_template() const;

 private:
  std::map<std::string, Repository*> list(bool (*is_wanted)(std::string_view)) const;
  Repository* owner_of(const std::string& name) const;

  std::vector<Repository*> layers_;
  size_t tokenizer_layer_ = 0;
  size_t template_layer_ = 0;
};

}  // namespace pintpot
