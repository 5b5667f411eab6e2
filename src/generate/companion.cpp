#include "generate/companion.h"

#include <algorithm>
#include <iterator>

#include "os/machine.h"
#include "setup/gpu_report.h"

namespace pintpot {
namespace {

/// Empty for a special token. Without spaces, since decoders differ over the one that starts a text.
std::string text_of(const Tokenizer& tokenizer, TokenId id) {
  std::string text = tokenizer.decode({&id, 1}, true);
  std::erase(text, ' ');
  return text;
}

}  // namespace

void require_same_vocabulary(ModelFiles& files, const ModelFacts& facts, ModelFiles& other, const ModelFacts& others,
                             Padding padding) {
  constexpr size_t kMostPadding = 1024;
  const auto refuse = [&](const std::string& difference) {
    throw InputError("{} and {} need the same vocabulary, but differ: {}", files.name(), other.name(), difference);
  };
  const bool has_texts = files.tokenizer() != nullptr && other.tokenizer() != nullptr;
  const auto [fewer, more] = std::minmax(facts.vocabulary, others.vocabulary);
  if (more - fewer > (has_texts && padding == Padding::kMayDiffer ? kMostPadding : 0)) {
    refuse(std::format("{} tokens and {}", facts.vocabulary, others.vocabulary));
  }
  if (facts.decoder_start != others.decoder_start) refuse("one has an encoder, or another token to start decoding");
  for (TokenId id = 0; has_texts && static_cast<size_t>(id) < fewer; ++id) {
    const std::string ours = text_of(*files.tokenizer(), id);
    const std::string theirs = text_of(*other.tokenizer(), id);
    if (!ours.empty() && !theirs.empty() && ours != theirs) {
      refuse(std::format("token {} is {} and {}", id, dump_json(ours), dump_json(theirs)));
    }
  }
}

uint64_t joint_minimum(const Plan& one, const Plan& other) {
  return one.minimum_bytes + other.minimum_bytes - program_bytes() - (one.gpu ? GpuSpec::host_bytes() : 0);
}

std::pair<uint64_t, uint64_t> share_gpu(const Plan& first, const Plan& second, uint64_t budget, uint64_t eighths) {
  if (!first.gpu) return {};
  const uint64_t context = first.gpu->budget.spec.context_bytes();
  const uint64_t spare =
      budget - require_gpu_budget(budget, first.gpu->minimum_bytes + second.gpu->minimum_bytes - context, context);
  // Working space gets only a share of what a plan has to spare.
  const auto wanted = [](const GpuPlan& gpu) {
    return (std::max(gpu.bytes(), gpu.minimum_bytes) - gpu.minimum_bytes) * 9 / 8;
  };
  const uint64_t share =
      std::min(wanted(*second.gpu), std::max(spare / 8 * eighths, spare - std::min(spare, wanted(*first.gpu))));
  return {first.gpu->minimum_bytes + spare - share, second.gpu->minimum_bytes + share};
}

void add_companion(JobPlan& whole, JobPlan companion, std::string_view label, uint64_t budget, uint64_t minimum) {
  uint64_t common_bytes = program_bytes();
  if (const auto context = std::ranges::find(companion.items, kContextItem, &JobPlan::Item::name);
      context != companion.items.end()) {
    common_bytes += GpuSpec::host_bytes();
    whole.gpu_budget_bytes += companion.gpu_budget_bytes - context->bytes;
    whole.minimum_gpu_memory_bytes += companion.minimum_gpu_memory_bytes - context->bytes;
    whole.planned_gpu_memory_bytes += companion.planned_gpu_memory_bytes - context->bytes;
    companion.items.erase(context);
  }
  companion.items.front() = {"tokenizer and threads", companion.items.front().bytes - common_bytes, "memory"};
  for (JobPlan::Item& item : companion.items) item.name = std::format("{}: {}", label, item.name);
  std::ranges::move(companion.items, std::back_inserter(whole.items));
  whole.budget_bytes = budget;
  whole.minimum_memory_bytes = minimum;
  whole.planned_memory_bytes += companion.planned_memory_bytes - common_bytes;
  whole.download_bytes += companion.download_bytes;
  whole.disk_bytes += companion.disk_bytes;
  whole.estimated_seconds += companion.estimated_seconds;
}

}  // namespace pintpot
