#pragma once

#include "ops/tape.h"

namespace pintpot::op {

/// One row: for each head, the weight [buckets, heads] at the bucket of each distance that attention looks up.
struct RelativeBias {
  std::vector<size_t> buckets;

  OpTraits traits() const { return {"RelativeBias", kernel_set<kernel::RelativeBias>(), WeightUse::kWhole}; }
  bool fits(const Widths& w) const { return w.out == w.weight_columns * buckets.size(); }
  void run(const Step& s) const {
    s.with_weight([&](const Matrix& table) { s.launch(kernel::RelativeBias{table, buckets, s.out[0]}); });
  }
};

/// Attention's workspace -> log2 of each head's softmax denominator
struct AttentionLogsumexp {
  AttentionShape shape;

  OpTraits traits() const { return {"AttentionLogsumexp", kernel_set<kernel::AttentionLogsumexp>()}; }
  void run(const Step& s) const { s.launch(kernel::AttentionLogsumexp{shape, s.in[0], s.out[0]}); }
};

/// dy, queries, keys, values, bias, y, logsumexp -> dq, and each query head's part of dk and dv
struct AttentionBackward {
  AttentionShape shape;
  bool causal;

  OpTraits traits() const { return {"AttentionBackward", kernel_set<kernel::AttentionBackward>()}; }
  void run(const Step& s) const {
    const std::vector<Segment>& own = s.tokens().segments;
    const std::vector<Segment>& seen = causal ? own : s.batch.sources.segments;
    std::vector<AttentionPair> pairs(own.size());
    for (size_t i = 0; i < own.size(); ++i) pairs[i] = {own[i].first_row, own[i].rows, seen[i].first_row, seen[i].rows};
    const auto& [dy, queries, keys, values, bias, y, logsumexp] = s.in;
    s.launch(kernel::AttentionBackward{shape, causal, pairs, s.dropout, queries, keys, values, dy, bias, y, logsumexp,
                                       s.out[0], s.out[1], s.out[2]});
  }
};

/// Each query head's part of a gradient -> the sum for each head of keys
struct SumGroups {
  AttentionShape shape;

  OpTraits traits() const { return {"SumGroups", kernel_set<kernel::SumGroups>()}; }
  void run(const Step& s) const { s.launch(kernel::SumGroups{shape, s.in[0], s.out[0]}); }
};

/// Works on one layer of the KV cache: writes keys and values there, lets queries attend to what is there, or both.
/// Inputs: the queries if it attends, keys and values if it writes, and last a RelativeBias or a Vector of sinks.
struct Attention {
  /// kReadOwn sees all of its own sequence, which kWriteSource has stored in the same pass.
  enum class Role { kCausal, kWriteSource, kReadSource, kReadOwn };
  AttentionShape shape;
  size_t layer;
  Role role;

  OpTraits traits() const {
    const size_t heads = role == Role::kWriteSource ? 0 : shape.heads;
    return {.name = "Attention",
            .kernels = kernel_set<kernel::StoreKeysAndValues, kernel::Attend>(),
            .narrows = true,
            .workspace_width = heads * shape.state_floats(),
            .kv_layer = {{layer, shape, role == Role::kCausal}},
            .flops_per_key = 4.0 * heads * shape.head_dim};
  }
  bool fits(const Widths& w) const {
    const size_t kv_width = shape.kv_heads * shape.head_dim;
    if (role == Role::kWriteSource) return w.in[0] == kv_width && w.in[1] == kv_width;
    return w.are_equal(1) && w.out == shape.heads * shape.head_dim && shape.heads % shape.kv_heads == 0 &&
           (role != Role::kCausal || (w.in[1] == kv_width && w.in[2] == kv_width));
  }
  void run(const Step& s) const {
    using enum Role;
    std::span<const Segment> segments = role == kReadSource ? s.tokens().source_views : s.tokens().segments;
    std::vector<Segment> own_views;
    if (role == kReadOwn) {
      own_views.assign(segments.begin(), segments.end());
      for (Segment& view : own_views) view.source_length = view.rows;
      segments = own_views;
    }
    s.cache.visit(layer, shape, segments, [&](std::span<const AttentionSpan> spans) {
      if (role == kWriteSource) return s.launch(kernel::StoreKeysAndValues{shape, s.in[0], s.in[1], spans});
      if (role == kCausal) s.launch(kernel::StoreKeysAndValues{shape, s.in[1], s.in[2], spans});
      s.launch(kernel::Attend{shape, s.in[0], s.in[role == kCausal ? 3 : 1], spans, s.out[1], s.out[0], s.dropout});
    });
  }
  /// In training, an attention that only reads the cache also names the keys and values, as its last two inputs.
  void differentiate(Tape& t) const {
    if (role == Role::kWriteSource) return;
    const bool causal = role == Role::kCausal;
    const ValueId q = t.input(0);
    const ValueId k = t.input(causal ? 1 : 2);
    const ValueId v = t.input(causal ? 2 : 3);
    const ValueId bias = t.input(causal ? 3 : 1);
    const ValueId logsumexp = t.emit({AttentionLogsumexp{shape}, {t.output(1)}, {t.make(shape.heads)}});
    // The backward pass must see the keys and values as the cache has rounded them.
    const std::array saved = {t.as(q, shape.dtype), t.as(k, shape.cache_dtype()), t.as(v, shape.cache_dtype())};
    t.on_backward([=, this, &t](ValueId dy) {
      const ValueInfo by_head{t.shape_of(k).rows, t.shape_of(dy).width};
      const std::vector parts = {t.make(by_head.width), t.make(by_head), t.make(by_head)};
      t.emit({AttentionBackward{shape, causal},
              {t.as(dy, shape.dtype), saved[0], t.as(saved[1], shape.dtype), t.as(saved[2], shape.dtype), bias,
               t.output(), logsumexp},
              parts,
              t.node().dropout});
      t.add_to_gradient(q, parts[0]);
      for (const auto& [x, part] : {std::pair(k, parts[1]), std::pair(v, parts[2])}) {
        t.add_to_gradient(x, shape.heads > shape.kv_heads ? t.apply(SumGroups{shape}, {part}, t.shape_of(x)) : part);
      }
    });
  }
};

}  // namespace pintpot::op
