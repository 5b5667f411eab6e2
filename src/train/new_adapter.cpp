#include "train/new_adapter.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>

#include "checkpoint/adapter/frozen.h"
#include "checkpoint/adapter/names.h"
#include "util/strings.h"

namespace pintpot {
namespace {

using Words = std::vector<std::string>;

constexpr std::string_view kAllLinear = "all-linear";
constexpr const char* kTokenIndicesKey = "trainable_token_indices";

/// An option may be repeated, and each value may be a list.
Words words_of(const Words& values) {
  Words words;
  for (std::string value : values) {
    std::ranges::replace(value, ' ', ',');
    for (const auto word : std::views::split(value, ',')) {
      if (!word.empty()) words.emplace_back(word.begin(), word.end());
    }
  }
  return words;
}

Words last_parts(auto&& names) {
  std::set<std::string> leaves;
  for (const std::string& name : names) leaves.emplace(leaf_of(name));
  return {leaves.begin(), leaves.end()};
}

[[noreturn]] void fail_to_match(const Message& option, const std::string& word, auto&& modules) {
  const std::string listed = comma_list(last_parts(modules | std::views::transform(&Module::name)));
  throw InputError("{}: `{}` matches nothing in this model, which has {}", option, word, listed);
}

bool takes_lora(const Module& module) { return module.kind != Module::Kind::kOther; }

/// peft's own type for it is a whole number.
Json as_written(double number) {
  return number == std::floor(number) && number < 1e9 ? Json(static_cast<int64_t>(number)) : Json(number);
}

/// So that it can be found from any working folder.
std::string lasting_name(const std::string& name) {
  std::error_code absent;
  const Path path = std::filesystem::absolute(name, absent).lexically_normal();
  if (!std::filesystem::exists(path, absent)) return name;
  return path.has_filename() ? path : path.parent_path();
}

}  // namespace

NewAdapter::NewAdapter(ModelFiles& files, const Architecture& model, const std::optional<Location>& initial,
                       const TrainingOptions& options, const TrainingSettings& settings)
    : files_(files),
      options_(options),
      settings_(settings),
      view_(files.config()),
      has_encoder_(model.facts.decoder_start.has_value()),
      base_gives_reward_(model.facts.gives_reward) {
  const bool is_reward = settings.objective == Objective::kReward;
  if (is_reward && has_encoder_) throw InputError("--task reward needs a decoder, and {} has an encoder", files.name());
  if (!is_reward && base_gives_reward_) {
    throw InputError("{} is a reward model, so it can be tuned only with --task reward", files.name());
  }
  if (initial) {
    initial_.emplace(*options.init_adapter, *initial);
    check_frozen_beneath(*initial);
  }
  given_tokens(model.facts.vocabulary);  // Before any row is read.
  // Earlier adapters may have been taught stops that the base's own settings lack.
  if (!is_reward && (initial_ || files.adapter_count() > 0)) {
    const auto ids = files.text().generation_config().get<std::vector<int64_t>>("eos_token_id", {});
    stop_tokens_.assign(ids.begin(), ids.end());
  }
  std::vector<Module> modules = list_modules(model.graph);
  if (is_reward) std::erase_if(modules, [](const Module& module) { return module.is_head; });

  Json config = initial_ ? initial_config(modules) : fresh_config(modules);
  config["base_model_name_or_path"] = lasting_name(files.base_name());
  config["revision"] = files.base_revision() ? Json(*files.base_revision()) : Json();
  config["task_type"] = is_reward ? "SEQ_CLS" : has_encoder_ ? "SEQ_2_SEQ_LM" : "CAUSAL_LM";
  config["inference_mode"] = true;
  // As in TRL, pairs are compared without the noise of dropout, unless it is asked for.
  if (options.lora_dropout || settings.has_pairs()) config["lora_dropout"] = options.lora_dropout.get();
  if (Json& whole = config["modules_to_save"]; is_reward && std::ranges::count(whole, Json("score")) == 0) {
    whole.push_back("score");
  }
  config_ = Config(std::move(config), kAdapterConfigFile);

  const AdapterSettings peft(config_);
  const Words targets = initial_ ? initial_targets(modules) : chosen_targets(modules);
  tuning_ = {.objective = settings.objective,
             .beta = static_cast<float>(settings.beta),
             .base_dropout = !settings.has_pairs(),
             .padding_token = view_.padding_token()};
  for (const Module& module : modules) {
    const std::string name = view_.name_of(module.name);
    if (peft.saves_whole(name)) {
      tuning_.whole_modules.push_back(module.name);
    } else if (std::ranges::count(targets, name) > 0) {
      const auto dropout = static_cast<float>(config_.get("lora_dropout", 0.0));
      tuning_.lora.push_back(
          {module.name, peft.rank(name), peft.scale(name), module.kind == Module::Kind::kLinear ? dropout : 0});
    }
  }
  if (tuning_.lora.empty()) throw InputError("--modules-to-save leaves no target for LoRA");
}

std::optional<std::vector<int32_t>> NewAdapter::given_tokens(size_t vocabulary) const {
  const Words words = words_of(options_.trainable_token_indices);
  if (words.empty()) return std::nullopt;
  if (initial_ && !initial_->token_rows().empty()) {
    throw InputError("--init-adapter has trainable tokens of its own, which hold: leave --trainable-token-indices out");
  }
  if (words == Words{"none"}) return std::vector<int32_t>();
  if (has_encoder_) throw InputError("--trainable-token-indices needs a decoder, and {} has an encoder", files_.name());
  std::vector<int32_t> tokens;
  for (const std::string& word : words) {
    const int32_t id = parse_number<int32_t>(word).value_or(-1);
    if (static_cast<size_t>(id) >= vocabulary) {
      throw InputError("--trainable-token-indices takes `none` or token ids below {}, not `{}`", vocabulary, word);
    }
    if (std::ranges::count(tokens, id) == 0) tokens.push_back(id);
  }
  return tokens;
}

std::vector<int32_t> NewAdapter::initial_tokens(const Module& module, size_t vocabulary) const {
  for (const auto& [name, _] : initial_->token_rows()) {
    if (canonical_name(name) != canonical_name(module.name)) continue;
    const std::vector<int64_t> ids = initial_->settings().token_rows(name);
    if (has_encoder_ || std::ranges::any_of(ids, [&](size_t id) { return id >= vocabulary; })) {
      throw initial_->settings().config().error(kTokenIndicesKey, "cannot be trained in this base");
    }
    return {ids.begin(), ids.end()};
  }
  return {};
}

/// peft lets a module have only one kind of adapter.
bool NewAdapter::can_train_rows_of(const Module& module) const {
  return module.has_plain_rows && std::ranges::count(tuning_.whole_modules, module.name) == 0 &&
         std::ranges::count(tuning_.lora, module.name, &LoraTarget::module) == 0;
}

void NewAdapter::choose_token_rows(const Architecture& model, const std::vector<int32_t>& untrained) {
  const std::vector<Module> modules = list_modules(model.graph);
  const Module& embedding = *std::ranges::find(modules, Module::Kind::kEmbedding, &Module::kind);
  const Module& head = *std::ranges::find_if(modules, &Module::is_head);
  const bool has_head = settings_.objective != Objective::kReward;
  const bool is_tied =
      has_head && (head.weight == embedding.weight || model.facts.settings.get("tie_word_embeddings", false));
  const bool goes_on = initial_ && !initial_->token_rows().empty();
  const auto given = given_tokens(model.facts.vocabulary);

  Json by_module = Json::object();
  const auto add = [&](const Module& first, const Module& last) {
    const std::vector<int32_t> tokens =
        goes_on ? initial_tokens(first, model.facts.vocabulary) : given.value_or(untrained);
    if (tokens.empty()) return;
    if (!can_train_rows_of(first) || !can_train_rows_of(last)) {
      if (!goes_on && !given) return;
      throw InputError("cannot train rows of tokens in {}, which has LoRA, is trained whole or is stored by columns",
                       (can_train_rows_of(first) ? last : first).name);
    }
    tuning_.token_rows.push_back({&first == &last ? Words{first.name} : Words{first.name, last.name}, tokens});
    by_module[view_.name_of(first.name)] = tokens;
  };
  add(embedding, is_tied ? head : embedding);
  if (has_head && !is_tied) add(head, head);
  if (goes_on || by_module.empty()) return;
  Json config = config_.json();
  config[kTokenIndicesKey] = is_tied ? by_module.front() : by_module;
  config_ = Config(std::move(config), kAdapterConfigFile);
}

Words NewAdapter::chosen_targets(const std::vector<Module>& modules) const {
  std::set<std::string> targets;
  for (const std::string& word :
       options_.target_modules.empty() ? Words{std::string(kAllLinear)} : words_of(options_.target_modules)) {
    bool has_match = false;
    for (const Module& module : modules | std::views::filter(takes_lora)) {
      const std::string name = view_.name_of(module.name);
      const bool is_meant = word == kAllLinear ? module.kind == Module::Kind::kLinear && !module.is_head
                                               : ('.' + name).ends_with('.' + word);
      if (is_meant) targets.insert(name);
      has_match |= is_meant;
    }
    if (!has_match) fail_to_match("--target-modules", word, modules | std::views::filter(takes_lora));
  }
  if (targets.empty()) throw InputError("--target-modules names nothing");
  return {targets.begin(), targets.end()};
}

Words NewAdapter::initial_targets(const std::vector<Module>& modules) const {
  NameIndex names;
  for (const Module& module : modules) names.add(view_.name_of(module.name));
  std::set<std::string> targets;
  for (const auto& [module, pairs] : initial_->factors()) {
    if (pairs.size() > 1 || pairs[0].bias || pairs[0].magnitudes) {
      throw InputError("--init-adapter: only plain LoRA can be trained, and {} has more in {}", initial_->name(),
                       module);
    }
    const std::optional<std::string> name = names.find(module);
    if (!name) throw InputError("{} does not fit this base, which has nothing to match {}", initial_->name(), module);
    targets.insert(*name);
  }
  return {targets.begin(), targets.end()};
}

Json NewAdapter::fresh_config(const std::vector<Module>& modules) const {
  // peft matches these again, so they must mean no more there than here.
  const Words targets = chosen_targets(modules);
  const Words leaves = last_parts(targets);
  const auto shares_leaf = [&](const Module& module) { return std::ranges::count(leaves, leaf_of(module.name)) > 0; };
  const bool leaves_suffice =
      !view_.has_other_towers() && std::cmp_equal(std::ranges::count_if(modules, shares_leaf), targets.size());

  const Words whole = words_of(options_.modules_to_save);
  for (const std::string& word : whole) {
    const auto is_meant = [&](const Module& module) {
      return (view_.name_of(module.name) + '.').find(word + '.') != std::string::npos;
    };
    const bool is_new_head = word == "score" && settings_.objective == Objective::kReward;
    if (!is_new_head && std::ranges::none_of(modules, is_meant)) fail_to_match("--modules-to-save", word, modules);
  }
  const int64_t rank = options_.lora_r.get();
  return {{"peft_type", "LORA"},
          {"r", rank},
          {"lora_alpha", as_written(options_.lora_alpha.value_or(2 * rank))},
          {"lora_dropout", 0.0},
          {"use_rslora", bool{options_.use_rslora}},
          {"target_modules", leaves_suffice ? leaves : targets},
          {"modules_to_save", whole.empty() ? Json() : Json(whole)},
          {"bias", "none"},
          {"fan_in_fan_out", view_.is_input_major()}};
}

Json NewAdapter::initial_config(const std::vector<Module>& modules) const {
  const Config& config = initial_->settings().config();
  const auto require_agreement = [&](const Message& option, bool agrees) {
    if (!agrees) throw InputError("{} differs from {}, whose settings hold: leave it out", option, config.source());
  };
  const auto is_saved = [&](const std::string& word) { return initial_->settings().saves_whole(word); };
  require_agreement("--lora-r", !options_.lora_r || std::cmp_equal(*options_.lora_r, config.count("r", 8)));
  require_agreement("--lora-alpha", !options_.lora_alpha || *options_.lora_alpha == config.get("lora_alpha", 8.0));
  require_agreement("--use-rslora", !options_.use_rslora || config.get("use_rslora", false));
  require_agreement("--target-modules",
                    options_.target_modules.empty() || chosen_targets(modules) == initial_targets(modules));
  require_agreement("--modules-to-save", std::ranges::all_of(words_of(options_.modules_to_save), is_saved));
  for (const char* key : {"target_parameters", "ensure_weight_tying"}) {
    if (config.is_set(key)) throw config.error(key, "is not supported in training");
  }
  check_range("its lora_dropout", config.find<double>("lora_dropout"), 0, 0.99);
  return config.json();
}

void NewAdapter::check_frozen_beneath(const Location& location) const {
  const std::vector<Location> needed = frozen_beneath(location);
  for (size_t i = 0; i < needed.size(); ++i) {
    if (files_.applies(needed[i])) continue;
    throw InputError("--init-adapter was trained over a frozen adapter: add --adapter {}/{}", *options_.init_adapter,
                     frozen_folder(i));
  }
}

TensorMap NewAdapter::initial_tensors() const {
  TensorMap tensors;
  for (const auto& [module, pairs] : initial_->factors()) {
    const Adapter::Factors& pair = pairs.front();
    tensors.emplace(canonical_name(module + (pair.is_embedding ? ".lora_embedding_A" : ".lora_A.weight")), *pair.a);
    tensors.emplace(canonical_name(module + (pair.is_embedding ? ".lora_embedding_B" : ".lora_B.weight")), *pair.b);
  }
  for (const auto& [module, rows] : initial_->token_rows()) {
    tensors.emplace(canonical_name(module + ".token_adapter.trainable_tokens_delta"), rows);
  }
  for (const auto& [name, replacement] : initial_->replacements()) {
    // peft saves the base's embedding and head along when they are targets.
    const bool is_copy = !replacement.was_trained && initial_->factors().contains(std::string(parent_of(name)));
    if (!is_copy) tensors.emplace(canonical_name(name), replacement.tensor);
  }
  return tensors;
}

void NewAdapter::check_initial(std::span<const Parameter> parameters) const {
  if (!initial_) return;
  TensorMap tensors = initial_tensors();
  for (const Parameter& parameter : parameters) {
    const auto found = tensors.extract(canonical_name(parameter.name));
    // A reward model may start from a language model's adapter, and new rows may bring new tokens.
    if (!found && (parameter.role == Parameter::Role::kNewHead || parameter.role == Parameter::Role::kTokenRows))
      continue;
    if (!found) throw InputError("{} lacks {}", initial_->name(), parameter.name);
    if (found.mapped().shape != parameter.shape || !is_plain_float(found.mapped().dtype)) {
      throw InputError("{} does not fit this base: {} is {} {}, but must be {} floats", initial_->name(),
                       parameter.name, dtype_name(found.mapped().dtype), format_shape(found.mapped().shape),
                       format_shape(parameter.shape));
    }
  }
  if (!tensors.empty()) {
    throw InputError("--init-adapter: {} holds {}, which --task {} cannot train", initial_->name(),
                     tensors.begin()->first, settings_.task);
  }
}

void NewAdapter::initialize(Trainer& trainer, std::span<const Parameter> parameters,
                            const std::optional<std::string>& scratch) const {
  trainer.initialize(settings_.seed);
  const auto take = [&](const TensorMap& tensors, const Checkpoint& owner) {
    const std::vector<File> opened = owner.open(scratch);
    for (size_t i = 0; i < parameters.size(); ++i) {
      const auto found = tensors.find(canonical_name(parameters[i].name));
      if (found == tensors.end()) continue;
      read_parameter(trainer, i, Part::kValues, found->second, opened);
      if (parameters[i].role != Parameter::Role::kTokenRows) continue;
      trainer.write(i, Part::kValues, [&](size_t, std::span<float> rows) { trainer.add_base_rows(i, -1, rows); });
    }
  };
  // A reward model's own head goes on learning.
  if (const StoredTensor* head = files_.checkpoint().find(kScoreWeight))
    take({{kScoreWeight, *head}}, files_.checkpoint());
  for (size_t i = 0; i < files_.adapter_count(); ++i) {
    const Adapter& frozen = files_.adapter(i);
    const auto head = frozen.replacements().find(kScoreWeight);
    if (head != frozen.replacements().end()) take({{kScoreWeight, head->second.tensor}}, frozen.checkpoint());
  }
  if (initial_) take(initial_tensors(), initial_->checkpoint());
}

void NewAdapter::add_stop_tokens(const std::vector<TokenId>& taught) {
  // The taught ones come first, for programs that take only one.
  stop_tokens_ = taught;
  for (const TokenId id : files_.text().stop_tokens()) {
    if (std::ranges::count(taught, id) == 0) stop_tokens_.push_back(id);
  }
  Json settings = files_.text().stored_generation_config().json();
  // With this flag, transformers would take config.json's settings in place of these.
  settings.erase("_from_model_config");
  settings["eos_token_id"] = stop_tokens_;
  set_file("generation_config.json", dump_json(settings, 2) + '\n');
}

uint64_t NewAdapter::fetch_side_files() {
  const SideFiles& side_files = files_.side_files();
  for (const auto& [name, owner] : side_files.list_for_adapter()) {
    try {
      copies_.emplace(name, owner->fetch(name));
    } catch (const InputError& error) {
      // A merge takes the base's.
      if (!is_processor_config(name)) throw;
      files_.progress().note(std::format("the adapter gets no {}: {}", name, error.what()));
    }
  }
  if (const auto text = side_files.displaced_template()) texts_.emplace("chat_template.jinja", *text);

  Words sources;
  for (size_t i = 0; i < files_.adapter_count(); ++i) {
    const Checkpoint& frozen = files_.adapter(i).checkpoint();
    Words names = frozen.files();
    names.emplace_back(kAdapterConfigFile);
    // What tells how far it has grown the vocabulary.
    if (side_files.grown_token_count(i + 1) > 0) {
      names.insert(names.end(), {"tokenizer.json", "tokenizer_config.json", "added_tokens.json"});
    }
    for (const std::string& name : names) {
      const std::optional<Path> path = frozen.repository().fetch_if_present(name);
      const bool is_only_weights = name == frozen.files().front() && frozen.files().size() == 1;
      const std::string usual = name.ends_with(".safetensors") ? kAdapterWeightsFile : "adapter_model.bin";
      if (path) copies_.emplace(frozen_folder(i) + '/' + (is_only_weights ? usual : name), *path);
    }
    sources.push_back(lasting_name(files_.adapter(i).name()));
  }
  if (!sources.empty()) texts_[kFrozenRecordFile] = frozen_record(sources);

  uint64_t bytes = 0;
  for (const auto& [_, path] : copies_) bytes += std::filesystem::file_size(path);
  return bytes;
}

uint64_t NewAdapter::write(Trainer& trainer, std::span<const Parameter> parameters, const OutputFolder& folder) const {
  std::vector<ParameterEntry> entries;
  entries.reserve(parameters.size());
  for (size_t i = 0; i < parameters.size(); ++i) {
    entries.push_back({std::string(kPeftPrefix) + view_.name_of(parameters[i].name), i, Part::kValues,
                       parameters[i].role == Parameter::Role::kTokenRows});
  }
  const uint64_t bytes =
      write_parameters(trainer, parameters, entries, folder.file(kAdapterWeightsFile, File::Caching::kUncached));
  for (const auto& [name, path] : copies_) {
    if (!texts_.contains(name)) folder.copy(name, path);
  }
  for (const auto& [name, text] : texts_) folder.write(name, text);
  folder.write(kAdapterConfigFile, dump_json(config_.json(), 2) + '\n');
  return bytes;
}

void NewAdapter::reserve(Ledger& ledger) const {
  ledger.reserve("model settings",
                 2 * config_.memory_bytes() + (tuning_.lora.size() + tuning_.whole_modules.size()) * 256);
  if (!initial_) return;
  ledger.reserve("initial adapter", 2 * initial_->memory_bytes() + initial_->checkpoint().repository().working_bytes());
}

std::vector<Path> NewAdapter::local_paths() const {
  if (!initial_) return {};
  return {initial_->checkpoint().repository().fetch(kAdapterConfigFile)};
}

}  // namespace pintpot
