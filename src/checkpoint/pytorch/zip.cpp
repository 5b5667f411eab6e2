#include "checkpoint/pytorch/zip.h"

#include <algorithm>

#include "os/memory.h"
#include "pintpot/error.h"
#include "util/byte_reader.h"
#include "util/strings.h"

namespace pintpot {
namespace {

constexpr std::string_view kMemberSignature = "PK\1\2";
constexpr std::string_view kLocalSignature = "PK\3\4";
constexpr std::string_view kEndSignature = "PK\5\6";
constexpr std::string_view kEnd64Signature = "PK\6\6";
constexpr std::string_view kLocatorSignature = "PK\6\7";
constexpr uint64_t kLocalHeaderBytes = 30;
constexpr uint64_t kLocatorBytes = 20;
constexpr uint64_t kEnd64Bytes = 56;
/// The end record with the longest comment, and the ZIP64 locator before it.
constexpr uint64_t kTailBytes = kLocatorBytes + 22 + 0xffff;
constexpr uint64_t kMaxDirectoryBytes = 64 * kMiB;
constexpr uint64_t kInZip64Field = 0xffffffff;

[[noreturn]] void fail(const Repository& repository, const std::string& name) {
  throw InputError("{} is a truncated or damaged zip file. Download it again", repository.describe(name));
}

void expect(ByteReader& reader, std::string_view signature) {
  if (reader.bytes(signature.size()) != signature) throw ByteReader::Exhausted();
}

struct Directory {
  uint64_t bytes, offset;
};

Directory find_directory(Repository& repository, const std::string& name) {
  const uint64_t size = repository.size(name);
  const std::string tail = repository.read(name, size - std::min(size, kTailBytes), kTailBytes);
  const size_t end = tail.rfind(kEndSignature);
  if (end == std::string::npos) fail(repository, name);
  if (end < kLocatorBytes || !tail.substr(end - kLocatorBytes).starts_with(kLocatorSignature)) {
    ByteReader record(std::string_view(tail).substr(end));
    record.bytes(12);
    return {record.number(4), record.number(4)};
  }
  const uint64_t offset = ByteReader(std::string_view(tail).substr(end - kLocatorBytes + 8)).number(8);
  const std::string bytes = repository.read(name, offset, kEnd64Bytes);
  ByteReader record(bytes);
  expect(record, kEnd64Signature);
  record.bytes(36);
  return {record.number(8), record.number(8)};
}

std::pair<std::string_view, ZipArchive::Member> read_member(ByteReader& reader) {
  expect(reader, kMemberSignature);
  reader.bytes(4);  // Versions
  const bool is_encrypted = reader.number(2) & 1;
  const bool is_compressed = reader.number(2) != 0;
  reader.bytes(8);  // Time and CRC
  uint64_t packed_bytes = reader.number(4), bytes = reader.number(4);
  const uint64_t name_bytes = reader.number(2), extra_bytes = reader.number(2), comment_bytes = reader.number(2);
  reader.bytes(8);  // Disk and attributes
  uint64_t header_offset = reader.number(4);
  const std::string_view name = reader.bytes(name_bytes);
  for (ByteReader extras(reader.bytes(extra_bytes)); extras.remaining() >= 4;) {
    const bool is_zip64 = extras.number(2) == 1;
    ByteReader field(extras.bytes(extras.number(2)));
    for (uint64_t* value : {&bytes, &packed_bytes, &header_offset}) {
      if (is_zip64 && *value == kInZip64Field) *value = field.number(8);
    }
  }
  reader.bytes(comment_bytes);
  return {name, {header_offset, bytes, !is_compressed && !is_encrypted}};
}

}  // namespace

ZipArchive::ZipArchive(Repository& repository, std::string name) : repository_(repository), name_(std::move(name)) {
  try {
    read_directory();
  } catch (const ByteReader::Exhausted&) {
    fail(repository_, name_);
  }
}

void ZipArchive::read_directory() {
  const Directory directory = find_directory(repository_, name_);
  if (directory.bytes > kMaxDirectoryBytes) {
    throw InputError("{}: its zip directory is over the limit of {}", repository_.describe(name_),
                     format_size(kMaxDirectoryBytes));
  }
  const std::string entries = repository_.read(name_, directory.offset, directory.bytes);
  memory_bytes_ = 2 * kTailBytes + entries.size();
  std::vector<uint64_t> starts = {directory.offset};
  for (ByteReader reader(entries); reader.remaining() > 0;) {
    const auto [name, member] = read_member(reader);
    if (member.header_offset >= directory.offset || !members_.emplace(name, member).second) fail(repository_, name_);
    starts.push_back(member.header_offset);
    memory_bytes_ += map_node_bytes<Members>() + heap_bytes(name.size() + 1) + 2 * sizeof(uint64_t);
  }
  std::ranges::sort(starts);
  for (auto& [_, member] : members_) member.end = *std::ranges::upper_bound(starts, member.header_offset);
}

uint64_t ZipArchive::locate(const Members::value_type& entry) const {
  const auto& [name, member] = entry;
  if (!member.is_stored) {
    throw InputError("{}: its member {} is compressed or encrypted, which torch.save never does. Save it again",
                     repository_.describe(name_), excerpt(name));
  }
  const uint64_t offset = zip_data_offset(repository_, name_, member.header_offset);
  if (offset > member.end || member.bytes > member.end - offset) fail(repository_, name_);
  return offset;
}

std::string ZipArchive::read(const Members::value_type& member, uint64_t limit) const {
  if (member.second.bytes > limit) {
    throw InputError("{}: its member {} is over the limit of {}", repository_.describe(name_), excerpt(member.first),
                     format_size(limit));
  }
  return repository_.read(name_, locate(member), member.second.bytes);
}

uint64_t zip_data_offset(Repository& repository, const std::string& name, uint64_t header_offset) {
  const std::string header = repository.read(name, header_offset, kLocalHeaderBytes);
  if (header.size() < kLocalHeaderBytes || !header.starts_with(kLocalSignature)) fail(repository, name);
  ByteReader lengths(std::string_view(header).substr(kLocalHeaderBytes - 4));
  return header_offset + kLocalHeaderBytes + lengths.number(2) + lengths.number(2);
}

}  // namespace pintpot
