#include "setup/gpu_report.h"

#include "backends/cpu/instruction_set.h"

namespace pintpot {

std::string_view device_name(const std::optional<GpuPlan>& gpu) {
  return gpu ? gpu->budget.spec.name : cpu::instruction_set();
}

void report_gpu(const std::optional<GpuPlan>& gpu, JobPlan& report) {
  if (!gpu) return;
  report.items.insert(report.items.end(), {{"resident weights", gpu->weight_bytes, "gpu"},
                                           {"experts", gpu->expert_slots * gpu->expert_bytes, "gpu"},
                                           {"ring and working space", gpu->working_bytes(), "gpu"},
                                           {kContextItem, gpu->budget.spec.context_bytes(), "gpu"},
                                           {"KV cache beyond the GPU's", gpu->overflow_bytes, "memory"}});
  report.gpu_budget_bytes = gpu->budget.bytes;
  report.minimum_gpu_memory_bytes = gpu->minimum_bytes;
  report.planned_gpu_memory_bytes = gpu->bytes();
}

}  // namespace pintpot
