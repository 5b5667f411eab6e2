#pragma once

#include <algorithm>
#include <cmath>

#include "graph/graph.h"

namespace pintpot {

/// Keeps gradients within the range of f16, if they pass through that. It is a power of two, and every step starts
/// from the same one, so a checkpoint has nothing to keep of it.
class LossScale {
 public:
  explicit LossScale(const Graph& graph)
      : is_needed_(std::ranges::count(graph.values, DType::kF16, &ValueInfo::dtype) > 0) {}

  /// For a step in which each term has this weight.
  double choose(double weight) { return factor_ = is_needed_ ? std::exp2(exponent_ - std::ilogb(weight)) : 1; }
  double factor() const { return factor_; }
  bool lower() { return is_needed_ && (exponent_ -= 6) > -24; }
  void reset() { exponent_ = kFirstExponent; }

 private:
  /// Of a seed.
  static constexpr int kFirstExponent = 4;

  const bool is_needed_;
  int exponent_ = kFirstExponent;
  double factor_ = 1;
};

}  // namespace pintpot
