#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "data/rows_json.h"

namespace pintpot {

/// A named value. It points into its container's buffer.
struct Column {
  std::string name;
  /// Plain text from an untyped format such as CSV, or else JSON.
  std::variant<std::string_view, JsonView> value;

  bool is_text() const;
  bool is_null() const;
  bool is_list() const;

  /// Each throws InputError if the value is of another type.
  std::string text() const;
  JsonView list() const;
  /// Returns text unchanged, an empty string for null, and anything else as JSON.
  std::string printed() const;

  [[noreturn]] void reject(std::string_view expected) const;
};

/// What every container yields, and all that rows are made from.
struct Record {
  static constexpr size_t kMaxColumns = 1024;

  std::vector<Column> columns;
  uint64_t bytes = 0;

  /// The members of an object. Throws InputError for any other value.
  static Record from_json(JsonView object);

  /// By its exact name, or else ignoring letter case and outer spaces. Throws InputError if two fit equally.
  const Column* find(std::string_view name) const;
  /// As find(), but a null counts as absent: a table exported as JSON has one wherever a row lacked the column.
  const Column* filled(std::string_view name) const;
  /// As find(). Throws InputError, naming the columns that are there.
  const Column& at(std::string_view name) const;

  /// For messages, such as "`id`, `question`".
  std::string column_names() const;
};

/// In lower case, without outer spaces.
std::string folded(std::string_view name);

}  // namespace pintpot
