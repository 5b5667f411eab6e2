#pragma once

#include <deque>
#include <optional>

#include "checkpoint/adapter/adapted_model.h"
#include "checkpoint/adapter/side_files.h"
#include "checkpoint/adapter/tune_record.h"
#include "checkpoint/checkpoint.h"
#include "setup/model_text.h"

namespace pintpot {

/// The parts of a base and its adapters, each fetched and read when a job first asks for it.
class ModelFiles {
 public:
  ModelFiles(const ModelOptions& options, Progress& progress);
  ModelFiles(const ModelFiles&) = delete;

  const std::string& name() const { return name_; }
  Progress& progress() const { return progress_; }
  /// The scheme that the base is to be rounded to on the way in: the one given, or that which the adapters record.
  std::optional<std::string> quantize();
  bool was_told_to_quantize() const { return quantize_.has_value(); }

  // The base's own.
  /// As the user or the adapter gave it, and the Hub revision if one was given.
  const std::string& base_name();
  const std::optional<std::string>& base_revision();
  const Config& config();
  const Checkpoint& checkpoint();

  /// A MODEL that is an adapter comes first. Before each come the frozen ones that it was trained over.
  size_t adapter_count() const { return adapter_sources_.size(); }
  const Adapter& adapter(size_t index);
  /// Whether an adapter with the same weights as that at `location` is among them.
  bool applies(const Location& location);
  /// It borrows from this object.
  AdaptedModel adapt(uint64_t pad_to_multiple_of = 1, Orientation orientation = Orientation::kAsStored);

  // An adapter's files override the base's.
  ModelText& text() { return text_; }
  const SideFiles& side_files();
  const TuneRecord& tune_record();
  /// Takes the tokenizer, templates and record of an adapter that a job trains on from, until this is called with null.
  void start_from(std::shared_ptr<Repository> adapter);

  /// The files on this machine that a job may read, which it must not write over.
  std::vector<Path> local_paths();
  /// Whether a file has been rewritten, replaced or removed since it was first used.
  bool has_changed() const;

  /// Frees what reserve() counts only for Phase::kSetup.
  void end_setup();

  /// Reserves the parts read so far.
  void reserve(Ledger& ledger) const;

 private:
  struct AdapterSource {
    std::string name;
    Location location;
    std::optional<Adapter> adapter;
  };

  bool is_adapter(const Location& location) const;
  TuneRecord last_tune_record(const TuneRecord& of_base) const;
  void add_adapter(const std::string& name, Location location);
  const Location& base();
  const Location& locate_base(const std::string& name, const std::optional<std::string>& revision);
  /// The base's, if it has been looked for, and then each adapter's.
  std::vector<Repository*> repositories() const;

  std::string name_;
  std::optional<std::string> chosen_base_;
  std::optional<std::string> quantize_;
  Progress& progress_;
  std::optional<Location> base_;
  std::string base_name_;
  std::optional<std::string> base_revision_;
  /// MODEL, if that is an adapter.
  std::shared_ptr<Repository> named_adapter_;
  std::deque<AdapterSource> adapter_sources_;
  std::optional<Config> config_;
  std::optional<Checkpoint> checkpoint_;
  std::optional<SideFiles> side_files_;
  ModelText text_{*this};
  std::optional<TuneRecord> tune_record_;
  std::shared_ptr<Repository> starting_adapter_;
};

}  // namespace pintpot
