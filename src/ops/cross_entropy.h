#pragma once

#include "ops/arithmetic.h"
#include "ops/linear.h"

// Each output token's log-probability of its target. The ops that take the head as their weight are a fused
// cross-entropy: they never hold a whole row of logits.
namespace pintpot::op {

/// Shows runs of the head's rows with their logits for x, the first input, which it computes in the workspace `all`.
/// The second input is the bias.
inline void visit_logits(const Step& s, float cap, const Staging& staging, const Matrix& all, kernel::LogitsUser use) {
  const Matrix workspace = all.slice_columns(0, all.columns - staging.staging_width);
  Matrix x;
  s.visit_weight([&](std::span<const Panel> panels) {
    if (x.data == nullptr) {
      x = s.backend.stage_inputs(s.in[0], panels.front(), staging.rounding,
                                 all.slice_columns(workspace.columns, staging.staging_width), s.workers);
    }
    for (const Panel& panel : panels) {
      for (size_t first = 0; first < panel.rows; first += workspace.columns) {
        const Panel head = panel.slice_rows(first, std::min(workspace.columns, panel.rows - first));
        const Matrix values = workspace.slice_columns(0, head.rows);
        s.launch(kernel::Matmul{x, {&head, 1}, values});
        use({values, head.first_row, s.in[1], cap, s.batch.targets}, head);
      }
    }
  });
}

/// The logits of `tokens`, bias, CrossEntropy's result, dy -> the gradient by those logits
struct TokenLogitsBackward {
  float soft_cap;
  std::vector<int32_t> tokens;

  OpTraits traits() const { return {"TokenLogitsBackward", kernel_set<kernel::SoftmaxBackward>()}; }
  void run(const Step& s) const {
    for (size_t i = 0; i < tokens.size(); ++i) {
      const kernel::Logits logits{s.in[0].slice_columns(i, 1), static_cast<size_t>(tokens[i]), s.in[1], soft_cap,
                                  s.batch.targets};
      s.launch(kernel::SoftmaxBackward{logits, s.in[2], s.in[3], s.out[0].slice_columns(i, 1)});
    }
  }
};

/// For a head that is trained whole: recomputes the logits, and adds to the head's gradient.
/// x, bias, CrossEntropy's result, dy -> workspaces for the logits and for their gradients
struct HeadGradient {
  float soft_cap;
  /// Whether the next parameter is the bias, which gets its gradient too.
  bool trains_bias;

  OpTraits traits() const {
    return {"HeadGradient",
            kernel_set<kernel::Matmul, kernel::SoftmaxBackward, kernel::AddOuterProducts, kernel::AddColumnSums>()};
  }
  void run(const Step& s) const {
    visit_logits(s, soft_cap, {}, s.out[0], [&](const kernel::Logits& logits, const Panel& head) {
      const Matrix by_logits = s.out[1].slice_columns(0, head.rows);
      s.launch(kernel::SoftmaxBackward{logits, s.in[2], s.in[3], by_logits});
      s.gradients->change_gradient(s.weight, head.first_row, head.rows, [&](size_t first, const Matrix& host) {
        const Matrix own = by_logits.slice_columns(first - head.first_row, host.rows);
        s.backend.borrow(host, [&](const Matrix& sums) {
          s.launch(kernel::AddOuterProducts{own, s.in[0], s.example_starts, sums});
        });
      });
      if (!trains_bias) return;
      s.gradients->change_gradient(s.weight + 1, [&](size_t, const Matrix& host) {
        s.backend.borrow(host.slice_columns(head.first_row, head.rows),
                         [&](const Matrix& sums) { s.launch(kernel::AddColumnSums{by_logits, {}, sums}); });
      });
    });
  }
};

/// log_softmax(soft_cap(x * transpose(weight) + bias)) at each row's target.
/// x, bias, what to add to the logits of `tokens` -> log p and perhaps the logsumexp, and a workspace for logits.
/// For a gradient there follow two more workspaces, d log p / dx, and the logits of `tokens`: see kernel::LogSoftmax.
struct CrossEntropy {
  static constexpr size_t kColumnsAtOnce = 1024;
  /// 0 for none.
  float soft_cap = 0;
  std::vector<int32_t> tokens;
  Staging staging;

  OpTraits traits() const {
    return {.name = "CrossEntropy",
            .kernels = kernel_set<kernel::Matmul, kernel::Add, kernel::Copy, kernel::LogSoftmax>(),
            .weight = WeightUse::kPanels,
            .row_wise = true,
            .panel_grain = kernel::LogSoftmax::kBlock,
            .workspace_width = kColumnsAtOnce + staging.staging_width};
  }
  bool fits(const Widths& w) const {
    return w.in[0] == w.weight_columns && (w.in[1] == 0 || w.in[1] == w.weight_rows) && w.out <= 2;
  }
  void run(const Step& s) const {
    const auto visit = [&](kernel::LogitsUser use) {
      visit_logits(s, soft_cap, staging, s.out[1], [&](const kernel::Logits& logits, const Panel& head) {
        for (size_t i = 0; i < tokens.size(); ++i) {
          if (tokens[i] - head.first_row >= head.rows) continue;
          const Matrix own = logits.values.slice_columns(tokens[i] - head.first_row, 1);
          s.launch(kernel::Add{own, s.in[2].slice_columns(i, 1), 1, own});
          if (s.out[5].columns > 0) s.launch(kernel::Copy{own, s.out[5].slice_columns(i, 1)});
        }
        use(logits, head);
      });
    };
    s.launch(kernel::LogSoftmax{visit, soft_cap, s.out[0], s.out[2], s.out[3], s.out[4]});
  }
  void differentiate(Tape& t) const {
    const ValueId x = t.input(0);
    const ValueId bias = t.input(1);
    const ValueId added = t.input(2);
    const ValueInfo operand = t.shape_of(x);
    std::vector<ValueId> more(3, kNoValue);
    if (t.needs_gradient(x))
      more = {t.make(kColumnsAtOnce, operand.dtype), t.make(operand.width), t.make(operand.width)};
    const ValueId by_x = more.back();
    const ValueId logits = more.emplace_back(t.needs_gradient(added) ? t.make(tokens.size()) : kNoValue);
    t.replace(*this, more);
    t.on_backward([=, this, &t](ValueId dy) {
      if (logits != kNoValue) {
        t.add_to_gradient(
            added, t.apply(TokenLogitsBackward{soft_cap, tokens}, {logits, bias, t.output(), dy}, t.shape_of(logits)));
      }
      if (t.trains_weight()) {
        t.emit({HeadGradient{soft_cap, t.needs_gradient(bias)},
                {x, bias, t.output(), dy},
                {t.make(kColumnsAtOnce), t.make(kColumnsAtOnce, operand.dtype)}});
      }
      t.add_to_gradient(x, {Combine{}, {by_x, dy}});
    });
  }
};

/// logits, log p, dy -> the gradient by the logits
struct SoftmaxBackward {
  OpTraits traits() const {
    return {.name = "SoftmaxBackward", .kernels = kernel_set<kernel::SoftmaxBackward>(), .narrows = true};
  }
  void run(const Step& s) const {
    s.launch(kernel::SoftmaxBackward{{s.in[0], 0, {}, 0, s.batch.targets}, s.in[1], s.in[2], s.out[0]});
  }
};

/// log_softmax(x) at each row's target, for logits that are more than one matmul.
struct PickLogProbability {
  OpTraits traits() const {
    return {.name = "PickLogProbability", .kernels = kernel_set<kernel::LogSoftmax>(), .row_wise = true};
  }
  bool fits(const Widths& w) const { return w.out == 1; }
  void run(const Step& s) const {
    const auto visit = [&](kernel::LogitsUser use) { use({s.in[0], 0, {}, 0, s.batch.targets}, {}); };
    s.launch(kernel::LogSoftmax{visit, 0, s.out[0]});
  }
  void differentiate(Tape& t) const {
    t.on_backward([&](ValueId dy) {
      const ValueId logits = t.input(0);
      t.add_to_gradient(logits, t.apply(SoftmaxBackward{}, {logits, t.output(), dy}, t.shape_of(logits)));
    });
  }
};

}  // namespace pintpot::op
