#pragma once

#include "checkpoint/pytorch/pickle.h"
#include "checkpoint/weights_header.h"
#include "util/function_ref.h"

namespace pintpot {

/// The memory behind one or more tensors, as a pickle refers to it.
struct Storage {
  std::string_view key;
  DType dtype;
  uint64_t bytes;
};

/// The Unpickler::Allowlist of what torch.save writes for plain tensors.
std::optional<std::string_view> state_dict_global(std::string_view name);

/// Throws InputError, starting with `source`.
Storage read_storage(const PickleValue& reference, const std::string& source);

/// The tensors of a state dict, which may be wrapped under "state_dict", "model" or "module".
/// `place` gives the offset in the file of a storage's bytes, having checked that they are all there.
WeightsHeader read_state_dict(const PickleValue& root, const std::string& source,
                              FunctionRef<uint64_t(const Storage&)> place);

}  // namespace pintpot
