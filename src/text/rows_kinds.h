#pragma once

#include "pintpot/row.h"
#include "text/rows_record.h"

namespace pintpot {

/// Tells a record's kind by its columns. Throws InputError if it is of none, or malformed.
Row row_from_columns(const Record& record);

/// The `completion` column, which is text or a list of one assistant message.
std::optional<std::string> completion_of(const Record& record);

/// The `tools` and `chat_template_kwargs` columns as one JSON object.
std::optional<std::string> template_variables_of(const Record& record);

}  // namespace pintpot
