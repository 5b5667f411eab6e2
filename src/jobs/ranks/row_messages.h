#pragma once

#include "pintpot/row.h"
#include "runtime/distributed/message.h"

namespace pintpot {

/// Calls `use` with every field of a row, except its rejected side and its origin.
decltype(auto) with_contents(auto& row, const auto& use) {
  return use(row.text, row.prompt, row.messages, row.input_ids, row.completion, row.labels, row.template_variables,
             row.margin, row.is_bare_line, row.is_templated);
}

inline void pack_row(std::string& message, const Row& row) {
  with_contents(row, [&](const auto&... parts) { pack(message, parts...); });
  pack(message, row.origin, row.source_bytes, row.rejected != nullptr);
  if (row.rejected) pack_row(message, *row.rejected);
}

inline Row unpack_row(std::string_view& message) {
  Row row;
  bool is_pair = false;
  with_contents(row, [&](auto&... parts) { unpack(message, parts...); });
  unpack(message, row.origin, row.source_bytes, is_pair);
  if (is_pair) row.rejected = std::make_shared<Row>(unpack_row(message));
  return row;
}

}  // namespace pintpot
