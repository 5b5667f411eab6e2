#include "data/parquet_sizes.h"

#include <algorithm>
#include <array>
#include <bit>
#include <deque>
#include <vector>

#include "data/parquet_pages.h"
#include "pintpot/error.h"
#include "util/function_ref.h"
#include "util/size.h"

namespace pintpot {
namespace {

/// Walks Thrift's compact protocol, in which Parquet keeps its metadata.
class ThriftWalker {
 public:
  /// The path to a value: a byte for each field id, the outermost first.
  using Route = uint64_t;
  /// Is called with each integer, and with 0 at the end of each struct.
  using Visitor = FunctionRef<void(Route, uint64_t value)>;

  /// Throws InputError on reaching `end`.
  ThriftWalker(const File& file, uint64_t offset, uint64_t end) : file_(file), offset_(offset), end_(end) {}

  void walk_struct(Visitor visit, Route route = 0, int depth = 0) {
    uint64_t id = 0;
    for (uint8_t head = byte(); head != 0; head = byte()) {
      id = head >> 4 != 0 ? id + (head >> 4) : varint() >> 1;
      const int type = head & 0xF;
      if (type > kFalse) walk(type, visit, route << 8 | (id & 0xFF), depth + 1);  // A boolean's value is in its type.
    }
    visit(route, 0);
  }

  uint64_t offset() const { return offset_; }

 private:
  enum Type { kTrue = 1, kFalse, kByte, kI16, kI32, kI64, kDouble, kBinary, kList, kSet, kMap, kStruct };
  static constexpr int kMaxDepth = 16;
  static constexpr uint64_t kLargestNumber = uint64_t{1} << 44;

  void walk(int type, Visitor visit, Route route, int depth) {
    if (depth > kMaxDepth || type < kTrue || type == kMap || type > kStruct) throw InputError("not Parquet's Thrift");
    if (type <= kByte) {
      byte();
    } else if (type <= kI64) {
      visit(route, std::min(varint() >> 1, kLargestNumber));
    } else if (type <= kBinary) {
      const uint64_t length = type == kDouble ? 8 : varint();
      offset_ += std::min(length, end_);
    } else if (type == kStruct) {
      walk_struct(visit, route, depth);
    } else {
      const uint8_t head = byte();
      for (uint64_t left = head >> 4 == 15 ? varint() : head >> 4; left > 0; --left) {
        if (offset_ >= end_) throw InputError("cut short");
        walk(head & 0xF, visit, route, depth + 1);
      }
    }
  }

  uint64_t varint() {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const uint8_t next = byte();
      value |= uint64_t{next & 0x7FU} << shift;
      if (next < 0x80) break;
    }
    return value;
  }

  uint8_t byte() {
    if (offset_ >= end_) throw InputError("cut short");
    if (offset_ >= buffer_end_) {
      buffer_start_ = offset_;
      buffer_end_ = std::min(offset_ + buffer_.size(), end_);
      file_.read(offset_, std::span(buffer_).first(buffer_end_ - offset_));
    }
    return std::to_integer<uint8_t>(buffer_[offset_++ - buffer_start_]);
  }

  const File& file_;
  uint64_t offset_;
  uint64_t end_;
  std::array<std::byte, 1024> buffer_{};
  uint64_t buffer_start_ = 0;
  uint64_t buffer_end_ = 0;
};

// Routes through parquet.thrift's FileMetaData, and then its PageHeader.
constexpr ThriftWalker::Route kRowGroup = 0x04, kGroupRows = 0x04'03, kColumn = 0x04'01'03;
constexpr ThriftWalker::Route kField = 0x02, kRepetition = 0x02'03, kChildren = 0x02'05;
constexpr ThriftWalker::Route kValueType = kColumn << 8 | 1, kCodec = kColumn << 8 | 4, kValues = kColumn << 8 | 5;
constexpr ThriftWalker::Route kUnpackedBytes = kColumn << 8 | 6, kPackedBytes = kColumn << 8 | 7;
constexpr ThriftWalker::Route kFirstPage = kColumn << 8 | 9, kDictionaryPage = kColumn << 8 | 11;
constexpr ThriftWalker::Route kTextBytes = kColumn << 16 | 0x10'01;
constexpr ThriftWalker::Route kPageUnpackedBytes = 0x02, kPagePackedBytes = 0x03, kDictionaryHeader = 0x07;
constexpr ThriftWalker::Route kPageValues = 0x05'01, kPageEncoding = 0x05'02;
constexpr ThriftWalker::Route kPageValuesV2 = 0x08'01, kPageEncodingV2 = 0x08'04;
constexpr ThriftWalker::Route kHeaderV2 = 0x08, kDefinitionBytesV2 = 0x08'05, kRepetitionBytesV2 = 0x08'06;

constexpr uint64_t kRequired = 0, kRepeated = 2, kByteArrayType = 6, kUncompressed = 0, kSnappy = 1;
constexpr uint64_t kPlainEncoding = 0, kPlainDictionaryEncoding = 2, kRleDictionaryEncoding = 8;
constexpr uint64_t kDecodedBytesPerValue = 10;
constexpr size_t kMostLeafColumns = 16'384;

constexpr uint64_t kLargestPageRead = 4 * kMiB;

/// A column's list depth, and whether its values can be null.
struct Nesting {
  unsigned lists = 0;
  bool is_optional = false;
};

/// Finds each column's nesting in the schema, which lists a tree of fields depth first.
class Schema {
 public:
  void visit(ThriftWalker::Route route, uint64_t value) {
    if (route == kRepetition) repetition_ = value;
    if (route == kChildren) children_ = value;
    if (route != kField) return;
    while (!open_.empty() && open_.back().second == 0) open_.pop_back();
    Nesting nesting;
    if (!open_.empty()) {
      --open_.back().second;
      const Nesting& parent = open_.back().first;
      nesting = {parent.lists + (repetition_ == kRepeated), parent.is_optional || repetition_ != kRequired};
    }
    if (columns.size() + open_.size() > kMostLeafColumns || nesting.lists > UINT8_MAX)
      throw InputError("too many fields");
    if (children_ > 0) {
      open_.emplace_back(nesting, children_);
    } else {
      columns.push_back(nesting);
    }
    repetition_ = children_ = 0;
  }

  std::vector<Nesting> columns;

 private:
  /// The open groups, each with the number of its fields that are still to come.
  std::vector<std::pair<Nesting, uint64_t>> open_;
  uint64_t repetition_ = 0;
  uint64_t children_ = 0;
};

/// One column of one row group, as the footer describes it.
struct ColumnChunk {
  Nesting nesting;
  bool is_text = false;
  uint64_t codec = kUncompressed;
  uint64_t values = 0;
  uint64_t start = UINT64_MAX;
  uint64_t packed_bytes = 0;
  uint64_t decoded_bytes = 0;
  /// Only newer writers state this size.
  uint64_t text_bytes = 0;
};

struct PageHeader {
  bool is_dictionary = false;
  bool is_v2 = false;
  uint64_t encoding = kPlainEncoding;
  uint64_t values = 0;
  uint64_t unpacked_bytes = 0;
  uint64_t packed_bytes = 0;
  /// Version 2 stores the levels uncompressed, before the values.
  uint64_t repetition_bytes = 0;
  uint64_t definition_bytes = 0;

  bool uses_dictionary() const { return encoding == kPlainDictionaryEncoding || encoding == kRleDictionaryEncoding; }
};

/// Moves `offset` to the next page.
PageHeader read_page_header(const File& file, uint64_t& offset) {
  PageHeader page;
  ThriftWalker walker(file, offset, file.size());
  walker.walk_struct([&](ThriftWalker::Route route, uint64_t value) {
    if (route == kPageUnpackedBytes) page.unpacked_bytes = value;
    if (route == kPagePackedBytes) page.packed_bytes = value;
    if (route == kDictionaryHeader) page.is_dictionary = true;
    if (route == kPageValues || route == kPageValuesV2) page.values = value;
    if (route == kPageEncoding || route == kPageEncodingV2) page.encoding = value;
    if (route == kHeaderV2) page.is_v2 = true;
    if (route == kRepetitionBytesV2) page.repetition_bytes = value;
    if (route == kDefinitionBytesV2) page.definition_bytes = value;
  });
  offset = walker.offset() + page.packed_bytes;
  return page;
}

/// Measures the longest string and the longest list in a column, if its pages can be decoded.
class ColumnContents {
 public:
  ColumnContents(const ColumnChunk& column, ParquetDetail detail)
      : is_known(detail == ParquetDetail::kContents && column.codec <= kSnappy), column_(column) {}

  /// The page's contents end at `end`.
  void add(const File& file, const PageHeader& page, uint64_t end) {
    const bool has_strings = column_.is_text && !page.uses_dictionary();
    if (!has_strings && (page.is_dictionary || column_.nesting.lists == 0)) return;
    is_known &= std::max(page.packed_bytes, page.unpacked_bytes) <= kLargestPageRead && end <= file.size() &&
                (!has_strings || page.encoding == kPlainEncoding);
    if (!is_known) return;
    std::string stored(page.packed_bytes, '\0');
    file.read(end - stored.size(), std::as_writable_bytes(std::span(stored)));
    try {
      measure(page, stored, has_strings);
    } catch (const InputError&) {
      is_known = false;
    } catch (const ByteReader::Exhausted&) {
      is_known = false;
    }
  }

  bool is_known;
  uint64_t longest_string = 0;
  LongestList longest_list;

 private:
  void measure(const PageHeader& page, std::string_view stored, bool has_strings) {
    const uint64_t level_bytes = page.repetition_bytes + page.definition_bytes;
    if (level_bytes > std::min<uint64_t>(stored.size(), page.unpacked_bytes)) throw InputError("too many levels");
    std::string_view repetitions = stored.substr(0, page.repetition_bytes);
    std::string_view values = stored.substr(level_bytes);
    std::string unpacked;
    // Version 2 leaves a page uncompressed if compression gains nothing.
    if (column_.codec == kSnappy && !(page.is_v2 && page.packed_bytes == page.unpacked_bytes)) {
      values = unpacked = unpack_snappy(values, page.unpacked_bytes - level_bytes);
    }
    const auto [lists, is_optional] = page.is_dictionary ? Nesting() : column_.nesting;
    ByteReader reader(values);
    const auto take_sized = [&] { return reader.bytes(reader.number(4)); };
    if (!page.is_v2 && lists > 0) repetitions = take_sized();
    if (!page.is_v2 && is_optional) take_sized();
    if (lists > 0) longest_list.add(ByteReader(repetitions), std::bit_width(lists), page.values);
    while (has_strings && reader.remaining() > 0)
      longest_string = std::max<uint64_t>(longest_string, take_sized().size());
  }

  const ColumnChunk& column_;
};

/// The largest total size of the pages that hold any `run` consecutive values.
class LargestRun {
 public:
  explicit LargestRun(uint64_t run) : run_(run) {}

  void add(uint64_t values, uint64_t bytes) {
    constexpr size_t kMostPages = 4096;
    while (!pages_.empty() && (values_ - pages_.front().first >= run_ || pages_.size() == kMostPages)) {
      values_ -= pages_.front().first;
      bytes_ -= pages_.front().second;
      pages_.pop_front();
    }
    pages_.emplace_back(values, bytes);
    values_ += values;
    largest = std::max(largest, bytes_ += bytes);
  }

  uint64_t largest = 0;

 private:
  uint64_t run_;
  std::deque<std::pair<uint64_t, uint64_t>> pages_;
  uint64_t values_ = 0;
  uint64_t bytes_ = 0;
};

void add_column(const File& file, const ColumnChunk& column, uint64_t rows, uint64_t run_rows, ParquetDetail detail,
                ParquetSizes& group) {
  const auto in_a_run = [&](uint64_t all) { return rows > run_rows ? all / rows * run_rows : all; };
  const uint64_t run_values = rows > run_rows ? ceil_div(column.values, rows) * run_rows : column.values;
  LargestRun runs(run_values);
  ColumnContents contents(column, detail);
  uint64_t dictionary = 0, plain_bytes = 0, largest_page = 0, most_values = 0;
  for (uint64_t offset = column.start; offset - column.start < column.packed_bytes;) {
    const PageHeader page = read_page_header(file, offset);
    contents.add(file, page, offset);
    if (most_values == 0) group.page_bytes += page.packed_bytes + page.unpacked_bytes;
    most_values = std::max(most_values, page.values);
    if (page.is_dictionary) dictionary = page.unpacked_bytes;
    if (!page.uses_dictionary()) largest_page = std::max(largest_page, page.unpacked_bytes);
    if (!page.uses_dictionary() && !page.is_dictionary) plain_bytes += page.unpacked_bytes;
    if (!page.is_dictionary) runs.add(page.values, page.unpacked_bytes + kDecodedBytesPerValue * page.values);
  }

  const uint64_t decoded = column.decoded_bytes + kDecodedBytesPerValue * column.values;
  const uint64_t looked_up = column.text_bytes - std::min(column.text_bytes, plain_bytes);
  const auto from_dictionary = [&](uint64_t values) {
    return std::max(dictionary, static_cast<uint64_t>(std::min<double>(looked_up, 1.0 * values * dictionary)));
  };
  ++group.columns;
  group.run_bytes += in_a_run(decoded);
  group.largest_run_bytes += std::max(in_a_run(decoded), runs.largest + from_dictionary(run_values));
  group.total_bytes += decoded;

  // Every row has a value, if only a null. Text grows by JSON escapes in a message, and by keys too in a list.
  const uint64_t row_values = contents.is_known
                                  ? contents.longest_list.values()
                                  : std::min(most_values, column.values - std::min(column.values, rows) + 1);
  const uint64_t listed = 2 * kDecodedBytesPerValue * row_values;
  uint64_t values_bytes = column.is_text ? std::max(largest_page, from_dictionary(row_values)) : 0;
  if (contents.is_known) values_bytes = std::min(values_bytes, row_values * contents.longest_string);
  const uint64_t text = column.is_text && row_values > 1 ? 2 * values_bytes + listed : values_bytes + values_bytes / 4;
  group.row_text_bytes += text;
  group.row_bytes += 2 * text + listed;
}

ParquetSizes sizes_in_footer(const File& file, uint64_t footer, uint64_t run_rows, ParquetDetail detail) {
  Schema schema;
  ParquetSizes largest;
  std::vector<ColumnChunk> columns;
  ColumnChunk column;
  uint64_t rows = 0;
  ThriftWalker(file, footer, file.size()).walk_struct([&](ThriftWalker::Route route, uint64_t value) {
    schema.visit(route, value);
    if (route == kCodec) column.codec = value;
    if (route == kGroupRows) rows = value;
    if (route == kValueType) column.is_text = value == kByteArrayType;
    if (route == kValues) column.values = value;
    if (route == kPackedBytes) column.packed_bytes = value;
    if (route == kTextBytes) column.text_bytes = value;
    if (route == kUnpackedBytes || route == kTextBytes) column.decoded_bytes = std::max(column.decoded_bytes, value);
    // Some writers say with a 0 that there is no dictionary.
    if ((route == kFirstPage || route == kDictionaryPage) && value > 0) column.start = std::min(column.start, value);
    if (route == kColumn) {
      if (columns.size() == schema.columns.size()) throw InputError("more columns than the schema has");
      column.nesting = schema.columns[columns.size()];
      columns.push_back(std::exchange(column, {}));
    }
    if (route != kRowGroup) return;
    ParquetSizes group;
    for (const ColumnChunk& chunk : std::exchange(columns, {})) add_column(file, chunk, rows, run_rows, detail, group);
    if (detail == ParquetDetail::kContents) file.drop_cached_pages();
    for (const auto size :
         {&ParquetSizes::columns, &ParquetSizes::page_bytes, &ParquetSizes::run_bytes, &ParquetSizes::largest_run_bytes,
          &ParquetSizes::row_text_bytes, &ParquetSizes::row_bytes}) {
      largest.*size = std::max(largest.*size, group.*size);
    }
    largest.total_bytes += group.total_bytes;
  });
  return largest;
}

}  // namespace

ParquetSizes parquet_sizes(const File& file, uint64_t run_rows, ParquetDetail detail) {
  constexpr uint64_t kTailBytes = 8;  // The footer's length, and "PAR1".
  if (file.size() < kTailBytes) return {};
  uint32_t footer_bytes = 0;
  file.read(file.size() - kTailBytes, std::as_writable_bytes(std::span(&footer_bytes, 1)));
  try {
    return sizes_in_footer(file, file.size() - kTailBytes - footer_bytes, run_rows, detail);
  } catch (const InputError&) {
    return {};  // DuckDB will name the fault when it reads the file.
  }
}

}  // namespace pintpot
