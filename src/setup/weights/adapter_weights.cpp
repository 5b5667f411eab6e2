#include "setup/weights/adapter_weights.h"

#include "graph/multi_adapter.h"
#include "setup/weights/bitsandbytes.h"
#include "tensor/encoding.h"

namespace pintpot {

AdapterWeights::AdapterWeights(ModelFiles& files, std::span<const ModelOptions> adapters)
    : files_(files), common_(files) {
  for (const ModelOptions& options : adapters) extras_.emplace_back(options, files.progress());
}

Architecture AdapterWeights::describe(ModelKind kind) {
  Architecture architecture = common_.describe(kind);
  if (extras_.empty()) return architecture;
  std::vector<AdapterGraph> graphs;
  const uint32_t base_files = common_files_ = files_.checkpoint().files().size();
  for (const Weight& weight : architecture.graph.weights) common_files_ = std::max(common_files_, weight.file + 1);
  uint32_t first_file = common_files_;
  for (Extra& extra : extras_) {
    std::vector<uint32_t>& own = extra.own_files;
    const auto renumber = [&](uint32_t& file) {
      if (std::ranges::count(own, file) == 0) own.push_back(file);
      file = first_file + (std::ranges::find(own, file) - own.begin());
    };
    const bool shares_rounding = extra.files.quantize() == files_.quantize();
    for (Weight& weight : graphs.emplace_back(extra.name, extra.weights.describe(kind).graph).graph.weights) {
      // What an adapter brings or derives is never quantized, so such a weight is in the base's rounded copy.
      const bool is_rounded = weight.encoding && weight.encoding->layout != Layout::kTransposed;
      if (weight.file < base_files || (is_rounded && shares_rounding)) {
        weight.file = AdapterGraph::kUnchanged;
        continue;
      }
      renumber(weight.file);
      if (!is_rounded) continue;
      const auto copy = std::make_shared<Encoding>(*weight.encoding);
      for (Plane* plane : {&copy->scales, &copy->outer_scales}) {
        if (*plane) renumber(plane->file);
      }
      extra.encodings.emplace_back(std::exchange(weight.encoding, copy), copy);
    }
    first_file += own.size();
  }
  architecture.graph = join_adapters(architecture.graph, graphs);
  return architecture;
}

std::vector<File> AdapterWeights::open(const Resources& resources, uint64_t spare_bytes) {
  std::vector<File> files = common_.open(resources, spare_bytes);
  if (!extras_.empty()) files.erase(files.begin() + common_files_, files.end());
  for (Extra& extra : extras_) {
    std::vector<File> all = extra.weights.open(resources.alone(), spare_bytes);
    for (const uint32_t file : extra.own_files) files.push_back(std::move(all[file]));
    // Quantizing has only now computed the offset.
    for (const auto& [written, copy] : extra.encodings) copy->scale_offset = written->scale_offset;
    extra.files.end_setup();
  }
  return files;
}

uint64_t AdapterWeights::file_bytes() const {
  uint64_t total = common_.file_bytes();
  for (const Extra& extra : extras_) total += extra.weights.file_bytes() - files_.checkpoint().file_bytes();
  return total;
}

uint64_t AdapterWeights::missing_bytes() const {
  uint64_t total = common_.missing_bytes();
  for (const Extra& extra : extras_) total += extra.weights.missing_bytes() - common_.missing_bytes();
  return total;
}

void AdapterWeights::reserve(Ledger& ledger) const {
  common_.reserve(ledger);
  for (const Extra& extra : extras_) {
    extra.files.reserve(ledger);
    extra.weights.reserve(ledger);
    ledger.reserve("tensor recipes", extra.encodings.size() * bitsandbytes::kBytesPerMatrix);
  }
}

}  // namespace pintpot
