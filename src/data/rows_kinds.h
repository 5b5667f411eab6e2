#pragma once

#include "data/rows_record.h"
#include "pintpot/row.h"

namespace pintpot {

/// Infers a record's kind from its columns. Throws InputError if they are not recognized, or are malformed.
Row row_from_columns(const Record& record);

/// Whether a record has a prompt, an instruction or messages, which an answer from a template can follow.
bool holds_question(const Record& record);
/// The record's prompt, instruction or messages, without an answer. Throws InputError if it has none.
Row question_from_columns(const Record& record);
/// `question` with the record's `completion`, or its `chosen` and `rejected`, if it has them.
Row answered_from_columns(Row question, const Record& record);

Row preference_of(Row chosen, Row rejected);
Row preference_of(const Row& question, std::string chosen, std::string rejected);
/// The pair with the record's `margin`, if it has one.
Row with_margin(Row pair, const Record& record);

/// The `tools` and `chat_template_kwargs` columns as one JSON object.
std::optional<std::string> template_variables_of(const Record& record);

}  // namespace pintpot
