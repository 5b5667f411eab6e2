#include "plan/weights.h"

#include <cmath>
#include <format>
#include <numeric>

#include "backends/workspace.h"
#include "os/file.h"

namespace pintpot {
namespace {

/// The room needed to read any panel of this size. A panel may start inside a quantization group, and anywhere in a
/// page.
uint64_t room_for(const Weight& weight, size_t rows, size_t columns) {
  const PlaneRanges ranges = ranges_of(weight, {0, rows, 0, columns});
  const PlaneRanges line = ranges_of(weight, {0, 1, 0, 1});
  const bool is_whole = rows == weight.rows && columns == weight.columns;
  uint64_t room = 0;
  for (size_t plane = 0; plane < kPlaneCount; ++plane) {
    const bool may_straddle = !is_whole && plane != kCodes && plane != kColumnGroups;
    const uint64_t bytes = ranges[plane].bytes + (may_straddle ? line[plane].bytes : 0);
    if (bytes > 0) room += round_up(bytes, kIoAlignment) + kIoAlignment;
  }
  return room;
}

/// The rows in each of several equal panels of about `bytes`. Equal sizes keep the last panel from wasting its room.
size_t rows_within(uint64_t bytes, uint64_t bytes_of_all, size_t rows, size_t grain) {
  const size_t most = std::max(grain, round_down<size_t>(bytes / ceil_div(bytes_of_all, rows), grain));
  return std::min(rows, round_up(ceil_div(rows, ceil_div(rows, most)), grain));
}

}  // namespace

WeightHome cut_weight(const Weight& weight, const OpTraits& traits, uint64_t panel_bytes) {
  const Encoding* stored = weight.encoding.get();
  WeightHome home{.panel_rows = weight.rows, .panel_columns = weight.columns};
  if (traits.weight == WeightUse::kWhole) {
    home.resident_panels = 1;
  } else if (stored != nullptr && is_input_major(stored->layout)) {
    // An act-order matrix stays whole, because sorting its columns by group needs all of them.
    if (!stored->column_groups) home.panel_columns = std::min(weight.columns, kColumnRun);
  } else {
    const size_t run = stored != nullptr ? std::max<size_t>(stored->interleaved_rows, 1) : 1;
    home.panel_rows = rows_within(panel_bytes, weight.bytes(), weight.rows, std::lcm(traits.panel_grain, run));
  }
  home.panels = ceil_div(weight.rows, home.panel_rows) * ceil_div(weight.columns, home.panel_columns);
  home.panel_bytes = home.resident_panel_bytes = room_for(weight, home.panel_rows, home.panel_columns);
  home.form = working_form(weight, weight.int8_matmuls());
  if (!home.form) return home;

  const auto arranged = [&](size_t rows) { return arranged_bytes(weight, *home.form, rows, home.panel_columns); };
  home.resident_panel_bytes = round_up(arranged(home.panel_rows), kIoAlignment);
  home.arranged_rows = rows_within(panel_bytes, arranged(home.panel_rows), home.panel_rows, traits.panel_grain);
  home.arranged_bytes = round_up(arranged(home.arranged_rows), kIoAlignment);
  return home;
}

namespace {

/// What a resident panel takes, with its entry in the store's list.
uint64_t cost_of_keeping(const WeightHome& home) { return home.resident_panel_bytes + WeightPlan::kEntryBytes; }

/// Keeps up to `room` more bytes, as the same fraction of every weight. `kept` is the count of panels to raise.
template <class Cost>
void spread(uint64_t room, size_t WeightHome::* kept, const Cost& cost_of, WeightPlan& plan) {
  // The encoder is read once for many tokens and the decoder once for each, so the decoder goes first.
  for (const bool encodes : {false, true}) {
    uint64_t left = 0;
    for (const WeightHome& home : plan.homes)
      left += home.encodes == encodes ? home.streamed_panels() * cost_of(home) : 0;
    // The fraction comes from the room that is left, so what rounding takes from one weight goes to the next.
    for (WeightHome& home : plan.homes) {
      const size_t streamed = home.streamed_panels();
      if (streamed == 0 || home.encodes != encodes) continue;
      const double fraction = std::min(1.0, static_cast<double>(room) / left);
      const size_t count = std::min<size_t>(std::llround(fraction * streamed), room / cost_of(home));
      home.*kept += count;
      room -= count * cost_of(home);
      left -= streamed * cost_of(home);
    }
  }
}

/// Gives the resident panels their offsets, and recomputes the totals and the size of a ring slot.
void update_totals(const Graph& graph, WeightPlan& plan) {
  plan.resident_bytes = plan.streamed_bytes = plan.streamed_encoder_bytes = plan.slot_bytes = plan.arranging_bytes = 0;
  for (size_t id = 0; id < plan.homes.size(); ++id) {
    WeightHome& home = plan.homes[id];
    home.offset = plan.resident_bytes;
    plan.resident_bytes += home.resident_panels * home.resident_panel_bytes;
    if (home.resident_panels < home.panels || home.form) plan.slot_bytes = std::max(plan.slot_bytes, home.panel_bytes);
    if (home.resident_panels == home.panels) continue;
    const Weight& weight = graph.weights[id];
    (home.encodes ? plan.streamed_encoder_bytes : plan.streamed_bytes) +=
        weight.bytes() - home.resident_fraction(weight) * weight.bytes();
    plan.arranging_bytes = std::max(plan.arranging_bytes, home.arranged_bytes);
  }
  for (const WeightHome& home : plan.homes) plan.resident_bytes += home.resident_panels * WeightPlan::kEntryBytes;
  plan.resident_bytes += plan.experts.bytes();
}

void keep_resident(const Graph& graph, uint64_t room, WeightPlan& plan) {
  spread(room, &WeightHome::resident_panels, cost_of_keeping, plan);
  update_totals(graph, plan);
}

/// Experts in mapped files need no frames' memory, only the records.
ExpertPlan mapped_experts(ExpertPlan plan) {
  plan.frames = plan.panels;
  plan.frame_bytes = plan.bias_bytes = 0;
  return plan;
}

}  // namespace

WeightPlan cut_into_panels(const Graph& graph, uint64_t panel_bytes, size_t int8_grain) {
  WeightPlan plan{std::vector<WeightHome>(graph.weights.size())};
  plan.experts = cut_experts(graph, panel_bytes);
  for (const Node& node : graph.nodes) {
    OpTraits traits = node.op.traits();
    if (traits.weight != WeightUse::kPanels && traits.weight != WeightUse::kWhole) continue;
    if (graph.weights[*node.weight].int8_matmuls()) traits.panel_grain = std::lcm(traits.panel_grain, int8_grain);
    WeightHome& home = plan.homes[*node.weight];
    home = cut_weight(graph.weights[*node.weight], traits, panel_bytes);
    home.encodes = node.rows == Rows::kSource;
  }
  update_totals(graph, plan);
  return plan;
}

void reserve_weights(const WeightPlan& plan, Ledger& ledger) {
  using enum Phase;
  const ExpertPlan& experts = plan.experts;
  ledger.reserve("resident weights", plan.resident_bytes - experts.bytes(), kRun);
  ledger.reserve(plan.mapped
                     ? "index of the experts"
                     : std::format("cache for {:.0f}% of the experts", std::floor(100 * experts.resident_fraction())),
                 experts.bytes(), kRun);
  ledger.reserve("weight shard", plan.shards.bytes, kRun);
  ledger.reserve("ring for streamed weights", plan.ring_bytes(), kRun);

  const double on_disk = 1 - plan.shards.held_fraction();
  const uint64_t gathered = plan.nonresident_bytes() * plan.shards.held_fraction();
  ledger.reserve("weights gathered in every pass", gathered, kRun, Tier::kRanks);
  ledger.reserve("weights read in every pass", plan.streamed_bytes * on_disk, kRun, Tier::kCheckpoint);
  ledger.reserve("weights read to encode", plan.streamed_encoder_bytes * on_disk, kRun, Tier::kCheckpoint);
  ledger.reserve("weights read when a router picks them", plan.uncached_expert_bytes() * on_disk, kRun,
                 Tier::kCheckpoint);
}

uint64_t room_on_gpu(const WeightHome& home) { return home.resident_panel_bytes + kGpuPanelSlack; }

void keep_on_gpu(const Graph& graph, uint64_t room, WeightPlan& plan) {
  spread(room, &WeightHome::gpu_panels, room_on_gpu, plan);
  update_totals(graph, plan);
}

void place_weights(const Graph& graph, uint64_t spare, uint64_t file_bytes, WeightPlan& plan) {
  const uint64_t all = spare + plan.ring_bytes() + plan.resident_bytes;
  WeightPlan kept = plan;
  keep_resident(graph, UINT64_MAX, kept);
  // Converted weights are copies, so mapping their files too would hold them twice.
  const bool arranges = kept.slot_bytes > 0;
  kept.ring_slots = arranges ? std::min(kept.ring_slots, kept.readers) : 0;
  uint64_t mapped_bytes = file_bytes + mapped_experts(plan.experts).bytes();
  for (const WeightHome& home : kept.homes) mapped_bytes += home.panels * WeightPlan::kEntryBytes;
  kept.mapped = !arranges && !plan.experts.arranges && mapped_bytes <= all;
  if (kept.mapped) {
    kept.resident_bytes = mapped_bytes;
    kept.experts = mapped_experts(plan.experts);
  }
  // Enough frames to keep the disk busy matter more than a few resident panels.
  const uint64_t read_ahead = add_frames(spare / 2, 2 * ExpertPlan::kReaders, plan.experts);
  if (const uint64_t needed = kept.resident_bytes + kept.ring_bytes(); needed + (kept.mapped ? 0 : read_ahead) <= all) {
    kept.resident_bytes += add_frames(all - needed, SIZE_MAX, kept.experts);
    plan = std::move(kept);
  } else {
    keep_resident(graph, spare - read_ahead, plan);
  }
}

}  // namespace pintpot
