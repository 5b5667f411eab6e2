#include "jobs/detect/detector.h"

#include <cmath>
#include <numeric>

#include "backends/cpu/rowwise.h"
#include "graph/images.h"
#include "media/resize.h"
#include "runtime/memory/sequence.h"

namespace pintpot {
namespace {

/// From the logits of a centre and a size, as shares of the image.
DetectedObject::Box box_of(const float* logits, const RgbArray& image) {
  const auto share = [&](size_t index) { return 1 / (1 + std::exp(-logits[index])); };
  const auto edge = [&](size_t axis, float side) {
    return static_cast<int64_t>((share(axis) + side * share(axis + 2)) * (axis == 0 ? image.width : image.height));
  };
  return {edge(0, -0.5F), edge(1, -0.5F), edge(0, 0.5F), edge(1, 0.5F)};
}

}  // namespace

RowCounts rows_for_image(const ModelFacts& facts, Grid size) {
  const std::map<Rows, size_t> pixels = count_pixels(size);
  return {facts.context, 0, pixels.at(Rows::pixels(facts.source_halvings)), pixels};
}

std::vector<DetectedObject> find_objects(Runtime& engine, const ModelFacts& facts, const Preprocessor& preprocessor,
                                         const RgbArray& image, double threshold) {
  const Grid size = preprocessor.size_for({image.height, image.width});
  const Picture seen = resized(image, size.height, size.width);
  const RowCounts rows = rows_for_image(facts, size);
  Source source{std::vector<int32_t>(rows.source)};
  PageTable queries;
  Batch batch{.image = {seen.view().data, size, &preprocessor.levels()}};
  source.add_to(batch.sources, engine.pages());
  queries.prepare(engine.pages(), 0, rows.all);
  batch.sequences = {std::vector<int32_t>(rows.all),
                     {{0, rows.all, 0, queries.pages()}},
                     {{0, rows.all, 0, source.cache.pages(), rows.source}}};
  std::iota(batch.sequences.tokens.begin(), batch.sequences.tokens.end(), 0);
  const Outputs outputs = engine.forward(batch);
  const Matrix& result = outputs[kLogits];
  const Matrix& boxes = outputs["boxes"];
  if (!cpu::all_finite(result) || !cpu::all_finite(boxes))
    throw InputError("the model's results are not finite: its weights may be damaged");

  std::vector<DetectedObject> objects;
  for (size_t query = 0; query < result.rows; ++query) {
    // The last class is "no object": it takes its share of the probability, and is never the answer.
    const std::span classes(result.row<float>(query), facts.labels.size() + 1);
    cpu::log_softmax(classes);
    const size_t best = cpu::find_largest(classes.first(facts.labels.size()));
    const float score = std::exp(classes[best]);
    if (score > threshold) objects.push_back({facts.labels[best], score, box_of(boxes.row<float>(query), image)});
  }
  return objects;
}

}  // namespace pintpot
