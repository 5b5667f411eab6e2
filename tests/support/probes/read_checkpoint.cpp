// read_checkpoint NAME [OPTION...]: describes a checkpoint in JSON, and what reading it took.
//   adapter, revision=R   what to read
//   brief                 leave out the tensors
//   list, fetch=FILE      also list the repository, or fetch one file if it is there
//   open                  download and open the weights files
//   dump=FILE             also write the tensors' bytes, in the order of their names
#include <fstream>
#include <iostream>
#include <map>

#include "checkpoint/checkpoint.h"
#include "models/family.h"
#include "os/memory.h"
#include "pintpot/error.h"
#include "util/json.h"

using namespace pintpot;

namespace {

using Options = std::map<std::string, std::optional<std::string>>;

struct Recorder : Progress {
  void advance(std::string_view task, uint64_t done, uint64_t total, Unit) override {
    // Few enough to leave the memory figures alone.
    if (events.size() < 200 || done == total) events.push_back({task, done, total});
  }
  void note(const Message& message) override { std::cerr << message.text() << '\n'; }

  Json events = Json::array();
};

/// A line of /proc/self/status, such as "RssFile:", in bytes.
uint64_t status_bytes(std::string_view label) {
  std::ifstream status("/proc/self/status");
  uint64_t kibibytes = 0;
  for (std::string word; status >> word && word != label;) continue;
  status >> kibibytes;
  return kibibytes * kKiB;
}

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
  Recorder progress;
  const auto kind = options.contains("adapter") ? Checkpoint::Kind::kAdapter : Checkpoint::Kind::kModel;
  const Checkpoint checkpoint(locate(name, options["revision"], gguf_architectures(), progress), kind);
  Repository& repository = checkpoint.repository();
  Json result = {{"files", checkpoint.files()},
                 {"count", checkpoint.tensors().size()},
                 {"missing_bytes", checkpoint.missing_bytes()},
                 {"memory_bytes", checkpoint.memory_bytes()},
                 {"working_bytes", repository.working_bytes()},
                 {"retained_bytes", repository.retained_bytes()}};
  if (!options.contains("brief")) {
    for (const auto& [key, tensor] : checkpoint.tensors()) {
      result["tensors"].push_back({key, dtype_name(tensor.dtype), tensor.shape});
    }
  }
  if (options.contains("list")) result["list"] = repository.list();
  if (const auto& file = options["fetch"]) result["fetched"] = repository.fetch_if_present(*file).value_or("");
  if (options.contains("open") || options["dump"]) {
    const std::vector<File> files = checkpoint.open();
    if (options["dump"]) dump(checkpoint, files, *options["dump"]);
  }
  repository.disconnect();
  result["progress"] = progress.events;
  result["resident_bytes"] = status_bytes("VmRSS:");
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
