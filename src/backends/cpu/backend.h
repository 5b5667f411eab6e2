#pragma once

#include "backends/backend.h"

namespace pintpot::cpu {

/// The CPU has every kernel. Each is a specialization of this, in the file that has its arithmetic.
template <class Kernel>
void run(const Kernel& kernel, const Workers& workers);

/// Divides the rows of `widest` among the threads, unless there is too little work to wake them for.
inline void over_ranges(const Workers& workers, const Matrix& widest,
                        FunctionRef<void(size_t begin, size_t end)> task) {
  constexpr size_t kFewestElements = 8192;
  workers.pool.run_ranges(widest.rows, kFewestElements / widest.columns, task);
}

inline void over_each_row(const Workers& workers, const Matrix& widest, const auto& task) {
  over_ranges(workers, widest, [&](size_t begin, size_t end) {
    for (size_t row = begin; row < end; ++row) task(row);
  });
}

/// Divides the rows of the last matrix, and calls `task` with the same rows of each.
template <class... Matrices>
void over_rows(const Workers& workers, const auto& task, const Matrices&... matrices) {
  over_ranges(workers, std::array{matrices...}.back(),
              [&](size_t begin, size_t end) { task(matrices.slice_rows(begin, end - begin)...); });
}

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(std::optional<File> scratch) : memory_(std::move(scratch)) {}

  MemorySpace& memory() override { return memory_; }
  void run(const kernel::Any& kernel, const Workers& workers) override;
  Matrix stage_inputs(const Matrix& x, const Panel& panel, InputRounding rounding, const Matrix& staging,
                      const Workers& workers) override;

  void fetch(std::span<Matrix* const> /*values*/) override {}
  void fill(const Matrix& value, Access write) override { write(value); }
  void borrow(const Matrix& host, Access change) override { change(host); }
  void end_pass() override {}
  void abandon_pass() noexcept override {}

 private:
  HostMemory memory_;
};

}  // namespace pintpot::cpu
