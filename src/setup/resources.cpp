#include "setup/resources.h"

#include <array>

#include "backends/cpu/instruction_set.h"
#include "util/strings.h"

namespace pintpot {
namespace {

/// Leaves a little for the kernel's page tables and for other programs' growth.
uint64_t default_budget() { return round_down(available_memory() / 16 * 15, kMiB); }

GpuBudget find_gpu(int number, const ResourceOptions& options, std::string_view precision) {
  const auto spec = naming(Message::format("--device {}", *options.device), [&] { return GpuSpec(number); });
  if (precision == "int8") throw InputError("--precision int8 is for the CPU: leave it out, or use --device cpu");
  if (precision == "bf16" && !spec.has_bf16()) throw InputError("--precision bf16: {} has none, so use f16", spec.name);
  return {spec, options.gpu_memory ? *options.gpu_memory : spec.available_bytes()};
}

}  // namespace

DeviceOption::DeviceOption(const ResourceOptions& options) {
  const std::string device = options.device.get();
  const size_t colon = device.find(':');
  check_choice("--device", device.substr(0, colon), options.device.rules.choices);
  is_gpu = device.starts_with("cuda");
  if (colon == std::string::npos) return;
  number = parse_number<int>(std::string_view(device).substr(colon + 1));
  if (!is_gpu || !number || *number < 0) {
    throw InputError("--device {}: a GPU is named as cuda:0, cuda:1 and so on", device);
  }
}

Resources::Resources(const ResourceOptions& options, Work work, Ranks& among)
    : budget(options.memory ? *options.memory : default_budget()),
      threads(options.threads ? *options.threads : default_threads()),
      scratch(options.scratch),
      precision(options.precision.get()),
      ranks(&among) {
  // This is fixed before CUDA is loaded, which the planner counts itself.
  reserved.reserve_shared("program code and libraries", program_bytes());
  reserved.reserve_shared("communication between processes", among.memory_bytes());
  // A job over several ranks gives each rank options of its own.
  if (options.num_processes.value_or(1) != 1) throw InputError("--num-processes is for train, run and score");
  const DeviceOption device(options);
  if (precision == "f16" && !device.is_gpu)
    throw InputError("--precision f16 is for a GPU: leave it out, or use --device cuda");
  if (scratch) scratch_file();  // Fails now rather than in mid-job.
  if (const auto limit = environment_variable({"PINTPOT_CPU"})) cpu::limit_instruction_set(*limit);
  if (!device.is_gpu || work == Work::kOnCpu) return;
  gpu = find_gpu(device.number.value_or(0), options, precision);
}

Resources Resources::alone() const {
  Resources own = *this;
  own.ranks = &Ranks::alone();
  return own;
}

Precision Resources::arithmetic() const {
  using enum DType;
  if (precision == "f32") return {};
  if (gpu) {
    const DType narrow = precision == "f16" || !gpu->spec.has_bf16() ? kF16 : kBF16;
    return precision == "auto" ? Precision{kF32, narrow, kF16} : Precision::all(narrow);
  }
  if (precision == "bf16") return Precision::all(kBF16);
  const DType fastest = cpu::has_bf16_matmul() ? kBF16 : kF32;
  Precision chosen = precision == "int8" ? Precision::all(fastest) : Precision{.for_bf16 = fastest};
  chosen.int8 = precision == "int8";
  // bf16 matmuls take a long prompt faster than integer ones, and one job must use one kind.
  chosen.multiplies_codes = !cpu::has_bf16_matmul();
  chosen.narrows_cache = true;
  return chosen;
}

Machine Resources::machine() const { return {budget, threads, cpu::ample_scratch_bytes(), gpu}; }

std::string_view Resources::device_name() const { return gpu ? gpu->spec.name : cpu::instruction_set(); }

JobPlan Resources::report(Ledger ledger, const Ledger& smallest) const {
  // In the order of Tier and of Phase.
  constexpr std::array kHomes = {"gpu", "memory", "ranks", "checkpoint", "disk"};
  constexpr std::array kPhases = {"always", "setup", "calibration", "run"};
  if (const size_t processes = ranks->neighbours().size(); processes > 1) {
    const uint64_t each = ledger.bytes_in(Phase::kRun, Tier::kDisk);
    ledger.reserve("scratch files of the other processes", (processes - 1) * each, Phase::kRun, Tier::kDisk);
  }
  JobPlan plan{.budget_bytes = budget,
               .minimum_memory_bytes = smallest.smallest_budget(),
               .planned_memory_bytes = ledger.peak(),
               .gpu_budget_bytes = gpu ? gpu->bytes : 0,
               .minimum_gpu_memory_bytes = smallest.smallest_budget(Tier::kGpu),
               .planned_gpu_memory_bytes = ledger.peak(Tier::kGpu),
               .disk_bytes = ledger.peak(Tier::kDisk)};
  for (const Reservation& one : ledger.reservations()) {
    plan.items.push_back(
        {one.name, one.bytes, kHomes[static_cast<size_t>(one.tier)], kPhases[static_cast<size_t>(one.phase)]});
  }
  return plan;
}

JobSummary Resources::close(JobSummary summary, const Stopwatch& since) const {
  summary.total_seconds = since.seconds();
  summary.peak_memory_bytes = gauge.peak_bytes();
  summary.budget_bytes = budget;
  return summary;
}

File Resources::scratch_file() const { return File::temporary(scratch_folder(scratch), File::Caching::kUncached); }

}  // namespace pintpot
