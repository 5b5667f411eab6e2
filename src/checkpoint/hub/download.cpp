#include "checkpoint/hub/download.h"

#include <thread>

#include "os/digest.h"
#include "os/file_appender.h"
#include "os/file_lock.h"
#include "pintpot/error.h"
#include "util/strings.h"

namespace pintpot {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::milliseconds kLockPollingInterval{100};

/// The etag is the SHA-256 of a large file or git's hash of a small one. A mirror's may be neither.
class EtagCheck {
 public:
  explicit EtagCheck(const RemoteFile& file) : etag_(file.etag) {
    if (is_hexadecimal(etag_, 64)) digest_.emplace(Digest::Algorithm::kSha256);
    if (is_hexadecimal(etag_, 40)) {
      const std::string prefix = std::format("blob {}", file.size) + '\0';
      digest_.emplace(Digest::Algorithm::kSha1).add(std::as_bytes(std::span(prefix)));
    }
  }

  void add(std::span<const std::byte> bytes) {
    if (digest_) digest_->add(bytes);
  }

  void add_start_of(const File& file, uint64_t size) {
    const Mapping buffer(FileAppender::kBlockBytes);
    for (uint64_t offset = 0; offset < size; offset += buffer.size()) {
      const std::span block(buffer.data(), std::min(buffer.size(), size - offset));
      file.read(offset, block);
      add(block);
    }
  }

  bool passes() { return !digest_ || digest_->finish() == etag_; }

 private:
  std::string etag_;
  std::optional<Digest> digest_;
};

}  // namespace

Download::Download(const HubCache& cache, RemoteFile file)
    : cache_(cache),
      file_(std::move(file)),
      blob_(cache.blobs() / file_.etag),
      partial_(cache.blobs() / (file_.etag + HubCache::kPartialExtension)),
      task_("Downloading " + file_.name) {}

bool Download::has_blob() const {
  std::error_code absent;
  return fs::file_size(blob_, absent) == file_.size && !absent;
}

uint64_t Download::resumable_bytes() const {
  std::error_code absent;
  const uint64_t size = fs::file_size(partial_, absent);
  return absent ? 0 : round_down(std::min(size, file_.size), kIoAlignment);
}

uint64_t Download::missing_bytes() const { return has_blob() ? 0 : file_.size - resumable_bytes(); }

// The last byte is reported only after the hash is checked, because it ends the progress task.
void Download::report(Progress& progress, uint64_t done) const {
  if (done < file_.size) progress.advance(task_, done, file_.size, Progress::Unit::kBytes);
}

bool Download::transfer(HubRemote& remote, Progress& progress) const {
  uint64_t done = resumable_bytes();
  report(progress, done);
  const File partial = File::create(partial_, File::Caching::kUncached);
  EtagCheck check(file_);
  check.add_start_of(partial, done);

  FileAppender appender(partial, done, [&](std::span<const std::byte> block) { check.add(block); });
  uint64_t reported = done;
  remote.read(file_, done, file_.size, [&](std::string_view bytes) {
    appender.append(std::as_bytes(std::span(bytes)));
    done += bytes.size();
    if (done - reported >= 256 * kKiB) report(progress, reported = done);
  });
  appender.finish();
  partial.sync();
  return check.passes();
}

void Download::make_blob(HubRemote& remote, Progress& progress) const {
  // Tries twice, because the damage may be in a partial file from an earlier run.
  for (int tries = 0; !has_blob(); ++tries) {
    if (tries == 2) throw Error("cannot download {}: two downloads did not match the hash {}", file_.url, file_.etag);
    std::error_code error;
    if (transfer(remote, progress)) {
      fs::rename(partial_, blob_, error);
    } else {
      fs::remove(partial_, error);
    }
    if (error && !has_blob()) throw Error("cannot write {}: {}", blob_.string(), error.message());
  }
}

void Download::run(HubRemote& remote, const std::string& commit, Progress& progress) const {
  const bool had_blob = has_blob();
  FileLock lock(cache_.lock(file_.etag));
  while (!lock.try_lock()) {
    if (!had_blob) report(progress, resumable_bytes());
    std::this_thread::sleep_for(kLockPollingInterval);
  }
  if (std::error_code absent; !fs::is_regular_file(cache_.snapshot(commit) / file_.name, absent)) {
    make_blob(remote, progress);
    cache_.link(commit, file_);
  }
  if (!had_blob) progress.advance(task_, file_.size, file_.size, Progress::Unit::kBytes);
}

}  // namespace pintpot
