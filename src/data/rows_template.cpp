#include "data/rows_template.h"

#include <algorithm>
#include <array>
#include <utility>

#include "pintpot/error.h"

namespace pintpot {

ColumnTemplate::ColumnTemplate(std::string_view pattern, const Message& option) {
  using Escape = std::pair<std::string_view, char>;
  constexpr auto kEscapes =
      std::to_array<Escape>({{"\\n", '\n'}, {"\\t", '\t'}, {"\\\\", '\\'}, {"{{", '{'}, {"}}", '}'}});
  while (!pattern.empty()) {
    const auto escape = std::ranges::find(kEscapes, pattern.substr(0, 2), &Escape::first);
    if (escape != kEscapes.end()) {
      literals_.back() += escape->second;
      pattern.remove_prefix(2);
    } else if (pattern.front() != '{' && pattern.front() != '}') {
      literals_.back() += pattern.front();
      pattern.remove_prefix(1);
    } else {
      const size_t close = pattern.find_first_of("{}", 1);
      if (pattern.front() == '}' || close == std::string_view::npos || close == 1 || pattern[close] != '}') {
        throw InputError("{}: expected {{column}} at '{}'; write a brace twice to mean the brace itself", option,
                         first_characters(pattern));
      }
      columns_.emplace_back(pattern.substr(1, close - 1));
      literals_.emplace_back();
      pattern.remove_prefix(close + 1);
    }
  }
}

std::string ColumnTemplate::fill(const Record& record) const {
  std::string text = literals_.front();
  for (size_t i = 0; i < columns_.size(); ++i) text.append(record.at(columns_[i]).printed()).append(literals_[i + 1]);
  return text;
}

bool ColumnTemplate::has_columns_in(const Record& record) const {
  return std::ranges::all_of(columns_, [&](const std::string& name) { return record.find(name) != nullptr; });
}

}  // namespace pintpot
