#include "os/machine.h"

#include <gtest/gtest.h>

#include <format>
#include <fstream>

namespace pintpot {
namespace {

/// A made-up /proc and /sys, on a machine with 8 GiB available.
class MachineFiles : public testing::Test {
 protected:
  MachineFiles() { write("proc/meminfo", "MemTotal: 16777216 kB\nMemFree: 1024 kB\nMemAvailable:    8388608 kB\n"); }
  ~MachineFiles() override { std::filesystem::remove_all(root_); }

  void write(const Path& name, const std::string& text) const {
    std::filesystem::create_directories((root_ / name).parent_path());
    std::ofstream(root_ / name) << text;
  }

  const Path root_ = Path(testing::TempDir()) / std::format("pintpot-machine-{}", getpid());
};

TEST_F(MachineFiles, CountsReclaimableCacheAsFree) { EXPECT_EQ(available_memory(root_), 8 * kGiB); }

TEST_F(MachineFiles, HeedsTheTightestVersion2Limit) {
  write("proc/self/cgroup", "0::/jobs/mine\n");
  write("sys/fs/cgroup/jobs/mine/memory.max", "max\n");
  EXPECT_EQ(available_memory(root_), 8 * kGiB);
  write("sys/fs/cgroup/jobs/memory.max", "1000\n");
  write("sys/fs/cgroup/jobs/memory.current", "900\n");
  write("sys/fs/cgroup/jobs/memory.stat", "anon 300\nfile 600\nshmem 100\ninactive_file 400\nactive_file 100\n");
  EXPECT_EQ(available_memory(root_), 600U);
  write("sys/fs/cgroup/jobs/mine/memory.high", "500\n");
  EXPECT_EQ(available_memory(root_), 500U);
}

TEST_F(MachineFiles, HeedsAVersion1LimitAsAContainerSeesIt) {
  write("proc/self/cgroup", "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  EXPECT_EQ(available_memory(root_), 8 * kGiB);
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "2000\n");
  write("sys/fs/cgroup/memory/memory.usage_in_bytes", "1500\n");
  write("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 700\ntotal_active_file 300\n");
  EXPECT_EQ(available_memory(root_), 1500U);
}

TEST_F(MachineFiles, KeepsThreadsWithinTheShareOfTime) {
  write("proc/self/cgroup", "0::/\n");
  write("sys/fs/cgroup/cpu.max", "50000 100000\n");
  EXPECT_EQ(default_threads(root_), 1U);
}

}  // namespace
}  // namespace pintpot
