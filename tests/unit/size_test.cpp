#include "util/size.h"

#include <gtest/gtest.h>

#include "pintpot/error.h"

namespace pintpot {

TEST(Size, ReadsEverySpelling) {
  EXPECT_EQ(parse_size("512MiB"), 512 * kMiB);
  EXPECT_EQ(parse_size("4G"), 4 * kGiB);
  EXPECT_EQ(parse_size("1.5gb"), 1'500'000'000U);
  EXPECT_EQ(parse_size("2 GiB"), 2 * kGiB);
  EXPECT_EQ(parse_size("123456789"), 123456789U);
}

TEST(Size, RefusesWhatIsNoSize) {
  for (const char* text : {"", "G", "-1G", "0", "4X", "1,5G", "nan", "inf", "1e30", "4GiBs"}) {
    EXPECT_THROW(parse_size(text), InputError) << text;
  }
}

TEST(Size, PrintsThreeDigits) {
  EXPECT_EQ(format_size(64 * kMiB), "64 MiB");
  EXPECT_EQ(format_size(1'700'000'000), "1.58 GiB");
  EXPECT_EQ(format_size(12), "12 B");
}

}  // namespace pintpot
