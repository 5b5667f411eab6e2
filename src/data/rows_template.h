#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "data/rows_record.h"

namespace pintpot {

/// Text with columns' names in braces, such as "Summarize:\n{dialogue}". Understands \n, \t, \\, {{ and }}.
class ColumnTemplate {
 public:
  /// Throws InputError, naming `option`, for a brace with no partner.
  ColumnTemplate(std::string_view pattern, const Message& option);

  /// Throws InputError for a missing column.
  std::string fill(const Record& record) const;
  bool has_columns_in(const Record& record) const;

  const std::vector<std::string>& columns() const { return columns_; }
  /// The literal parts, with one column between each two.
  const std::vector<std::string>& literals() const { return literals_; }

 private:
  std::vector<std::string> literals_{1};
  std::vector<std::string> columns_;
};

}  // namespace pintpot
