#include "backends/cuda/backend.h"

#include "backends/cuda/panels.h"

namespace pintpot::cuda {
namespace {

void enqueue(CudaBackend& gpu, const kernel::Matmul& k) {
  std::vector<GpuPanel> panels(k.panels.size());
  std::ranges::transform(k.panels, panels.begin(), describe);
  gpu.matmuls().multiply(k.x, k.decoding_rows, panels, k.y, k.adds);
}

void enqueue(CudaBackend& gpu, const kernel::MatmulBackward& k) {
  const bool has_prior = k.prior.columns > 0;
  for (const Panel& panel : k.panels) {
    const auto own = [&](const Matrix& all) { return all.slice_columns(panel.first_column, panel.columns); };
    if (has_prior && panel.first_row == 0 && k.prior.data != k.dx.data)
      enqueue(gpu, kernel::Copy{own(k.prior), own(k.dx)});
    gpu.matmuls().backward(k.dy.slice_columns(panel.first_row - k.panels.front().first_row, panel.rows),
                           describe(panel), k.dx, has_prior || panel.first_row > 0);
  }
}

void enqueue(CudaBackend& gpu, const kernel::LogSoftmax& k) {
  static_assert(kSoftmaxFloats <= kGpuRowFloats);
  const Matrix state = gpu.row_floats(k.y.rows, kSoftmaxFloats);
  k.visit([&](const kernel::Logits& given, const Panel& head) {
    const Logits logits = Logits::on(gpu, given);
    gpu.launch(AbsorbLogits{logits, state, k.weights, k.dx});
    if (k.dx.columns == 0) return;
    gpu.matmuls().backward(k.weights.slice_columns(0, head.rows), describe(head), k.dx, head.first_row > 0);
    gpu.launch(DecodeTargets{describe(head), logits.targets, k.target_rows});
  });
  gpu.launch(FinishSoftmax{state, k.y, k.cap, k.target_rows, k.dx});
}

}  // namespace

KernelSet supported_kernels() {
  return kernels_where(
      []<class K>(std::type_identity<K>) { return requires(CudaBackend& gpu, K k) { enqueue(gpu, k); }; });
}

CudaBackend::CudaBackend(const GpuSpec& spec, const GpuBuffers& buffers, std::optional<File> scratch)
    : Gpu(spec, buffers.table_bytes),
      memory_(*this, buffers.overflow_bytes, std::move(scratch)),
      matmuls_(*this, {allocate(buffers.staging_bytes), buffers.staging_bytes}),
      row_floats_(allocate(buffers.row_bytes)),
      exchange_(buffers.exchange_bytes),
      pinned_exchange_(*this, {exchange_.data(), exchange_.size()}) {}

void CudaBackend::run(const kernel::Any& kernel, const Workers& /*workers*/) {
  std::visit(
      [this](const auto& arguments) {
        if constexpr (requires { enqueue(*this, arguments); }) {
          enqueue(*this, arguments);
        } else {
          throw std::logic_error("the planner let through a kernel that the GPU lacks");
        }
      },
      kernel);
}

Matrix CudaBackend::stage_inputs(const Matrix& x, const Panel& panel, InputRounding /*rounding*/, const Matrix& staging,
                                 const Workers& /*workers*/) {
  if (panel.positions == nullptr) return x;
  const Matrix sorted{staging.data, x.dtype, x.rows, x.columns, staging.stride};
  launch(ScatterColumns{x, panel.positions, sorted});
  return sorted;
}

void CudaBackend::fetch(std::span<Matrix* const> values) {
  // If the buffer wrapped around part-way, a later value could overwrite an earlier one.
  if (values.size() > 1) rewind_exchange();
  for (Matrix* value : values) {
    const Matrix host = on_host(*value);
    memory_.copy(host.data, value->data, span_bytes(host));
    *value = host;
  }
  await(Stream::kCompute);
}

void CudaBackend::fill(const Matrix& value, Access write) {
  const Matrix host = on_host(value);
  write(host);
  memory_.copy(value.data, host.data, span_bytes(value));
}

void CudaBackend::borrow(const Matrix& host, Access change) {
  Matrix borrowed = host;
  borrowed.data = matmuls_.staging().data();
  memory_.copy(borrowed.data, host.data, span_bytes(host));
  change(borrowed);
  memory_.copy(host.data, borrowed.data, span_bytes(host));
  await(Stream::kCompute);
}

void CudaBackend::end_pass() {
  Gpu::end_pass();
  exchanged_ = 0;
}

Matrix CudaBackend::on_host(Matrix shape) {
  const uint64_t bytes = round_up<uint64_t>(shape.rows * shape.stride, 64);
  if (bytes > exchange_.size()) throw std::logic_error("a value is too large to pass between GPU and host");
  if (exchanged_ + bytes > exchange_.size()) rewind_exchange();
  shape.data = exchange_.data() + std::exchange(exchanged_, exchanged_ + bytes);
  return shape;
}

void CudaBackend::rewind_exchange() {
  await(Stream::kCompute);
  exchanged_ = 0;
}

}  // namespace pintpot::cuda
