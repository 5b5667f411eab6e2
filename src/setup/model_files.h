#pragma once

#include <deque>
#include <optional>

#include "checkpoint/adapter/adapted_model.h"
#include "checkpoint/adapter/side_files.h"
#include "checkpoint/adapter/tune_record.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/config.h"
#include "pintpot/options.h"
#include "pintpot/row.h"
#include "plan/ledger.h"
#include "runtime/distributed/ranks.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace pintpot {

/// The parts of a base and its adapters, each fetched and read when a job first asks for it.
class ModelFiles {
 public:
  ModelFiles(const ModelOptions& options, Progress& progress);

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

  // An adapter's win over the base's.
  /// generation_config.json, or config.json, where older checkpoints keep the same keys.
  Config stored_generation_config();
  /// The same, with the stop text of tune_record().
  Config generation_config();
  /// Null if there is none.
  Tokenizer* tokenizer();
  /// Call it before any text is encoded.
  void use_token_rules(TokenRules rules);
  TokenRules token_rules() const { return token_rules_; }
  bool has_read_tokenizer() const { return tokenizer_.has_value(); }
  std::optional<ChatTemplate> chat_template(const std::optional<std::string>& replacement);
  const SideFiles& side_files();
  const TuneRecord& tune_record();
  /// Takes the tokenizer, templates and record of an adapter that a job trains on from, until this is called with null.
  void start_from(std::shared_ptr<Repository> adapter);
  /// Lets `rows` use the templates that the model was tuned with.
  void lend_templates(RowSource& rows, const InferenceOptions& options, bool need_answer);

  /// The files on this machine that a job may read, which it must not write over.
  std::vector<Path> local_paths();
  /// Whether a file has been rewritten, replaced or removed since it was first used.
  bool has_changed() const;

  /// While `body` runs, this process is one of `ranks`, and reserve() counts what that takes.
  void while_among(Ranks& ranks, FunctionRef<void()> body);
  Ranks& ranks() const { return *ranks_; }
  /// Counts more, until `body` ends.
  void hold_among_ranks(uint64_t bytes) { bytes_among_ranks_ += bytes; }

  /// Frees what reserve() counts only for Phase::kSetup.
  void end_setup();

  /// Reserves the program and the parts read so far. peak_bytes() is the peak of those reservations alone.
  void reserve(Ledger& ledger) const;
  uint64_t peak_bytes() const;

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
  uint64_t program_bytes_;
  Ranks* ranks_ = &Ranks::alone();
  uint64_t bytes_among_ranks_ = 0;
  std::optional<Location> base_;
  std::string base_name_;
  std::optional<std::string> base_revision_;
  /// MODEL, if that is an adapter.
  std::shared_ptr<Repository> named_adapter_;
  std::deque<AdapterSource> adapter_sources_;
  std::optional<Config> config_;
  std::optional<Checkpoint> checkpoint_;
  std::optional<SideFiles> side_files_;
  TokenRules token_rules_ = TokenRules::kAsTrained;
  std::optional<Tokenizer> tokenizer_;
  std::optional<TuneRecord> tune_record_;
  std::shared_ptr<Repository> starting_adapter_;
};

}  // namespace pintpot
