#pragma once

#include <bitset>

#include "backends/kernels.h"
#include "backends/memory_space.h"
#include "backends/workspace.h"

namespace pintpot {

using KernelSet = std::bitset<std::variant_size_v<kernel::Any>>;

/// The kernels K for which `test(std::type_identity<K>())` holds.
template <class Test>
KernelSet kernels_where(const Test& test) {
  return [&]<class... All>(std::type_identity<std::variant<All...>>) {
    KernelSet set;
    size_t index = 0;
    ((set[index++] = test(std::type_identity<All>())), ...);
    return set;
  }(std::type_identity<kernel::Any>());
}

template <class... Kernels>
const KernelSet& kernel_set() {
  static const KernelSet set =
      kernels_where([]<class K>(std::type_identity<K>) { return (std::is_same_v<K, Kernels> || ...); });
  return set;
}

/// The planner refuses an op that launches any other.
KernelSet supported_kernels(BackendKind backend);

/// A CPU or a GPU, as ops see it. Kernels and copies take effect in the order in which they are asked for, but perhaps
/// later, so the host touches the backend's memory only through these calls.
class Backend {
 public:
  using Access = FunctionRef<void(const Matrix&)>;

  virtual ~Backend() = default;

  virtual MemorySpace& memory() = 0;
  virtual void run(const kernel::Any& kernel, const Workers& workers) = 0;
  /// x as a matmul with that panel takes it: itself, or a copy in `staging` that is reordered or rounded to integers.
  virtual Matrix stage_inputs(const Matrix& x, const Panel& panel, InputRounding rounding, const Matrix& staging,
                              const Workers& workers) = 0;

  /// Waits for the kernels so far, and replaces each value by a copy that the host can read until the next transfer.
  virtual void fetch(std::span<Matrix* const> values) = 0;
  Matrix fetch(Matrix value) {
    fetch(std::array{&value});
    return value;
  }
  /// Lets the host write all of a value.
  virtual void fill(const Matrix& value, Access write) = 0;
  /// Lets kernels change a matrix that is in the host's memory.
  virtual void borrow(const Matrix& host, Access change) = 0;

  /// Waits for the kernels so far.
  virtual void end_pass() = 0;
  /// Ends a pass that has failed.
  virtual void abandon_pass() noexcept = 0;
};

/// The CPU, for work on the host's memory whichever backend runs the graph.
Backend& host_backend();

}  // namespace pintpot
