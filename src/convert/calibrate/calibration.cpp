#include "convert/calibrate/calibration.h"

#include <algorithm>

#include "backends/cpu/instruction_set.h"
#include "convert/calibrate/gptq_solver.h"
#include "graph/passes.h"
#include "ops/experts.h"
#include "os/machine.h"
#include "os/paths.h"

namespace pintpot {
namespace {

ModelFacts facts_of_decoder(const SourceModel& model, const GptqOptions& options) {
  if (!options.calibration)
    throw InputError("--to gptq needs --calibration FILE: text like that which the model will see");
  auto [graph, facts] = model.describe();
  if (std::ranges::any_of(graph.nodes, [](const Node& node) { return node.op.traits().experts != nullptr; })) {
    throw InputError("--to gptq is not implemented for mixtures of experts");
  }
  if (facts.decoder_start) throw InputError("--to gptq is for decoders; an encoder-decoder can take nf4 or int8");
  return facts;
}

/// transformers looks for GPTQ's tensors only in the numbered blocks.
bool is_in_block(std::string_view name) {
  const auto starts_number = [](char a, char b) { return a == '.' && b >= '0' && b <= '9'; };
  return std::ranges::adjacent_find(name, starts_number) != name.end();
}

}  // namespace

Calibration::Calibration(ModelFiles& files, SourceModel& model, const GptqOptions& options, const Resources& resources)
    : files_(files),
      resources_(resources),
      settings_(options),
      text_(files, facts_of_decoder(model, options), options, resources),
      recipe_bytes_(model.recipe_bytes()) {
  take_layers(model);
  graph_ = model.describe().graph;
  derived_ = add_adapters(graph_, model.tensors(), model.file_count() + 1);
  for (const DerivedWeight& weight : derived_) derived_file_.add(weight.name, weight.recipe, weight.offset);
  fit_to_context(graph_, text_.longest);
  assign_types(graph_, resources.arithmetic());
  find_stages();
  shape_ = PipelineShape::smallest(editing_);
  engine_bytes_ = smallest_ledger(engine_request(), resources_.machine()).smallest_budget();

  for (const Layer& layer : layers_) {
    model.tensors().erase(layer.name);
    layer.matrix.add_tensors(layer.name.substr(0, layer.name.rfind('.')), model.tensors());
  }
}

void Calibration::take_layers(SourceModel& model) {
  for (const Weight& weight : model.linear_layers()) {
    const std::string& name = weight.name;
    if (!is_in_block(name)) continue;
    Recipe& recipe = model.tensors().at(name);
    const GptqMatrix matrix =
        naming(name, [&] { return GptqMatrix(settings_, recipe.shape, model.file_count(), quantized_bytes_); });
    Layer& layer = layers_.emplace_back(name, recipe, matrix);
    layer.weights.dtype = DType::kF32;
    recipe = Recipe(matrix.as_weight(recipe.dtype));

    quantized_bytes_ += matrix.bytes();
    editing_.add(layer.weights);
    editing_.row_bytes = std::max(editing_.row_bytes, matrix.columns() * sizeof(float));
    widest_ = std::max(widest_, matrix.columns());
    work_bytes_ = std::max({work_bytes_, HessianFactor::work_bytes(widest_), gptq_work_bytes(matrix)});
  }
}

/// Drops the nodes after the last layer, whose results nothing needs.
void Calibration::find_stages() {
  std::map<std::string, const Layer*> unplaced;
  for (const Layer& layer : layers_) unplaced.emplace(layer.name, &layer);
  size_t node_count = 0;
  for (ValueId id = 0; id < graph_.nodes.size(); ++id) {
    const Node& node = graph_.nodes[id];
    const auto entry = unplaced.extract(node.weight ? graph_.weights[*node.weight].name : "");
    if (entry.empty()) continue;
    auto stage = std::ranges::find(stages_, node.inputs.front(), &Stage::input);
    if (stage == stages_.end()) stage = stages_.insert(stage, {id, node.inputs.front()});
    stage->layers.push_back(entry.mapped());
    node_count = id + 1;
  }
  graph_.nodes.erase(graph_.nodes.begin() + node_count, graph_.nodes.end());
  graph_.outputs.clear();
  std::vector<ValueId> stops(stages_.size());
  std::ranges::transform(stages_, stops.begin(), &Stage::first_node);
  saving_ = StagedRun::needs(graph_, stops);
}

PlanRequest Calibration::engine_request() const {
  constexpr size_t kAmpleRows = 512;
  const size_t typical = ceil_div(text_.token_count, text_.sequence_count);
  const InferenceLimits limits{.rows = std::min(text_.token_count, kAmpleRows),
                               .sequences = std::min(text_.sequence_count, ceil_div(kAmpleRows, typical) + 1),
                               .longest_sequence = text_.longest,
                               .typical_sequence = typical};
  // The files cannot be mapped, because one is still being written.
  return {.inference = {{graph_, limits}}, .file_bytes = kUnmappable};
}

void Calibration::reserve(Ledger& ledger) const {
  constexpr Phase kPhase = Phase::kCalibration;
  text_.reserve(ledger);
  // Each layer has four recipes, their names and an encoding more than the model counts.
  ledger.reserve("tensor recipes", recipe_bytes_ + layers_.size() * 4 * kKiB + graph_.nodes.size() * kKiB);
  ledger.top_up("reading the calibration text", text_.reading_bytes, Phase::kSetup);
  ledger.reserve("Hessian", HessianFactor::matrix_bytes(widest_) + HessianFactor::heap_bytes(widest_), kPhase);
  ledger.reserve("GPTQ buffers", work_bytes_, kPhase);
  ledger.reserve("buffers for reading weights", std::max(shape_.memory_bytes(), derived_file_.working_bytes()), kPhase);
  ledger.reserve("thread stacks and kernel scratch", resources_.threads * (kThreadBytes + kernel_scratch_bytes_),
                 kPhase);
  if (!plan_.inference) ledger.reserve("forward passes", engine_bytes_, kPhase);
  for (const Reservation& one : plan_.ledger.reservations()) {
    if (one.tier == Tier::kRam) ledger.reserve("forward passes: " + one.name, one.bytes, kPhase);
  }
  ledger.reserve("activations between layers", saving_.buffer_bytes + saved_room_, kPhase);
  ledger.reserve("calibration's scratch files", scratch_bytes(), Phase::kAlways, Tier::kDisk);
}

uint64_t Calibration::scratch_bytes() const {
  const uint64_t saved = saving_.bytes_per_token * text_.token_count;
  return quantized_bytes_ + derived_file_.bytes() + (saved > saved_room_ ? saved : 0) + plan_.ledger.peak(Tier::kDisk);
}

void Calibration::fit(uint64_t room) {
  Ledger smallest;
  reserve(smallest);
  uint64_t spare = room - smallest.bytes_in(Phase::kCalibration);
  const uint64_t more_scratch =
      std::min(cpu::ample_scratch_bytes() - kMinScratchBytes, round_down(spare / 4 / resources_.threads, kIoAlignment));
  kernel_scratch_bytes_ += more_scratch;
  spare -= more_scratch * resources_.threads;

  const uint64_t least_editing = shape_.memory_bytes();
  shape_ = PipelineShape::within(least_editing + std::min(spare / 8, 16 * kMiB), editing_, resources_.threads);
  spare -= shape_.memory_bytes() - least_editing;

  // Enough for large batches. A stage reads few weights, so keeping them resident would gain little.
  const uint64_t more_engine = std::min(spare, std::max(128 * kMiB, std::min(spare / 4, 512 * kMiB)));
  Machine machine = resources_.machine();
  machine.budget = engine_bytes_ + more_engine;
  plan_ = make_plan(engine_request(), machine);
  spare -= more_engine;

  saved_room_ = std::min(spare, saving_.bytes_per_token * text_.token_count);
}

double Calibration::estimated_seconds() const {
  constexpr double kOperationsEach = 150e9;
  const double tokens = text_.token_count;
  double operations = 0;
  for (const Stage& stage : stages_) {
    const double width = graph_.values[stage.input].width;
    operations += (tokens + width / 3) * width * width;
    for (const Layer* layer : stage.layers) operations += (2 * tokens + 2 * width) * width * layer->matrix.rows();
  }
  return operations / kOperationsEach / resources_.threads;
}

uint64_t Calibration::run(std::vector<File>& files) const {
  require_disk_space(scratch_folder(resources_.scratch), scratch_bytes(), "calibrating", "change --scratch");
  const size_t quantized = files.size();
  files.emplace_back(resources_.scratch_file()).resize(quantized_bytes_);
  derived_file_.write_after(files, "applying the adapter", resources_, 0, files_.progress());

  std::vector<File> copies;
  copies.reserve(files.size());
  for (const File& file : files) copies.push_back(file.reopen(File::Caching::kUncached));
  Runtime engine({&graph_}, plan_, {std::move(copies), resources_.scratch_file()});
  StagedRun text_run(graph_, engine, text_, resources_, saved_room_);

  Pipeline pipeline(files, shape_);
  ThreadPool pool(resources_.threads);
  const Mapping kernel_scratch(pool.size() * kernel_scratch_bytes_);
  const Workers workers{pool, kernel_scratch.data(), kernel_scratch_bytes_};
  const Mapping coefficients(HessianFactor::matrix_bytes(widest_));
  const Mapping work(work_bytes_);

  uint64_t done = 0;
  const auto report = [&] { files_.progress().advance("calibrating", done, quantized_bytes_, Progress::Unit::kBytes); };
  for (const Stage& stage : stages_) {
    text_run.advance(stage.first_node, report);
    const HessianFactor hessian = naming(stage.layers.front()->name, [&] {
      return HessianFactor::measure(text_run.value(stage.input), settings_.damping, coefficients.data(), work.data(),
                                    workers);
    });
    for (const Layer* layer : stage.layers) {
      files[quantized].write(layer->matrix.offset(), round_by_gptq(layer->matrix, layer->name, layer->weights, hessian,
                                                                   pipeline, work.data(), workers));
      done += layer->matrix.bytes();
      report();
    }
  }
  return engine.bytes_read() + pipeline.bytes_read();
}

}  // namespace pintpot
