#include <format>

#include "plan/pools.h"

namespace pintpot {
namespace {

/// Sequences that run together share their source's pages.
size_t source_pages(size_t tokens, const InferenceLimits& limits) {
  return ceil_div(tokens, kPageTokens * limits.fewest_sequences);
}

/// The sequences that probably hold pages at the same time.
size_t usual_sequences(const InferenceLimits& limits, const Plan& plan) {
  const size_t usual = std::min(plan.inference->sequences, limits.usual_sequences.value_or(SIZE_MAX));
  // A sequence that generates nothing ends with its prompt, so few have pages at once. GPU memory is too scarce for
  // more.
  const bool is_brief = plan.gpu && limits.new_tokens == 0;
  return is_brief ? std::min(usual, plan.inference->rows.all / limits.typical_sequence + 3) : usual;
}

void keep_states(uint64_t wanted, Spare spare, StatePlan& states) {
  states.resident_bytes = std::min(wanted, round_down(spare() + states.resident_bytes, kIoAlignment));
}

void keep_pages(size_t wanted, Spare spare, CachePlan& cache) {
  const uint64_t room = spare() + cache.resident_pages * cache.page_bytes();
  // The frames are needed only while some page is not resident, so their room counts if all pages are kept.
  const uint64_t freed = wanted == cache.pages ? cache.frames * cache.frame_bytes : 0;
  cache.resident_pages = wanted * cache.page_bytes() <= room + freed ? wanted : room / cache.page_bytes();
  if (cache.resident_pages == cache.pages) cache.frames = 0;
}

/// RAM holds the start of what the GPU has no room for.
void keep_overflow(uint64_t wanted, Spare spare, GpuPlan& gpu) {
  gpu.overflow_bytes = round_down(std::min(wanted, spare() + gpu.overflow_bytes), kIoAlignment);
}

}  // namespace

size_t longest_pages(const CachePlan& cache, const InferenceLimits& limits, size_t rows) {
  return cache.pages_for(limits.longest_sequence, rows) + source_pages(limits.longest_source, limits);
}

size_t typical_pages(const CachePlan& cache, const InferenceLimits& limits) {
  return cache.pages_for(limits.typical_sequence, kAmpleRows) + source_pages(limits.typical_source, limits);
}

InferencePlan outline_inference(const PlanRequest::Inference& request, const Sizes& sizes,
                                std::span<const uint64_t> parameter_offsets) {
  const auto& [graph, limits] = request;
  const size_t draft_tokens = sizes.draft_rows - 1;
  const size_t decoded = sizes.sequences + draft_tokens;
  const size_t rows = std::max({std::min(sizes.rows, limits.rows), decoded, limits.fewest_rows});
  InferencePlan plan{.rows = {.all = rows,
                              .outputs = limits.outputs_every_row ? rows : decoded,
                              .source = std::max(std::min(sizes.rows, limits.source_rows), limits.longest_source),
                              .others = limits.other_rows},
                     .draft_tokens = draft_tokens,
                     .sequences = sizes.sequences,
                     .fewest_sequences = limits.fewest_sequences,
                     .remembered_sequences = sizes.remembered_sequences,
                     .cache = describe_pages(graph, limits.longest_sequence)};
  plan.layout = lay_out_program(graph, plan.rows, parameter_offsets, sizes.copy_window);

  CachePlan& cache = plan.cache;
  const size_t live = std::max(sizes.sequences, limits.cached_sequences);
  const size_t finished = sizes.remembered_sequences - 1;
  cache.pages = (live + finished) * longest_pages(cache, limits, rows);
  cache.frames = sizes.page_frames;
  // A pass verifies the last certain token too. A sequence that runs alone gets the other sequences' draft rows.
  const size_t verified = draft_tokens == 0 ? 0 : std::min(plan.rows.outputs, 1 + limits.speculation.most);
  cache.states = describe_states(graph, std::max(limits.most_uncommitted, verified));
  cache.states.slots = live + finished + StatePlan::kSnapshots * (live / limits.fewest_sequences + finished);
  return plan;
}

void reserve_inference(const PlanRequest::Inference& request, const Plan& plan, Ledger& ledger) {
  using enum Phase;
  const auto& [graph, limits] = request;
  const InferencePlan& pools = *plan.inference;
  const CachePlan& cache = pools.cache;
  const uint64_t remembered_tokens = (pools.remembered_sequences - 1) * limits.longest_sequence;
  const uint64_t tables = (cache.pages + pools.rows.all + pools.rows.source) * 64 +
                          cache.states.slots * cache.states.layers.size() * sizeof(size_t);
  // A kilobyte covers a few copies of a node and of its layout.
  ledger.reserve("graph and index tables", graph.nodes.size() * kKiB + tables, kRun);
  ledger.reserve("tokens and text of the sequences",
                 pools.sequences * limits.bytes_per_sequence + remembered_tokens * 2 * sizeof(int32_t), kRun);
  ledger.reserve(std::format("KV cache for {} sequence{}", pools.sequences, pools.sequences == 1 ? "" : "s"),
                 cache.memory_bytes(), kRun, plan.compute_tier());
  ledger.reserve(std::format("self-draft of {:.3g} bits", pools.draft.mean_bits), pools.draft.bytes, kRun,
                 plan.compute_tier());
  if (plan.gpu) ledger.reserve("KV cache offloaded from the GPU", plan.gpu->overflow_bytes, kRun);
  ledger.reserve("KV cache at its longest", plan.spilled_cache_bytes(cache.pages), kRun, Tier::kDisk);
}

void keep_likely_cache(const PlanRequest::Inference& request, Tier tier, Spare spare, Plan& plan) {
  const auto& [graph, limits] = request;
  InferencePlan& pools = *plan.inference;
  CachePlan& cache = pools.cache;
  const size_t usual = usual_sequences(limits, plan);
  const size_t pages = usual * typical_pages(cache, limits);
  if (tier != plan.compute_tier()) {
    return keep_overflow(std::min(cache.overflow_extent(), cache.spilled_bytes(pages)), spare, *plan.gpu);
  }
  // The latest recurrent states come first, because every pass rewrites them whole.
  keep_states(usual * cache.states.slot_bytes, spare, cache.states);
  keep_pages(std::min(cache.pages, pages), spare, cache);
  if (pools.draft_tokens > 0 && limits.speculation.by_self_draft) {
    const Decoding work{usual, pools.rows.outputs, limits.new_tokens, limits.speculation.always, plan.gpu.has_value()};
    pools.draft = choose_draft(graph, spare(), work);
  }
}

void keep_whole_cache(const PlanRequest::Inference& request, Tier tier, Spare spare, Plan& plan) {
  InferencePlan& pools = *plan.inference;
  CachePlan& cache = pools.cache;
  if (tier != plan.compute_tier()) return keep_overflow(cache.overflow_extent(), spare, *plan.gpu);
  keep_states(cache.states.all_bytes(), spare, cache.states);
  keep_pages(cache.pages, spare, cache);
  if (!request.limits.usual_sequences) return;
  pools.working_pages = std::max(cache.resident_pages, 2 * pools.sequences * typical_pages(cache, request.limits));
}

}  // namespace pintpot
