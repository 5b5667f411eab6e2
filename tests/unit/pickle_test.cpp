#include "checkpoint/pytorch/pickle.h"

#include <gtest/gtest.h>

#include <random>

#include "checkpoint/pytorch/state_dict.h"
#include "pintpot/error.h"

namespace pintpot {
namespace {

using namespace std::string_view_literals;

// OrderedDict([["w", tensor]]), as Python 2 wrote it: a transposed [2, 3] from element 1 of a storage of 7 floats.
constexpr auto kStateDict =
    "\x80\2ccollections\nOrderedDict\nq\0]](U\1wctorch._utils\n_rebuild_tensor_v2\n"
    "((U\7storagectorch\nFloatStorage\nU\1kU\3cpu\x8a\1\7NtQK\1K\2K\3\x86K\1K\2\x86\x89h\0)RtRea\x85R."sv;

WeightsHeader read(std::string_view pickle) {
  Unpickler unpickler(pickle, "test", state_dict_global);
  return read_state_dict(unpickler.load(), "test", [](const Storage&) { return uint64_t{100}; });
}

int64_t integer(std::string_view pickle) { return Unpickler(pickle, "test", state_dict_global).load().number; }

TEST(Pickle, ReadsAStateDictFromPython2) {
  const WeightsHeader header = read(kStateDict);
  const StoredTensor& tensor = header.tensors.at("w");
  EXPECT_EQ(tensor.shape, (Shape{2, 3}));
  EXPECT_EQ(tensor.offset, 104);
  EXPECT_EQ(tensor.bytes, 24);
  EXPECT_EQ(header.strides.at("w"), (Shape{1, 2}));
}

TEST(Pickle, IntegersKeepTheirSigns) {
  EXPECT_EQ(integer("M\xff\xff."), 65535);
  EXPECT_EQ(integer("J\xfe\xff\xff\xff."), -2);
  EXPECT_EQ(integer("\x8a\0."sv), 0);
  EXPECT_EQ(integer("\x8a\2\0\x80."sv), -32768);
  EXPECT_EQ(integer("\x8a\5\0\0\0\x80\0."sv), int64_t{1} << 31);
}

TEST(Pickle, DamageIsRefusedOrLeavesTensorsInsideTheirStorage) {
  std::mt19937 random(1);
  int refused = 0;
  for (int trial = 0; trial < 20'000; ++trial) {
    std::string pickle(kStateDict);
    for (int i = 0; i <= trial % 3; ++i) pickle[random() % pickle.size()] = kStateDict[random() % kStateDict.size()];
    try {
      Unpickler unpickler(pickle, "test", state_dict_global);
      uint64_t storage_bytes = 0;
      const WeightsHeader header = read_state_dict(unpickler.load(), "test", [&](const Storage& storage) {
        storage_bytes = storage.bytes;
        return uint64_t{0};
      });
      for (const auto& [name, tensor] : header.tensors) {
        EXPECT_LE(tensor.offset + (header.strides.contains(name) ? 4 : tensor.bytes), storage_bytes);
      }
    } catch (const InputError&) {
      ++refused;
    } catch (const ByteReader::Exhausted&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 10'000);
  EXPECT_LT(refused, 20'000);
}

}  // namespace
}  // namespace pintpot
