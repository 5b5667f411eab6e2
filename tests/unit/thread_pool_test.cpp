#include "util/thread_pool.h"

#include <gtest/gtest.h>

#include <algorithm>

namespace pintpot {

TEST(ThreadPool, RunsEachTaskOnceInJobAfterJob) {
  ThreadPool pool(4);
  for (size_t job = 0; job < 2000; ++job) {
    std::vector<int> runs(job % 9);
    pool.run(runs.size(), [&](size_t index, size_t) { ++runs[index]; });
    ASSERT_EQ(std::ranges::count(runs, 1), std::ssize(runs));
  }
}

TEST(ThreadPool, PassesAFailureOnAndStaysUsable) {
  ThreadPool pool(3);
  EXPECT_THROW(pool.run(8,
                        [](size_t index, size_t) {
                          if (index == 5) throw std::range_error("five");
                        }),
               std::range_error);
  std::atomic<size_t> covered = 0;
  pool.run_ranges(1000, 7, [&](size_t begin, size_t end) { covered += end - begin; });
  EXPECT_EQ(covered, 1000U);
}

}  // namespace pintpot
