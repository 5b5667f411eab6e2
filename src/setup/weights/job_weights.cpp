#include "setup/weights/job_weights.h"

#include "os/mpi/neighbours.h"
#include "setup/ranks/agreement.h"

namespace pintpot {
namespace {

/// The first rank on each machine calls `make`, and the others open its files, so that a machine quantizes a model once
/// and holds one copy. A rank that cannot open them calls `make` too. It is a barrier.
std::vector<File> make_files_once(Ranks& ranks, FunctionRef<std::vector<File>()> make) {
  const size_t maker = ranks.neighbours().front();
  std::vector<File> files = ranks.rank() == maker ? make() : std::vector<File>();
  const auto addresses = ranks.gather(std::vector<FileAddress>(files.begin(), files.end()))[maker];
  while (files.size() < addresses.size()) {
    if (std::optional<File> file = addresses[files.size()].open()) {
      files.push_back(std::move(*file));
    } else {
      files = make();
    }
  }
  // The maker may be done with its files at once, if it has no rows.
  ranks.barrier();
  return files;
}

}  // namespace

JobWeights::JobWeights(ModelFiles& files) : files_(files) {}

Architecture JobWeights::describe(ModelKind kind) {
  const Family& family = find_family(files_.config(), kind);
  if (files_.adapter_count() == 0 && !files_.quantize()) {
    return family.describe(files_.config(), files_.checkpoint().tensors(), files_.name());
  }

  model_.emplace(files_, files_.quantize(), files_.quantize() ? Orientation::kAsQuantized : Orientation::kAsStored, 1,
                 kind);
  Architecture architecture = model_->describe();
  derived_ = add_adapters(architecture.graph, model_->tensors(), model_->file_count());
  for (const DerivedWeight& weight : derived_) derived_file_.add(weight.name, weight.recipe, weight.offset);
  return architecture;
}

std::vector<File> JobWeights::open(const Resources& resources, uint64_t spare_bytes) const {
  Ranks& ranks = *resources.ranks;
  // The rank that derives weights for its machine has all of its cores.
  Resources of_machine = resources;
  of_machine.threads *= ranks.on_same_cores();
  bool has_made = false;
  const auto make = [&] {
    has_made = true;
    return open_alone(of_machine, spare_bytes);
  };
  std::vector<File> opened = scratch_bytes() > 0 ? make_files_once(ranks, make) : make();
  if (files_.quantize()) {
    const auto offsets = ranks.gather(has_made ? model_->scale_offsets() : std::vector<float>());
    if (!has_made) model_->set_scale_offsets(offsets[ranks.neighbours().front()]);
  }
  require_same_model(ranks, files_);
  return opened;
}

std::vector<File> JobWeights::open_alone(const Resources& resources, uint64_t spare_bytes) const {
  if (!model_) return files_.checkpoint().open(resources.scratch);
  std::vector<File> opened = model_->open(resources, spare_bytes);
  derived_file_.write_after(opened, "applying the adapter", resources, spare_bytes, files_.progress());
  return opened;
}

uint64_t JobWeights::file_bytes() const {
  uint64_t total = files_.checkpoint().file_bytes() + scratch_bytes();
  for (size_t i = 0; i < files_.adapter_count(); ++i) total += files_.adapter(i).checkpoint().file_bytes();
  return total;
}

uint64_t JobWeights::missing_bytes() const {
  return model_ ? model_->adapted().missing_bytes() : files_.checkpoint().missing_bytes();
}

uint64_t JobWeights::scratch_bytes() const { return model_ ? model_->scratch_bytes() + derived_file_.bytes() : 0; }

void JobWeights::reserve(Ledger& ledger) const {
  if (!model_) return;
  model_->reserve(ledger);
  // A derived weight's recipe is no larger than its tensor's.
  if (!derived_.empty()) ledger.reserve("tensor recipes", model_->adapted().memory_bytes());
  ledger.reserve_shared(kDerivingBuffers, derived_file_.working_bytes(), Phase::kSetup);
  ledger.reserve(kDerivedWeights, derived_file_.bytes(), Phase::kAlways, Tier::kDisk);
}

}  // namespace pintpot
