#include "convert/convert_job.h"

#include <algorithm>

#include "convert/calibrate/calibration.h"
#include "convert/gguf_output.h"
#include "convert/update_check.h"
#include "models/spellings.h"
#include "os/output_folder.h"
#include "pintpot/interruption.h"
#include "setup/files/model_output.h"
#include "setup/files/stamp.h"
#include "setup/weights/bitsandbytes.h"
#include "setup/weights/source_model.h"
#include "util/python_json.h"
#include "util/strings.h"

namespace pintpot {
namespace {

struct FloatType {
  DType dtype;
  /// As config.json spells it.
  const char* name;
};

constexpr FloatType kBfloat16{DType::kBF16, "bfloat16"};

bool is_type_name(const RewriteOptions& options, std::string_view name) {
  return std::ranges::count(options.dtype.choices(), name) > 0;
}

/// Whether --to names an encoding that safetensors files cannot hold.
bool needs_gguf(const RewriteOptions& options) {
  const std::string name = ascii_lower(options.to.value_or(""));
  return name.starts_with('q') && std::ranges::count(gguf::mixes(), name, &gguf::Mix::name) > 0;
}

bool is_gguf(const RewriteOptions& options) {
  if (!options.format && needs_gguf(options)) return true;
  const bool is_file = ModelPlace(options.output_dir).is_file;
  if (!options.format) return is_file;
  if (options.format == "gguf") return true;
  if (is_file) throw InputError("-o {} names a GGUF file: drop --format {}", options.output_dir, *options.format);
  return false;
}

/// The mix of GGUF's blocks that --to names, or nothing.
std::optional<std::string> chosen_mix(const RewriteOptions& options) {
  if (!options.to || is_type_name(options, *options.to)) return std::nullopt;
  if (is_gguf(options)) return ascii_lower(*options.to);
  if (needs_gguf(options)) throw InputError("--to {} is for GGUF: drop --format {}", *options.to, *options.format);
  return std::nullopt;
}

/// The quantization of safetensors that --to names, or nothing.
std::string chosen_scheme(const RewriteOptions& options) {
  const std::string to = chosen_mix(options) ? "auto" : options.to.value_or("auto");
  check_choice("--to", to, std::format("nf4 int8 gptq {}", options.dtype.rules.choices));
  for (const AnyOption* option : options.gptq.options()) {
    if (option->is_set() && to != "gptq") throw InputError("{} is for --to gptq", Message::of_option(option->name));
  }
  return bitsandbytes::is_scheme(to) || to == "gptq" ? to : "";
}

/// For all plain floats. Nothing leaves each its own.
std::optional<FloatType> chosen_type(const RewriteOptions& options, const RecipeMap& tensors) {
  const bool to_is_type = options.to && chosen_scheme(options).empty() && !chosen_mix(options);
  if (to_is_type && options.dtype) throw InputError("give --dtype or --to, not both");
  const std::string name = to_is_type ? *options.to : options.dtype.get();
  if (name.starts_with("bf")) return kBfloat16;
  if (name != "auto") {
    return name.ends_with("16") ? FloatType{DType::kF16, "float16"} : FloatType{DType::kF32, "float32"};
  }
  // A quantized weight has no use for 32 bits.
  const auto decodes_to_f32 = [](const auto& entry) {
    const auto& encoding = entry.second.source.encoding;
    return encoding && encoding->layout != Layout::kPlain && encoding->layout != Layout::kTransposed &&
           entry.second.dtype == DType::kF32;
  };
  return std::ranges::any_of(tensors, decodes_to_f32) ? std::optional(kBfloat16) : std::nullopt;
}

/// Rounding onto the grid that the base already lies on would remove an update that is below half a step. Rounding the
/// exact weights once gives that same grid, with the update in it.
std::optional<std::string> starting_scheme(ModelFiles& files, std::string_view written) {
  return files.quantize() == written && !files.was_told_to_quantize() ? std::nullopt : files.quantize();
}

/// The base's quantization ends with its weights.
std::map<std::string, Repository*> carried_files(ModelFiles& files) {
  auto carried = files.side_files().list();
  for (const char* name : kQuantizationFiles) carried.erase(name);
  carried.erase(kTuneRecordFile);
  return carried;
}

/// Sub-models state their types too.
void replace_type(Json& config, const char* name) {
  for (auto& [key, value] : config.items()) {
    if ((key == "dtype" || key == "torch_dtype") && value.is_string()) value = name;
    if (key.ends_with("_config") && value.is_object()) replace_type(value, name);
  }
}

class ConvertJob final : public Job {
 public:
  ConvertJob(ModelFiles& files, const RewriteOptions& options, const Resources& resources)
      : files_(files),
        resources_(resources),
        scheme_(chosen_scheme(options)),
        model_(files, starting_scheme(files, scheme_),
               scheme_.empty() ? Orientation::kAsPlain : Orientation::kLayersAsQuantized,
               options.pad_to_multiple_of.get()),
        type_(chosen_type(options, model_.tensors())),
        side_files_(is_gguf(options) ? std::map<std::string, Repository*>() : carried_files(files)),
        place_(options.output_dir),
        output_(output_rules(options)) {
    if (type_) model_.set_dtype(type_->dtype);
    // A merge that was written in f32 still has to have its update rounded.
    for (auto& [_, recipe] : model_.tensors()) recipe.is_trained |= !files.tune_record().merged_over.empty();
    if (!scheme_.empty()) quantize(options.gptq);
    is_gguf(options) ? lay_out_gguf(options) : lay_out_folder(options);
    if (bitsandbytes::is_scheme(scheme_)) watch_updates();

    EditingNeeds needs;
    update_check_.extend(needs);
    for (const FileLayout& shard : shards_) {
      weight_bytes_ += shard.bytes;
      for (const FileLayout::Piece& piece : shard.pieces) needs.add(*piece.recipe);
    }
    for (const auto& [name, owner] : side_files_) {
      side_bytes_ += owner->size(name);
      side_download_bytes_ += owner->missing_bytes(name);
    }
    shape_ = PipelineShape::smallest(needs);
    smallest_ = ledger();
    smallest_.require(resources_.budget);
    const uint64_t room = resources_.budget - smallest_.total(Phase::kAlways);
    shape_ = PipelineShape::within(room, needs, resources_.threads);
    if (calibration_) calibration_->fit(room);
    planned_ = ledger();
  }

  JobPlan plan() const override {
    // Trying the disk would mean writing to it.
    constexpr double kCopyRate = 1e9;
    constexpr double kOperationsEach = 50e9;
    const double computing = shape_.needs.operations / kOperationsEach / std::min(shape_.threads, shape_.workers);
    JobPlan report = resources_.report(planned_, smallest_);
    report.download_bytes = model_.adapted().missing_bytes() + side_download_bytes_;
    report.estimated_seconds =
        std::max(weight_bytes_ / kCopyRate, computing) + (calibration_ ? calibration_->estimated_seconds() : 0);
    report.estimate_basis = std::format("a disk taken to copy {:.0f} GB/s", kCopyRate / 1e9);
    return report;
  }

  JobSummary run() override {
    output_.begin(weight_bytes_ + side_bytes_);
    for (const auto& [name, owner] : side_files_) output_.copy(name, owner->fetch(name));
    JobSummary summary = write_weights();
    gguf_ ? finish_gguf() : finish_folder();
    summary.written_files = output_.commit();
    summary.written_bytes = weight_bytes_ + side_bytes_;
    return resources_.close(summary, resources_.stopwatch);
  }

 private:
  OutputRules output_rules(const RewriteOptions& options) {
    JobFiles guard;
    for (const Path& path : files_.local_paths()) guard.add_input(path);
    guard.add_options(options.gptq.options());
    FileList carried;
    for (const auto& [name, _] : side_files_) carried.push_back(name);
    return place_.rules(is_gguf(options), options.overwrite, carried, guard);
  }

  void lay_out_folder(const RewriteOptions& options) {
    stack_listed_experts(model_.tensors());
    config_ = new_config();
    output_memory_.reserve("model settings", 2 * model_.adapted().config().memory_bytes());
    shards_ = lay_out_safetensors(model_.tensors(), "model", options.max_shard_size.get());
    for (const FileLayout& shard : shards_) {
      // The header and its lines of the index, in strings that may have doubled and been copied.
      output_memory_.reserve("output headers",
                             kKiB + 6 * shard.header.size() + 2 * shard.pieces.size() * sizeof(FileLayout::Piece));
    }
  }

  void finish_folder() {
    if (shards_.size() > 1) output_.write("model.safetensors.index.json", shard_index_text(shards_));
    if (const auto text = files_.side_files().displaced_template()) output_.write("chat_template.jinja", *text);
    const TuneRecord& tune = files_.tune_record();
    const TuneRecord kept = scheme_.empty() ? tune.for_plain_model(model_.tensors()) : tune.for_merged_model();
    if (!kept.is_empty()) output_.write(kTuneRecordFile, kept.text());
    // Last, so that what a kill leaves behind is no model to any reader.
    output_.write("config.json", dump_python_json(config_, 2) + '\n');
  }

  void lay_out_gguf(const RewriteOptions& options) {
    const Config& config = model_.adapted().config();
    const gguf::Architecture& architecture = find_gguf_architecture(config);
    gguf_.emplace(files_, architecture, model_.tensors(), model_.describe(), chosen_mix(options),
                  options.max_shard_size ? options.max_shard_size.get() : UINT64_MAX, place_.stem);
    output_memory_.reserve("output headers", gguf_->held_bytes());
    output_memory_.reserve("building the GGUF header", gguf_->making_bytes(), Phase::kSetup);
    shards_ = gguf_->take_shards();
  }

  void finish_gguf() {
    if (!gguf_->modelfile().empty() && may_write_stamped(output_.folder() / place_.modelfile, files_.progress())) {
      output_.write(place_.modelfile, stamped(gguf_->modelfile(), "#"));
    }
    for (const std::string& note : gguf_->notes()) files_.progress().note(note);
  }

  void quantize(const GptqOptions& options) {
    if (!expert_weights(model_.describe().graph, false).empty()) {
      files_.progress().note("the experts are written unquantized, since transformers loads them in no other way");
    }
    if (scheme_ == "gptq") {
      quantization_ = calibration_.emplace(files_, model_, options, resources_).settings().json();
      return;
    }
    const std::vector<Weight> layers = model_.linear_layers();
    for (const Weight& layer : layers) {
      bitsandbytes::encode(scheme_, model_.tensors(), layer.name, files_.tune_record());
    }
    output_memory_.reserve("tensor recipes", layers.size() * bitsandbytes::kBytesPerMatrix);
    quantization_ = bitsandbytes::settings(scheme_, model_.tensors());
  }

  /// The shards are read back as files that follow the model's own.
  void watch_updates() {
    for (size_t i = 0; i < shards_.size(); ++i) {
      for (const FileLayout::Piece& piece : shards_[i].pieces) {
        if (!piece.recipe->encoder || piece.recipe->edits.empty()) continue;
        update_check_.add(piece.name, *piece.recipe, bitsandbytes::written_tensor(piece, model_.file_count() + i));
      }
    }
  }

  /// The reservations for the pipeline's and the calibration's present sizes.
  Ledger ledger() const {
    Ledger transient;
    model_.reserve(transient);
    if (calibration_) calibration_->reserve(transient);
    Ledger all = resources_.reserved;
    files_.reserve(all);
    all.add(transient);
    all.add(output_memory_);
    all.reserve("tensor recipes", update_check_.memory_bytes());
    all.reserve(std::format("buffers of {} workers", shape_.workers), shape_.memory_bytes(), Phase::kRun);
    all.reserve("the new model", weight_bytes_ + side_bytes_, Phase::kAlways, Tier::kDisk);
    return all;
  }

  JobSummary write_weights() {
    std::vector<File> files = model_.open(resources_, planned_.peak() - planned_.total(Phase::kSetup));
    files_.end_setup();
    if (!gguf_) clear_stale_tie_flag(config_, model_.tensors(), files);
    JobSummary summary;
    if (calibration_) summary.read_bytes = calibration_->run(files);
    release_freed_memory();
    summary.read_bytes += write_shards(files);
    if (update_check_.is_empty()) return summary;
    for (const FileLayout& shard : shards_) {
      files.push_back(output_.file(shard.name, File::Caching::kUncached));
    }
    Pipeline pipeline(files, shape_);
    summary.update = update_check_.measure(pipeline);
    summary.read_bytes += pipeline.bytes_read();
    return summary;
  }

  /// Returns the bytes that it read.
  uint64_t write_shards(std::span<const File> inputs) {
    Pipeline pipeline(inputs, shape_);
    uint64_t finished = 0;
    for (const FileLayout& shard : shards_) {
      pipeline.write(shard, output_.file(shard.name, File::Caching::kUncached), [&](uint64_t done) {
        Interruptible::poll();
        files_.progress().advance("writing", finished + done, weight_bytes_, Progress::Unit::kBytes);
      });
      finished += shard.bytes;
    }
    return pipeline.bytes_read();
  }

  Json new_config() {
    Json config = model_.adapted().config().json();
    for (const char* key : {"transformers_weights", "quantization_config", "compression_config"}) config.erase(key);
    if (config.contains("text_config") && config["text_config"].is_object()) {
      config["text_config"].erase("quantization_config");
    }
    if (type_) {
      if (!config.contains("torch_dtype")) config["dtype"] = type_->name;
      replace_type(config, type_->name);
    }
    config = for_every_reader(std::move(config), model_.tensors());
    if (!scheme_.empty()) config["quantization_config"] = quantization_;
    return config;
  }

  ModelFiles& files_;
  const Resources resources_;
  const std::string scheme_;
  SourceModel model_;
  const std::optional<FloatType> type_;
  const std::map<std::string, Repository*> side_files_;
  const ModelPlace place_;
  OutputFolder output_;
  std::optional<GgufOutput> gguf_;
  std::vector<FileLayout> shards_;
  Json quantization_;
  Json config_;
  std::optional<Calibration> calibration_;
  UpdateCheck update_check_;
  PipelineShape shape_{};
  uint64_t weight_bytes_ = 0;
  uint64_t side_bytes_ = 0;
  uint64_t side_download_bytes_ = 0;
  /// What laying out the output has taken.
  Ledger output_memory_;
  Ledger smallest_;
  Ledger planned_;
};

}  // namespace

std::unique_ptr<Job> make_convert_job(ModelFiles& files, const RewriteOptions& options, const Resources& resources) {
  return std::make_unique<ConvertJob>(files, options, resources);
}

}  // namespace pintpot
