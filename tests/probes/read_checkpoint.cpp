// read_checkpoint NAME [adapter] [revision=R] [brief] [open] [dump=FILE]: describes a checkpoint in JSON.
// `open` downloads and opens its files; `dump` also writes its tensors' bytes, in the order of their names.
#include <fstream>
#include <iostream>
#include <map>

#include "base/json.h"
#include "base/memory.h"
#include "checkpoint/checkpoint.h"
#include "pintpot/error.h"

using namespace pintpot;

namespace {

using Options = std::map<std::string, std::optional<std::string>>;

void dump(const Checkpoint& checkpoint, const std::vector<File>& files, const Path& path) {
  std::ofstream out(path, std::ios::binary);
  for (const auto& [_, tensor] : checkpoint.tensors()) {
    if (tensor.bytes == 0) continue;
    const Mapping buffer(covering_bytes(tensor.offset, tensor.bytes));
    const std::byte* bytes = files.at(tensor.file).read_covering(tensor.offset, tensor.bytes, buffer.data());
    out.write(reinterpret_cast<const char*>(bytes), tensor.bytes);
  }
}

Json describe(const std::string& name, Options options) {
  Progress progress;
  const auto kind = options.contains("adapter") ? Checkpoint::Kind::kAdapter : Checkpoint::Kind::kModel;
  const Checkpoint checkpoint(locate(name, options["revision"], progress), kind);
  Json result = {{"files", checkpoint.files()},
                 {"count", checkpoint.tensors().size()},
                 {"missing_bytes", checkpoint.missing_bytes()},
                 {"memory_bytes", checkpoint.memory_bytes()}};
  if (!options.contains("brief")) {
    for (const auto& [key, tensor] : checkpoint.tensors()) {
      result["tensors"].push_back({key, dtype_name(tensor.dtype), tensor.shape});
    }
  }
  if (options.contains("open") || options["dump"]) {
    const std::vector<File> files = checkpoint.open();
    if (options["dump"]) dump(checkpoint, files, *options["dump"]);
  }
  return result;
}

}  // namespace

int main(int argc, char** argv) {
  Options options;
  for (const std::string word : std::span(argv, argc).subspan(2)) {
    options[word.substr(0, word.find('='))] = word.substr(word.find('=') + 1);
  }
  try {
    std::cout << dump_json(describe(argv[1], options)) << '\n';
  } catch (const Error& error) {
    std::cerr << error.what() << '\n';
    return dynamic_cast<const InputError*>(&error) ? 2 : 1;
  }
}
