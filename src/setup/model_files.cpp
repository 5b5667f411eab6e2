#include "setup/model_files.h"

#include <algorithm>

#include "checkpoint/adapter/frozen.h"
#include "checkpoint/content_hash.h"
#include "checkpoint/discovery.h"
#include "models/family.h"
#include "os/machine.h"
#include "os/memory.h"

namespace pintpot {

ModelFiles::ModelFiles(const ModelOptions& options, Progress& progress)
    : name_(options.model), chosen_base_(options.base), quantize_(options.quantize), progress_(progress) {
  program_bytes();  // Fixed before libcurl is loaded, which the repository counts itself.
  Location location = locate(options.model, options.revision, gguf_architectures(), progress, options.subfolder);
  if (is_adapter(location)) {
    named_adapter_ = location.repository;
    add_adapter(name_, std::move(location));
  } else if (options.base) {
    throw InputError("--base is for a MODEL that is an adapter, and {} has no {}", name_, kAdapterConfigFile);
  } else {
    if (options.adapter.empty() && !location.weights_file && location.repository->contains(kAdapterConfigFile)) {
      progress.note(
          Message::format("{} holds a whole model and an adapter; add --adapter {} to apply that", name_, name_));
    }
    base_name_ = location.name;
    base_revision_ = location.revision;
    base_ = std::move(location);
  }
  for (const std::string& name : options.adapter) add_adapter(name, locate(name, {}, gguf_architectures(), progress));
}

void ModelFiles::add_adapter(const std::string& name, Location location) {
  std::vector<Location> beneath = frozen_beneath(location);
  // The user may have named one of them already.
  std::erase_if(beneath, [&](const Location& frozen) { return applies(frozen); });
  for (Location& frozen : beneath) adapter_sources_.push_back({frozen.repository->describe(""), std::move(frozen)});
  adapter_sources_.push_back({name, std::move(location)});
}

bool ModelFiles::applies(const Location& location) {
  if (adapter_count() == 0) return false;
  const uint64_t wanted = content_hash(Checkpoint(location, Checkpoint::Kind::kAdapter), progress_);
  for (size_t i = 0; i < adapter_count(); ++i) {
    if (content_hash(adapter(i).checkpoint(), progress_) == wanted) return true;
  }
  return false;
}

/// Trainers save the base's config.json beside some adapters, and some folders hold a merged model too.
bool ModelFiles::is_adapter(const Location& location) const {
  Repository& repository = *location.repository;
  if (!repository.contains(kAdapterConfigFile)) return false;
  if (chosen_base_ || !repository.contains("config.json")) return true;
  if (location.weights_file) return location.weights_file->starts_with("adapter_model");
  return std::ranges::none_of(repository.list(), [](const std::string& file) {
    return (file.starts_with("model") || file.starts_with("pytorch_model")) && is_weights_file(file);
  });
}

const Location& ModelFiles::base() {
  if (base_) return *base_;
  if (chosen_base_) return locate_base(*chosen_base_, {});
  const Config settings = read_adapter_config(*named_adapter_);
  const auto name = settings.get<std::string>("base_model_name_or_path", "");
  if (name.empty()) throw InputError("{} names no base model: give one with --base", settings.source());
  try {
    const auto revision = std::filesystem::exists(name) ? std::nullopt : base_revision_of(settings);
    return locate_base(name, revision);
  } catch (const InputError& error) {
    throw InputError({.kind = error.fields.kind, .option = "base", .path = error.fields.path},
                     "{} names the base {}: {}. If it is elsewhere, give it with --base", settings.source(), name,
                     error.message);
  }
}

const Location& ModelFiles::locate_base(const std::string& name, const std::optional<std::string>& revision) {
  base_.emplace(locate(name, revision, gguf_architectures(), progress_));
  base_name_ = base_->name;
  base_revision_ = base_->revision;
  return *base_;
}

const std::string& ModelFiles::base_name() {
  base();
  return base_name_;
}

const std::optional<std::string>& ModelFiles::base_revision() {
  base();
  return base_revision_;
}

const Config& ModelFiles::config() {
  if (!config_) {
    Repository& repository = *base().repository;
    const auto path = repository.fetch_if_present("config.json");
    if (!path) {
      throw InputError("{} is missing, so this is no Hugging Face checkpoint{}", repository.describe("config.json"),
                       subfolder_advice(repository));
    }
    config_.emplace(*path);
  }
  return *config_;
}

const Checkpoint& ModelFiles::checkpoint() {
  if (!checkpoint_) checkpoint_.emplace(base());
  return *checkpoint_;
}

const Adapter& ModelFiles::adapter(size_t index) {
  AdapterSource& source = adapter_sources_[index];
  if (!source.adapter) source.adapter.emplace(source.name, source.location);
  return *source.adapter;
}

AdaptedModel ModelFiles::adapt(uint64_t pad_to_multiple_of, Orientation orientation) {
  std::vector<AdaptedModel::Layer> layers;
  layers.reserve(adapter_count());
  for (size_t i = 0; i < adapter_count(); ++i) layers.push_back({&adapter(i), side_files().grown_token_count(i + 1)});
  const Config& settings = config();
  return {checkpoint(), settings, family_of(settings).modules, layers, pad_to_multiple_of, orientation};
}

const SideFiles& ModelFiles::side_files() {
  base();
  if (!side_files_) side_files_.emplace(repositories());
  return *side_files_;
}

const TuneRecord& ModelFiles::tune_record() {
  if (!tune_record_) {
    const TuneRecord whole = TuneRecord::of(*base().repository).value_or(TuneRecord());
    tune_record_ = last_tune_record(whole);
    tune_record_->merged_over = whole.merged_over;
  }
  return *tune_record_;
}

/// The last record wins. Adapters that were tuned apart may disagree about their base, which only the user can settle.
TuneRecord ModelFiles::last_tune_record(const TuneRecord& of_base) const {
  if (auto record = starting_adapter_ ? TuneRecord::of(*starting_adapter_) : std::nullopt) return *std::move(record);
  TuneRecord last = of_base.for_merged_model();
  const std::string* last_name = nullptr;
  for (const AdapterSource& source : adapter_sources_) {
    std::optional<TuneRecord> record = TuneRecord::of(*source.location.repository);
    if (!record) continue;
    if (last_name != nullptr && !quantize_ && record->quantize != last.quantize) {
      throw InputError("{} was tuned with --quantize {} and {} with --quantize {}: choose one with --quantize",
                       *last_name, last.quantize.value_or("none"), source.name, record->quantize.value_or("none"));
    }
    last = *std::move(record);
    last_name = &source.name;
  }
  return last;
}

void ModelFiles::start_from(std::shared_ptr<Repository> adapter) {
  if (adapter == starting_adapter_) return;
  side_files_.reset();
  text_.unload_tokenizer();
  tune_record_.reset();
  starting_adapter_ = std::move(adapter);
}

std::optional<std::string> ModelFiles::quantize() {
  if (!quantize_) return tune_record().quantize;
  return quantize_ == "none" ? std::nullopt : quantize_;
}

std::vector<Path> ModelFiles::local_paths() {
  std::vector<Path> paths;
  const auto add = [&](const Checkpoint& checkpoint, const char* settings) {
    Repository& repository = checkpoint.repository();
    std::vector<std::string> files{settings};
    files.insert(files.end(), checkpoint.files().begin(), checkpoint.files().end());
    for (const std::string& file : files) {
      if (!repository.contains(file) || repository.is_derived(file) || repository.missing_bytes(file) > 0) continue;
      const Path path = repository.fetch(file);
      paths.insert(paths.end(), {path.parent_path(), path});
    }
  };
  add(checkpoint(), "config.json");
  for (size_t i = 0; i < adapter_count(); ++i) add(adapter(i).checkpoint(), kAdapterConfigFile);
  return paths;
}

std::vector<Repository*> ModelFiles::repositories() const {
  std::vector<Repository*> all;
  if (base_) all.push_back(base_->repository.get());
  for (const AdapterSource& source : adapter_sources_) all.push_back(source.location.repository.get());
  if (starting_adapter_) all.push_back(starting_adapter_.get());
  return all;
}

bool ModelFiles::has_changed() const { return std::ranges::any_of(repositories(), &Repository::has_changed); }

void ModelFiles::end_setup() {
  for (Repository* repository : repositories()) repository->disconnect();
  release_freed_memory();
}

void ModelFiles::reserve(Ledger& ledger) const {
  if (checkpoint_) ledger.reserve("checkpoint headers", checkpoint_->memory_bytes());
  text_.reserve(ledger);
  if (tune_record_) ledger.reserve("model settings", tune_record_->memory_bytes());
  for (const AdapterSource& source : adapter_sources_) {
    if (source.adapter) ledger.reserve("checkpoint headers", source.adapter->memory_bytes());
  }
  for (const Repository* repository : repositories()) {
    ledger.reserve("Hub client", repository->retained_bytes());
    ledger.reserve("Hub requests", repository->working_bytes() - repository->retained_bytes(), Phase::kSetup);
  }
}

}  // namespace pintpot
