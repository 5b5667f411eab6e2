#include "os/machine.h"

namespace pintpot {

std::unique_ptr<ScratchFile> ScratchFile::create(const std::optional<std::string>& folder) {
  struct OnDisk final : ScratchFile {
    explicit OnDisk(File opened) : file(std::move(opened)) {}
    void read(uint64_t offset, std::span<char> to) const override { file.read(offset, std::as_writable_bytes(to)); }
    void write(uint64_t offset, std::string_view from) override { file.write(offset, std::as_bytes(std::span(from))); }
    void drop_cached_pages() const override { file.drop_cached_pages(); }

    File file;
  };
  try {
    return std::make_unique<OnDisk>(File::temporary(scratch_folder(folder)));
  } catch (const InputError& error) {
    throw Error(error.fields, "{}", error.message);  // A server must not blame its client.
  }
}

}  // namespace pintpot
