#include "jobs/detect/planned_detector.h"

#include <algorithm>

#include "media/resize.h"

namespace pintpot {
namespace {

ModelFiles& as_stored(ModelFiles& files) {
  if (files.adapter_count() > 0) throw InputError("detect applies no adapter: fold it in with `merge` first");
  if (files.quantize()) throw InputError("--quantize is not supported by detect");
  return files;
}

Config preprocessor_config(ModelFiles& files) {
  const auto path = files.side_files().fetch("preprocessor_config.json");
  return path ? Config(*path) : Config();
}

}  // namespace

PlannedDetector::PlannedDetector(ModelFiles& files, const ResourceOptions& resources)
    : model_(as_stored(files), {}, Resources(resources, Resources::Work::kOnDevice), PlannedModel::Output::kObjects),
      preprocessor_(preprocessor_config(files)) {}

void PlannedDetector::raise(uint64_t& limit, uint64_t needed) {
  if (needed > std::exchange(limit, std::max(limit, needed))) is_fitted_ = false;
}

void PlannedDetector::make_room(const ImageHeader& header, bool is_copied, bool is_drawn, Workload& work) {
  Grid upright{header.height, header.width};
  if (is_sideways(header.orientation)) std::swap(upright.height, upright.width);
  const Grid size = preprocessor_.size_for(upright);
  check_image_size(size.height, size.width);
  const uint64_t seen = Picture::bytes_for(size.height, size.width) +
                        resizing_bytes(upright.height, upright.width, size.height, size.width);
  raise(image_bytes_, (is_copied ? Picture::bytes_for(header.height, header.width) : 0) +
                          std::max({header.working_bytes, seen, is_drawn ? encoding_bytes(upright.width) : 0}));
  const RowCounts rows = rows_for_image(model_.facts(), size);
  work.add(rows.source, rows.all, 0);
  for (const auto& [space, count] : rows.others) {
    raise(pixels_[space], count);
    work.other_rows[space] += count;
  }
}

// In steps, so that a longer name does not end the engine.
void PlannedDetector::make_room_for_lists(uint64_t bytes) { raise(list_bytes_, round_up(bytes, 32 * kKiB)); }

void PlannedDetector::fit() {
  if (is_fitted_) return;
  earlier_bytes_read_ = bytes_read();
  model_.stop();
  const ModelFacts& facts = model_.facts();
  Workload largest{.other_rows = pixels_};
  largest.add(pixels_[Rows::pixels(facts.source_halvings)], facts.context, 0);
  Ledger reserved;
  reserved.reserve("image codecs", kCodecBytes);
  // There are a few copies of the labels and of the objects.
  reserved.reserve("file names, labels and objects",
                   list_bytes_ + model_.files().config().memory_bytes() * 2 + facts.context * kKiB);
  reserved.reserve("the largest image", image_bytes_, Phase::kRun);
  model_.fit(largest, reserved);
  is_fitted_ = true;
}

void PlannedDetector::start() {
  fit();
  model_.start();
}

std::vector<DetectedObject> PlannedDetector::find(const RgbArray& image, double threshold) {
  return find_objects(model_.engine(), model_.facts(), preprocessor_, image, threshold);
}

}  // namespace pintpot
