// rows_probe print FILE: prints each row as a line of JSON.
// rows_probe measure FILE: reads every row, and prints their count and the memory that reading them may take.
// Names of RowFormat's fields and their values may follow.
#include <algorithm>
#include <iostream>

#include "data/rows.h"
#include "pintpot/error.h"
#include "pintpot/row.h"
#include "util/json.h"

namespace pintpot {
namespace {

Json describe(const Row& row) {
  Json fields = Json::object();
  if (row.text) fields["text"] = *row.text;
  if (row.prompt) fields["prompt"] = *row.prompt;
  if (row.messages) fields["messages"] = parse_json(*row.messages, row.origin);
  if (row.input_ids) fields["input_ids"] = *row.input_ids;
  if (row.completion) fields["completion"] = *row.completion;
  if (row.labels) fields["labels"] = *row.labels;
  if (row.template_variables) fields["template_variables"] = parse_json(*row.template_variables, row.origin);
  if (row.rejected) fields["rejected"] = describe(*row.rejected);
  return fields;
}

void probe(std::string_view mode, const std::string& path, const RowFormat& format) {
  const auto source = open_rows(path, format);
  uint64_t count = 0;
  uint64_t largest = 0;
  while (const std::optional<Row> row = source->next()) {
    ++count;
    largest = std::max(largest, row->source_bytes);
    if (mode == "print") std::cout << dump_json(describe(*row)) << '\n' << std::flush;
  }
  if (mode == "measure")
    std::cout << Json{{"rows", count}, {"allowed_bytes", row_reading_bytes(largest) + source->memory().working_bytes}}
              << '\n';
}

}  // namespace
}  // namespace pintpot

int main(int argc, char** argv) {
  if (argc < 3) return 125;
  pintpot::RowFormat format;
  for (pintpot::AnyOption* option : format.options()) {
    for (int i = 3; i + 1 < argc; i += 2) {
      if (argv[i] == option->name) option->parse(argv[i + 1]);
    }
  }
  try {
    pintpot::probe(argv[1], argv[2], format);
  } catch (const pintpot::InputError& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
}
