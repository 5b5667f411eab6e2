#include "jobs/model_files.h"

#include "base/machine.h"
#include "base/memory.h"

namespace pintpot {

ModelFiles::ModelFiles(const ModelOptions& options, Progress& progress)
    : name_(options.model),
      progress_(progress),
      program_bytes_(program_bytes()),
      location_(locate(options.model, options.revision, progress)) {}

const Config& ModelFiles::config() {
  if (!config_) {
    const auto path = repository().fetch_if_present("config.json");
    if (!path)
      throw InputError("{} is missing, so this is no Hugging Face checkpoint", repository().describe("config.json"));
    config_.emplace(*path);
  }
  return *config_;
}

Config ModelFiles::generation_config() {
  const auto path = repository().fetch_if_present("generation_config.json");
  return path ? Config(*path) : config();
}

const Checkpoint& ModelFiles::checkpoint() {
  if (!checkpoint_) checkpoint_.emplace(location_);
  return *checkpoint_;
}

Tokenizer* ModelFiles::tokenizer() {
  if (!tokenizer_)
    tokenizer_ = Tokenizer::load([&](const std::string& file) { return repository().fetch_if_present(file); });
  return tokenizer_ ? &*tokenizer_ : nullptr;
}

std::optional<ChatTemplate> ModelFiles::chat_template(const std::optional<std::string>& replacement) {
  return ChatTemplate::load([&](const std::string& file) { return repository().fetch_if_present(file); }, replacement);
}

std::vector<File> ModelFiles::open_weights(const std::optional<std::string>& scratch) {
  return checkpoint().open(scratch);
}

void ModelFiles::end_setup() {
  repository().disconnect();
  release_freed_memory();
}

uint64_t ModelFiles::held_bytes() const {
  return program_bytes_ + repository().retained_bytes() + (checkpoint_ ? checkpoint_->memory_bytes() : 0) +
         (tokenizer_ ? tokenizer_->memory_bytes() : 0);
}

uint64_t ModelFiles::peak_bytes() const {
  return held_bytes() + repository().working_bytes() - repository().retained_bytes() +
         (tokenizer_ ? tokenizer_->loading_bytes() - tokenizer_->memory_bytes() : 0);
}

}  // namespace pintpot
