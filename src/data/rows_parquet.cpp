// Parquet, through DuckDB, which is loaded only when such a file is opened.
#include <algorithm>
#include <array>

#include "data/parquet_sizes.h"
#include "data/rows.h"
#include "data/rows_containers.h"
#include "os/memory.h"
#include "os/shared_library.h"
#include "pintpot/error.h"

// The part of DuckDB's stable C interface that is used here. Its package has no header.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
using duckdb_handle = void*;
struct duckdb_result {
  std::array<uint64_t, 6> opaque;
};
struct duckdb_string_t {
  std::array<uint64_t, 2> opaque;
};
int duckdb_create_config(duckdb_handle* config);
int duckdb_set_config(duckdb_handle config, const char* name, const char* value);
void duckdb_destroy_config(duckdb_handle* config);
int duckdb_open_ext(const char* path, duckdb_handle* database, duckdb_handle config, char** error);
void duckdb_close(duckdb_handle* database);
int duckdb_connect(duckdb_handle database, duckdb_handle* connection);
void duckdb_disconnect(duckdb_handle* connection);
int duckdb_query(duckdb_handle connection, const char* query, duckdb_result* result);
int duckdb_prepare(duckdb_handle connection, const char* query, duckdb_handle* statement);
const char* duckdb_prepare_error(duckdb_handle statement);
void duckdb_destroy_prepare(duckdb_handle* statement);
int duckdb_execute_prepared_streaming(duckdb_handle statement, duckdb_result* result);
const char* duckdb_result_error(duckdb_result* result);
uint64_t duckdb_column_count(duckdb_result* result);
const char* duckdb_column_name(duckdb_result* result, uint64_t column);
void duckdb_destroy_result(duckdb_result* result);
duckdb_handle duckdb_fetch_chunk(duckdb_result result);
uint64_t duckdb_data_chunk_get_size(duckdb_handle chunk);
duckdb_handle duckdb_data_chunk_get_vector(duckdb_handle chunk, uint64_t column);
void duckdb_destroy_data_chunk(duckdb_handle* chunk);
void* duckdb_vector_get_data(duckdb_handle vector);
uint32_t duckdb_string_t_length(duckdb_string_t string);
const char* duckdb_string_t_data(duckdb_string_t* string);
}
// NOLINTEND(readability-identifier-naming)

namespace pintpot {
namespace {

// All of DuckDB's code is 53 MiB. Its start-up data stay after it has been closed.
constexpr uint64_t kLibraryBytes = 64 * kMiB;
constexpr uint64_t kRetainedBytes = 8 * kMiB;
/// Reading touches under half of the code, so DuckDB's buffers may use this much of its reservation.
constexpr uint64_t kUntouchedBytes = 24 * kMiB;

constexpr uint64_t kChunkRows = 2048;

/// What DuckDB's buffers need. They hold this chunk and the next, each as pages, as values and as JSON.
uint64_t buffer_bytes_for(const ParquetSizes& sizes, uint64_t chunk_bytes) {
  return 10 * chunk_bytes + sizes.page_bytes + 384 * kKiB * sizes.columns;
}

/// DuckDB has reached the limit that it was given.
struct BuffersAreFull {};

struct DuckDb {
  SharedLibrary library{"pp_duckdb.so"};
  PINTPOT_IMPORT(library, duckdb_create_config);
  PINTPOT_IMPORT(library, duckdb_set_config);
  PINTPOT_IMPORT(library, duckdb_destroy_config);
  PINTPOT_IMPORT(library, duckdb_open_ext);
  PINTPOT_IMPORT(library, duckdb_close);
  PINTPOT_IMPORT(library, duckdb_connect);
  PINTPOT_IMPORT(library, duckdb_disconnect);
  PINTPOT_IMPORT(library, duckdb_query);
  PINTPOT_IMPORT(library, duckdb_prepare);
  PINTPOT_IMPORT(library, duckdb_prepare_error);
  PINTPOT_IMPORT(library, duckdb_destroy_prepare);
  PINTPOT_IMPORT(library, duckdb_execute_prepared_streaming);
  PINTPOT_IMPORT(library, duckdb_result_error);
  PINTPOT_IMPORT(library, duckdb_column_count);
  PINTPOT_IMPORT(library, duckdb_column_name);
  PINTPOT_IMPORT(library, duckdb_destroy_result);
  PINTPOT_IMPORT(library, duckdb_fetch_chunk);
  PINTPOT_IMPORT(library, duckdb_data_chunk_get_size);
  PINTPOT_IMPORT(library, duckdb_data_chunk_get_vector);
  PINTPOT_IMPORT(library, duckdb_destroy_data_chunk);
  PINTPOT_IMPORT(library, duckdb_vector_get_data);
  PINTPOT_IMPORT(library, duckdb_string_t_length);
  PINTPOT_IMPORT(library, duckdb_string_t_data);
};

const DuckDb& duckdb() {
  static const DuckDb functions;
  return functions;
}

/// DuckDB writes NaN and Infinity as Python does, which is not JSON. Such a value serves as text.
decltype(Column::value) value_of(std::string_view json) {
  try {
    return JsonView::checked(json);
  } catch (const InputError&) {
    return json;
  }
}

/// One pass over a file, in which DuckDB's buffers have a limit. Throws BuffersAreFull or InputError.
class ParquetScan {
 public:
  ParquetScan() = default;
  ParquetScan(const ParquetScan&) = delete;

  ~ParquetScan() {
    db_.duckdb_destroy_data_chunk(&chunk_);
    db_.duckdb_destroy_result(&result_);
    db_.duckdb_destroy_prepare(&statement_);
    db_.duckdb_disconnect(&connection_);
    db_.duckdb_close(&database_);
    SharedLibrary::release_pages();
    release_freed_memory();
  }

  void start(const File& file, uint64_t buffer_bytes) {
    duckdb_handle config = nullptr;
    db_.duckdb_create_config(&config);
    const std::string limit = std::format("{}B", buffer_bytes);
    for (const auto& [name, value] : {std::pair{"threads", "1"},
                                      {"memory_limit", limit.c_str()},
                                      {"temp_directory", ""},
                                      {"enable_external_file_cache", "false"},
                                      {"autoinstall_known_extensions", "false"},
                                      {"autoload_known_extensions", "false"}}) {
      db_.duckdb_set_config(config, name, value);
    }
    const bool opened = db_.duckdb_open_ext(nullptr, &database_, config, nullptr) == 0;
    db_.duckdb_destroy_config(&config);
    if (!opened || db_.duckdb_connect(database_, &connection_) != 0) throw Error("cannot start DuckDB");
    // Its buffer does not count the bytes of text, so it would read tens of thousands of rows ahead.
    db_.duckdb_query(connection_, "SET streaming_buffer_size = '1B'; SET disable_parquet_prefetching = true", nullptr);
    // By descriptor, because DuckDB would read wildcards in a name. random() makes it write out a repeated value for
    // each row here, where the limit counts that, and not while it hands the rows over.
    const std::string query = std::format(
        "SELECT coalesce(to_json(CASE WHEN random() < 2 THEN COLUMNS(*) END)::VARCHAR, 'null') "
        "FROM read_parquet('{}')",
        file.descriptor_path());
    if (db_.duckdb_prepare(connection_, query.c_str(), &statement_) != 0) fail(db_.duckdb_prepare_error(statement_));
    if (db_.duckdb_execute_prepared_streaming(statement_, &result_) != 0) fail(db_.duckdb_result_error(&result_));
    if (db_.duckdb_column_count(&result_) > Record::kMaxColumns) {
      throw InputError("there are over {} columns", Record::kMaxColumns);
    }
  }

  /// Rows count from 0, and are asked for in rising order. Returns nothing past the last row.
  std::optional<Record> record(uint64_t row) {
    while (row >= chunk_end_) {
      if (!fetch()) return std::nullopt;
    }
    Record record;
    for (uint64_t c = 0; c < db_.duckdb_column_count(&result_); ++c) {
      const std::string_view json = cell(row - chunk_start_, c);
      record.bytes += json.size();
      record.columns.push_back({db_.duckdb_column_name(&result_, c), value_of(json)});
    }
    return record;
  }

 private:
  bool fetch() {
    db_.duckdb_destroy_data_chunk(&chunk_);
    chunk_ = db_.duckdb_fetch_chunk(result_);
    if (const char* error = db_.duckdb_result_error(&result_)) fail(error);
    chunk_start_ = chunk_end_;
    chunk_end_ += chunk_ == nullptr ? 0 : db_.duckdb_data_chunk_get_size(chunk_);
    return chunk_end_ > chunk_start_;
  }

  std::string_view cell(uint64_t row, uint64_t column) const {
    void* strings = db_.duckdb_vector_get_data(db_.duckdb_data_chunk_get_vector(chunk_, column));
    duckdb_string_t* string = static_cast<duckdb_string_t*>(strings) + row;
    return {db_.duckdb_string_t_data(string), db_.duckdb_string_t_length(*string)};
  }

  [[noreturn]] static void fail(std::string_view cause) {
    if (cause.starts_with("Out of Memory Error")) throw BuffersAreFull();
    throw InputError("this is not a valid Parquet file: {}", cause.substr(0, cause.find('\n')));
  }

  const DuckDb& db_ = duckdb();
  duckdb_handle database_ = nullptr;
  duckdb_handle connection_ = nullptr;
  duckdb_handle statement_ = nullptr;
  duckdb_result result_{};
  duckdb_handle chunk_ = nullptr;
  uint64_t chunk_start_ = 0;
  uint64_t chunk_end_ = 0;
};

/// Declares its memory before allocating it. If the rows prove longer than the footer said, it declares more and scans
/// again, in steps that depend only on the file.
class Parquet final : public Container {
 public:
  explicit Parquet(const std::string& path)
      : name_(path),
        file_(File::open(path)),
        sizes_(parquet_sizes(file_, kChunkRows, ParquetDetail::kHeaders)),
        buffer_bytes_(buffer_bytes_for(sizes_, sizes_.run_bytes)) {}

  ~Parquet() override { file_.drop_cached_pages(); }

  std::string origin() const override { return rows_ == 0 ? name_ : std::format("{} row {}", name_, rows_); }

  ReaderMemory memory() const override { return {kLibraryBytes + kRetainedBytes + buffer_bytes_, kRetainedBytes}; }

  std::optional<Record> next() override {
    while (!is_skipped_) {
      try {
        if (!scan_) start_scan();
        std::optional<Record> record = scan_->record(rows_);
        if (!record) return std::nullopt;
        ++rows_;
        check_size(record->bytes);
        return record;
      } catch (const BuffersAreFull&) {
        scan_.reset();
        grow_buffers();
      }
    }
    return std::nullopt;
  }

 private:
  void grow_buffers() { buffer_bytes_ += buffer_bytes_ + kUntouchedBytes; }

  /// Declares an upper bound on the memory for reading the rest of the file.
  [[noreturn]] void skip_the_rest() {
    is_skipped_ = true;
    sizes_ = parquet_sizes(file_, kChunkRows, ParquetDetail::kContents);
    while (buffer_bytes_ + kUntouchedBytes < buffer_bytes_for(sizes_, sizes_.largest_run_bytes)) grow_buffers();
    throw RecordsSkipped(memory().working_bytes,
                         {std::min(sizes_.row_bytes, 2 * kMaxRecordBytes),
                          std::min(sizes_.row_text_bytes, kMaxRecordBytes), sizes_.total_bytes});
  }

  void start_scan() {
    if (memory().working_bytes > room_bytes) skip_the_rest();
    scan_ = std::make_unique<ParquetScan>();
    scan_->start(file_, buffer_bytes_ + kUntouchedBytes);
  }

  std::string name_;
  File file_;
  ParquetSizes sizes_;
  uint64_t buffer_bytes_;
  bool is_skipped_ = false;
  std::unique_ptr<ParquetScan> scan_;
  uint64_t rows_ = 0;
};

}  // namespace

std::unique_ptr<Container> open_parquet(const std::string& path) {
  std::error_code unknown;
  if (!std::filesystem::is_regular_file(path, unknown)) {
    throw InputError("Parquet is read from its end, so it cannot come through a pipe: name the file");
  }
  return std::make_unique<Parquet>(path);
}

}  // namespace pintpot
