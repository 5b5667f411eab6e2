#include "plan/plan.h"

#include "os/file.h"
#include "plan/budget.h"
#include "plan/weights.h"

namespace pintpot {
namespace {

/// Matmuls are at full speed long before this; longer passes only hide a slower disk.
constexpr size_t kAmpleRows = 512;
constexpr size_t kMostDraftRows = 127;

/// The choices that trade memory for speed. As constructed, they are the smallest that work.
struct Choices {
  size_t rows = 16;
  size_t sequences = 1;
  size_t remembered = 1;
  /// One more than the guesses of a pass.
  size_t draft_rows = 1;
  uint64_t panel_bytes = 512 * kKiB;
  size_t ring_slots = 2;
  size_t frames = kBlockPages;
  size_t scratch_bytes = kMinScratchBytes;
  size_t gpu_slots = 2;
};

/// What the essentials may take of each budget.
struct Allowance {
  uint64_t memory;
  uint64_t gpu;

  Allowance halved() const { return {memory / 2, gpu / 2}; }
  bool covers(const Plan& plan) const {
    return plan.planned_bytes <= memory && (!plan.gpu || plan.gpu->bytes() <= gpu);
  }
};

/// What is not spent on working space keeps weights resident, so take at most a share of a large budget.
uint64_t allowance_in(uint64_t budget, uint64_t smallest, uint64_t always) {
  return smallest + std::max(std::min(budget - smallest, always), (budget - smallest) / 4);
}

class Planner {
 public:
  Planner(const Graph& graph, const Limits& limits, const Machine& machine)
      : graph_(graph), limits_(limits), machine_(machine), pages_(describe_pages(graph, limits.longest_sequence)) {}

  Plan plan() const {
    const Plan smallest = essentials({.sequences = limits_.fewest_sequences});
    const uint64_t minimum = require_budget(machine_.budget, std::max(smallest.planned_bytes, limits_.setup_bytes),
                                            std::max(smallest.overhead_bytes, limits_.setup_bytes));
    Allowance allowance{allowance_in(machine_.budget, smallest.planned_bytes, gpu_ ? 512 * kMiB : 96 * kMiB), 0};
    uint64_t gpu_minimum = 0;
    if (gpu_) {
      gpu_minimum = require_gpu_budget(gpu_->bytes, smallest.gpu->bytes(), gpu_->spec.context_bytes());
      allowance.gpu = allowance_in(gpu_->bytes, smallest.gpu->bytes(), 256 * kMiB);
    }
    Plan plan = essentials(choose(allowance));
    share_out(plan);
    plan.minimum_bytes = minimum;
    if (gpu_) plan.gpu->minimum_bytes = gpu_minimum;
    plan.planned_bytes = std::max(plan.planned_bytes, limits_.setup_bytes);
    return plan;
  }

 private:
  /// For each sequence. Those that run together share their source.
  size_t pages_for(size_t tokens, size_t source, size_t rows) const {
    return pages_.pages_for(tokens, rows) + ceil_div(source, kPageTokens * limits_.fewest_sequences);
  }
  size_t longest_pages(size_t rows) const { return pages_for(limits_.longest_sequence, limits_.longest_source, rows); }
  size_t typical_pages() const { return pages_for(limits_.typical_sequence, limits_.typical_source, kAmpleRows); }

  /// A pass checks the last certain token as well as the guesses. A sequence that runs alone gets the others' rows too.
  size_t most_uncommitted(const Plan& plan) const {
    return plan.draft_tokens == 0 ? 0 : std::min(plan.rows.outputs, 1 + limits_.speculation.most);
  }

  /// A plan in which everything streams that can.
  Plan essentials(const Choices& choices) const {
    const size_t rows = std::max(
        {std::min(choices.rows, limits_.rows), choices.sequences + choices.draft_rows - 1, limits_.fewest_rows});
    Plan plan{.threads = machine_.threads,
              .scratch_bytes_each = choices.scratch_bytes,
              .rows = {.all = rows,
                       .outputs = limits_.outputs_every_row ? rows : choices.sequences + choices.draft_rows - 1,
                       .source = std::max(std::min(choices.rows, limits_.source_rows), limits_.longest_source),
                       .others = limits_.other_rows},
              .sequences = choices.sequences,
              .fewest_sequences = limits_.fewest_sequences,
              .remembered_sequences = choices.remembered,
              .weights = cut_into_panels(graph_, gpu_ ? gpu_->spec.panel_bytes() : choices.panel_bytes),
              .cache = pages_,
              .draft_tokens = choices.draft_rows - 1};

    plan.arena = lay_out_arena(graph_, plan.rows);
    plan.weights.ring_slots = choices.ring_slots;
    plan.weights.readers = std::min(choices.ring_slots, kMostReaders);
    const size_t kept = choices.remembered - 1;
    plan.cache.pages = (std::max(plan.sequences, limits_.cached_sequences) + kept) * longest_pages(rows);
    plan.cache.frames = choices.frames;
    plan.cache.states = describe_states(graph_, std::max(limits_.most_uncommitted, most_uncommitted(plan)));
    plan.cache.states.slots =
        plan.sequences + kept + StatePlan::kSnapshots * (plan.sequences / limits_.fewest_sequences + kept);

    // The graph and the tables that describe it, a few copies of each; and the lists of pages and of a pass's rows.
    const uint64_t bookkeeping = graph_.nodes.size() * kKiB + plan.cache.pages * 64 + (rows + plan.rows.source) * 64 +
                                 kept * limits_.longest_sequence * 2 * sizeof(int32_t) +
                                 plan.cache.states.slots * plan.cache.states.layers.size() * sizeof(size_t);
    plan.overhead_bytes = limits_.held_bytes + plan.sequences * limits_.bytes_per_sequence + bookkeeping +
                          (plan.threads + plan.weights.readers) * kThreadBytes + plan.threads * choices.scratch_bytes;
    if (gpu_) {
      plan.gpu = outline_gpu(graph_, graph_, *gpu_, {plan.rows, plan.cache.pages, choices.gpu_slots}, plan.weights);
      plan.overhead_bytes += plan.gpu->host_bytes();
    }
    total(plan);
    return plan;
  }

  static void total(Plan& plan) {
    const uint64_t pools = plan.arena.bytes + plan.cache.memory_bytes() + plan.draft.bytes;
    if (plan.gpu) plan.gpu->pool_bytes = pools;
    plan.planned_bytes = plan.overhead_bytes + plan.weights.resident_bytes + plan.weights.ring_bytes() +
                         (plan.gpu ? plan.gpu->overflow_bytes : pools);
  }

  /// More sequences share each pass over the weights, until reading their own caches back costs as much.
  size_t useful_sequences() const {
    const uint64_t weights = cut_into_panels(graph_, kMiB).streamed_bytes;
    const uint64_t budget = gpu_ ? gpu_->bytes : machine_.budget;
    const uint64_t held = gpu_ ? gpu_->spec.context_bytes() : limits_.held_bytes;
    const uint64_t room = std::max(budget - std::min(budget, weights + held), weights / 2);
    const uint64_t each = typical_pages() * pages_.page_bytes() + states_.slot_bytes;
    return std::min({room / each, limits_.sequences, kMostSequences});
  }

  /// Doubles the choices, the cheapest first, for as long as it helps and the essentials stay within `allowance`.
  /// Stopping at the first that does not fit keeps their order the same at every budget, so more memory takes none
  /// back.
  Choices choose(const Allowance& allowance) const {
    const size_t most_rows = std::min(std::max(limits_.rows, limits_.source_rows),
                                      !gpu_ && machine_.budget > machine_.file_bytes ? kAmpleRows : kMostRows);
    const size_t most_sequences = useful_sequences();

    const size_t most_frames = std::min(most_sequences * longest_pages(most_rows), 8 * kMiB / pages_.frame_bytes);
    Choices choices{.sequences = limits_.fewest_sequences};
    uint64_t spent = essentials(choices).planned_bytes;
    bool is_full = false;
    for (uint64_t price = 128 * kKiB, wishes = 1; wishes > 0 && !is_full; price *= 2) {
      wishes = 0;
      const auto grow = [&](size_t Choices::* choice, size_t most, bool is_luxury = false) {
        Choices larger = choices;
        larger.*choice = std::min(2 * choices.*choice, most);
        if (is_full || larger.*choice <= choices.*choice) return;
        const Plan plan = essentials(larger);
        // Twice the sequences can double the speed, which nothing else does.
        const bool is_due = plan.planned_bytes <= spent + price * (choice == &Choices::sequences ? 16 : 1);
        if (!(is_luxury ? allowance.halved() : allowance).covers(plan)) {
          // Beside a GPU, the other budget may still have room.
          is_full = is_due && !is_luxury && !gpu_;
          return;
        }
        ++wishes;
        if (!is_due) return;
        choices = larger;
        spent = plan.planned_bytes;
      };
      grow(&Choices::sequences, most_sequences);
      grow(&Choices::remembered, limits_.remembered_sequences);
      grow(&Choices::rows, most_rows, choices.rows >= kAmpleRows);
      if (choices.ring_slots >= 4) grow(&Choices::panel_bytes, 2 * kMiB);
      // A long ring rides out pauses, and its slots have left the caches when the disk writes them again. But rows come
      // first.
      grow(&Choices::ring_slots, !gpu_ && choices.rows >= std::min(most_rows, kAmpleRows) ? 32 : 8);
      if (choices.ring_slots >= 4 || limits_.speculation.always || gpu_) {
        grow(&Choices::draft_rows, 1 + std::min(limits_.speculation.most * choices.sequences, kMostDraftRows));
      }
      grow(&Choices::scratch_bytes, machine_.ample_scratch_bytes);
      grow(&Choices::frames, most_frames);
      if (gpu_) grow(&Choices::gpu_slots, 4);
    }
    return choices;
  }

  /// Gives the rest of the budget to pages that will probably be used, then to weights, then to the other pages.
  /// A page in use saves as much reading as weights of its size, and some writing too.
  /// The latest recurrent states come first of all, since every pass writes them whole.
  void share_out(Plan& plan) const {
    const auto spare_memory = [&] {
      total(plan);
      return machine_.budget - plan.planned_bytes;
    };
    // Where the ops run.
    const auto spare = [&] {
      const uint64_t memory = spare_memory();
      return gpu_ ? plan.gpu->spare() : memory;
    };
    CachePlan& cache = plan.cache;
    const auto keep_pages = [&](size_t wanted) {
      // The frames are only needed while some page is not resident.
      const uint64_t room = spare() + cache.resident_pages * cache.page_bytes();
      const bool all_fit = cache.pages * cache.page_bytes() <= room + cache.frames * cache.frame_bytes;
      cache.resident_pages = wanted == cache.pages && all_fit ? wanted : std::min(wanted, room / cache.page_bytes());
      if (cache.resident_pages == cache.pages) cache.frames = 0;
    };
    const auto keep_states = [&](uint64_t wanted) {
      cache.states.resident_bytes = std::min(wanted, round_down(spare() + cache.states.resident_bytes, kIoAlignment));
    };
    size_t usual = std::min(plan.sequences, limits_.usual_sequences);
    // Rows that are only read end with their prompts, so few at a time have pages. A GPU's memory is too dear for
    // more.
    if (gpu_ && limits_.new_tokens == 0) usual = std::min(usual, plan.rows.all / limits_.typical_sequence + 3);
    keep_states(usual * cache.states.slot_bytes);
    keep_pages(std::min(cache.pages, usual * typical_pages()));

    if (plan.draft_tokens > 0 && limits_.speculation.by_self_draft) {
      plan.draft =
          choose_draft(graph_, spare(),
                       {usual, plan.rows.outputs, limits_.new_tokens, limits_.speculation.always, gpu_.has_value()});
    }
    plan.pass_cost = PassCost(graph_, spare());
    if (gpu_) {
      fill_gpu(graph_, plan.weights, *plan.gpu);
    } else {
      place_weights(graph_, spare(), machine_.file_bytes, plan.weights);
    }
    keep_states(cache.states.all_bytes());
    keep_pages(cache.pages);
    plan.working_pages = std::max(cache.resident_pages, 2 * plan.sequences * typical_pages());

    // RAM takes what the GPU cannot, in the same order.
    const auto keep_overflow = [&](uint64_t wanted) {
      plan.gpu->overflow_bytes = round_down(std::min(wanted, spare_memory() + plan.gpu->overflow_bytes), kIoAlignment);
    };
    if (gpu_) {
      keep_overflow(std::min(cache.overflow_extent(), cache.spilled_bytes(usual * typical_pages())));
      if (!plan.gpu->holds_all_weights()) place_weights(graph_, spare_memory(), kUnmappable, plan.weights);
      keep_overflow(cache.overflow_extent());
    }
    total(plan);
  }

  const Graph& graph_;
  const Limits& limits_;
  const Machine& machine_;
  const std::optional<GpuBudget>& gpu_ = machine_.gpu;
  const CachePlan pages_;
  const StatePlan states_ = describe_states(graph_, limits_.most_uncommitted);
};

}  // namespace

Plan make_plan(const Graph& graph, const Limits& limits, const Machine& machine) {
  return Planner(graph, limits, machine).plan();
}

}  // namespace pintpot
