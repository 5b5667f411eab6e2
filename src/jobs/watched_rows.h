#pragma once

#include <functional>

#include "pintpot/row.h"

namespace pintpot {

/// Shows `watch` each row on its way to a job, so that room can be made before it is encoded.
class WatchedRows final : public RowSource {
 public:
  WatchedRows(RowSource& rows, std::function<void(const Row&)> watch) : rows_(rows), watch_(std::move(watch)) {}

  std::optional<Row> next() override {
    std::optional<Row> row = rows_.next();
    if (row) watch_(*row);
    return row;
  }
  void limit_records(uint64_t bytes) override { rows_.limit_records(bytes); }
  void default_to(const TunedTemplates& templates) override { rows_.default_to(templates); }
  RowFormat format() const override { return rows_.format(); }
  void close() override { rows_.close(); }
  ReaderMemory memory() const override { return rows_.memory(); }
  std::optional<std::string> local_path() const override { return rows_.local_path(); }

 private:
  RowSource& rows_;
  std::function<void(const Row&)> watch_;
};

}  // namespace pintpot
