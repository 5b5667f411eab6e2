#include "runtime/gpu/gpu_work.h"

namespace pintpot {

GpuWork::GpuWork(const GpuPlan& plan, const WeightPlan& weight_plan, WeightStore& store, std::optional<File> scratch)
    : gpu(plan.budget.spec, plan.table_bytes),
      site(gpu, plan.overflow_bytes, std::move(scratch)),
      products(gpu, {gpu.allocate(plan.staging_bytes), plan.staging_bytes}),
      weights(gpu, plan, weight_plan, store),
      experts(gpu, plan, weights.ring(), *store.experts()),
      row_floats_(gpu.allocate(plan.row_bytes)),
      exchange_(plan.exchange_bytes),
      pinned_(gpu, {exchange_.data(), exchange_.size()}) {}

Matrix GpuWork::on_host(Matrix shape) {
  const uint64_t bytes = round_up<uint64_t>(shape.rows * shape.stride, 64);
  if (bytes > exchange_.size()) throw std::logic_error("a value is too large to pass between GPU and host");
  if (exchanged_ + bytes > exchange_.size()) rewind_exchange();
  shape.data = exchange_.data() + std::exchange(exchanged_, exchanged_ + bytes);
  return shape;
}

void GpuWork::send(const Matrix& host, const Matrix& to) { site.copy(to.data, host.data, span_bytes(to)); }

Matrix GpuWork::fetch(const Matrix& value) {
  const Matrix copy = on_host(value);
  site.copy(copy.data, value.data, span_bytes(value));
  gpu.await(cuda::Stream::kCompute);
  return copy;
}

void GpuWork::rewind_exchange() {
  gpu.await(cuda::Stream::kCompute);
  exchanged_ = 0;
}

void GpuWork::end_pass() {
  gpu.end_pass();
  exchanged_ = 0;
}

}  // namespace pintpot
