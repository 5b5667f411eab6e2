#include "jobs/detect/planned_detector.h"

#include <algorithm>

#include "graph/passes.h"
#include "media/resize.h"
#include "setup/estimate.h"

namespace pintpot {
namespace {

Architecture build(ModelFiles& files, const Resources& resources) {
  const Family& family = find_family(files.config(), Modality::kImages);
  if (files.adapter_count() > 0) throw InputError("detect applies no adapter: fold it in with `merge` first");
  if (files.quantize()) throw InputError("--quantize is not supported by detect");
  Architecture model = family.describe(files.config(), files.checkpoint().tensors(), files.name());
  assign_types(model.graph, [&](DType stored) { return resources.operand_type(stored); });
  return model;
}

Config preprocessor_config(ModelFiles& files) {
  const auto path = files.side_files().fetch("preprocessor_config.json");
  return path ? Config(*path) : Config();
}

}  // namespace

PlannedDetector::PlannedDetector(ModelFiles& files, const ResourceOptions& resources)
    : files_(files),
      resources_(resources, Resources::Work::kOnDevice),
      model_(build(files, resources_)),
      preprocessor_(preprocessor_config(files)) {}

void PlannedDetector::raise(uint64_t& limit, uint64_t needed) {
  if (needed > std::exchange(limit, std::max(limit, needed))) is_fitted_ = false;
}

double PlannedDetector::make_room(const ImageHeader& header, bool is_copied, bool is_drawn) {
  Grid upright{header.height, header.width};
  if (is_sideways(header.orientation)) std::swap(upright.height, upright.width);
  const Grid size = preprocessor_.size_for(upright);
  check_image_size(size.height, size.width);
  const uint64_t seen = Picture::bytes_for(size.height, size.width) +
                        resizing_bytes(upright.height, upright.width, size.height, size.width);
  raise(image_bytes_, (is_copied ? Picture::bytes_for(header.height, header.width) : 0) +
                          std::max({header.working_bytes, seen, is_drawn ? encoding_bytes(upright.width) : 0}));
  const RowCounts rows = rows_for_image(model_.facts, size);
  for (const auto& [space, count] : rows.others) raise(pixels_[space], count);

  double operations = 0;
  for (const Node& node : model_.graph.nodes) {
    const double values = 1.0 * rows.of(node.rows) * model_.graph.result(node).width;
    if (node.is_matmul()) operations += 2 * values * model_.graph.weights[*node.weight].columns;
    operations += node.op.traits().flops_per_key * rows.of(node.rows) * rows.source;
  }
  return operations;
}

// In steps, so that a longer name does not end the engine.
void PlannedDetector::make_room_for_lists(uint64_t bytes) { raise(list_bytes_, round_up(bytes, 32 * kKiB)); }

void PlannedDetector::fit() {
  if (is_fitted_) return;
  earlier_bytes_read_ = bytes_read();
  engine_.reset();
  const ModelFacts& facts = model_.facts;
  // There are a few copies of the labels and of the objects.
  const uint64_t lists = list_bytes_ + files_.config().memory_bytes() * 2 + facts.context * kKiB;
  const size_t source = pixels_[Rows::pixels(facts.source_halvings)];
  const InferenceLimits limits{.rows = facts.context,
                               .source_rows = source,
                               .longest_sequence = facts.context,
                               .typical_sequence = facts.context,
                               .longest_source = source,
                               .typical_source = source,
                               .fewest_rows = facts.context,
                               .other_rows = pixels_};
  PlanRequest request{.inference = {{model_.graph, limits}}, .file_bytes = files_.checkpoint().file_bytes()};
  request.reserved = resources_.reserved;
  files_.reserve(request.reserved);
  request.reserved.reserve("image codecs", kCodecBytes);
  request.reserved.reserve("file names, labels and objects", lists);
  request.reserved.reserve("the largest image", image_bytes_, Phase::kRun);
  plan_ = make_plan(request, resources_.machine());
  is_fitted_ = true;
}

JobPlan PlannedDetector::plan(size_t images, double operations) const {
  return report_plan(files_, resources_, model_.graph, plan_, files_.checkpoint().missing_bytes(),
                     std::format("{} images", images), [&](const Rates& rates) {
                       return std::max(operations / rates.operations,
                                       images * plan_.weights.nonresident_bytes() / rates.disk);
                     });
}

void PlannedDetector::start() {
  fit();
  if (engine_) return;
  std::optional<File> scratch;
  if (plan_.spills_cache()) scratch = resources_.scratch_file();
  std::vector<File> opened = files_.checkpoint().open(resources_.scratch);
  files_.end_setup();
  engine_.emplace(Runtime::Graphs{&model_.graph}, plan_, Runtime::Files{std::move(opened), std::move(scratch)});
}

std::vector<DetectedObject> PlannedDetector::find(const RgbArray& image, double threshold) {
  return find_objects(*engine_, model_.facts, preprocessor_, image, threshold);
}

}  // namespace pintpot
