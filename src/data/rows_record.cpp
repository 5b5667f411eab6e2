#include "data/rows_record.h"

#include <algorithm>

#include "pintpot/error.h"
#include "util/strings.h"

namespace pintpot {
namespace {

std::string_view trimmed(std::string_view text) { return without_space(text, " "); }

template <class Predicate>
const Column* only_match(const std::vector<Column>& columns, Predicate matches) {
  const auto first = std::find_if(columns.begin(), columns.end(), matches);
  if (first == columns.end()) return nullptr;
  if (std::any_of(first + 1, columns.end(), matches))
    throw InputError("`{}` is there twice", first_characters(first->name));
  return &*first;
}

}  // namespace

std::string folded(std::string_view name) { return ascii_lower(std::string(trimmed(name))); }

bool Column::is_text() const {
  const auto* json = std::get_if<JsonView>(&value);
  return !json || json->is_string();
}

bool Column::is_null() const { return !is_text() && std::get<JsonView>(value).is_null(); }

bool Column::is_list() const { return !is_text() && std::get<JsonView>(value).is_array(); }

std::string Column::text() const {
  if (!is_text()) reject("text");
  const auto* json = std::get_if<JsonView>(&value);
  return json ? json->string() : std::string(std::get<std::string_view>(value));
}

JsonView Column::list() const {
  // A table's cell holds a list as JSON.
  if (const auto* cell = std::get_if<std::string_view>(&value)) {
    if (cell->empty()) return JsonView::checked("[]");
    if (trimmed(*cell).starts_with('['))
      return naming(std::format("`{}`", name), [&] { return JsonView::checked(*cell); });
  }
  if (!is_list()) reject("a list");
  return std::get<JsonView>(value);
}

std::string Column::printed() const {
  if (is_text()) return text();
  return is_null() ? "" : std::string(std::get<JsonView>(value).text());
}

void Column::reject(std::string_view expected) const {
  const auto* json = std::get_if<JsonView>(&value);
  throw InputError("`{}` must be {}, but is {}", first_characters(name), expected,
                   first_characters(json ? json->text() : std::get<std::string_view>(value)));
}

Record Record::from_json(JsonView object) {
  if (!object.is_object()) throw InputError("expected a JSON object, found {}", first_characters(object.text()));
  Record record{.bytes = object.text().size()};
  object.for_each_member([&](JsonView key, JsonView value) {
    if (record.columns.size() == kMaxColumns) throw InputError("an object has over {} keys", kMaxColumns);
    record.columns.push_back({key.string(), value});
  });
  return record;
}

const Column* Record::find(std::string_view name) const {
  if (const Column* exact = only_match(columns, [&](const Column& column) { return column.name == name; })) {
    return exact;
  }
  return only_match(columns, [&](const Column& column) {
    return std::ranges::equal(trimmed(column.name), trimmed(name), {}, ascii_lower_char, ascii_lower_char);
  });
}

const Column* Record::filled(std::string_view name) const {
  const Column* column = find(name);
  return column && !column->is_null() ? column : nullptr;
}

const Column& Record::at(std::string_view name) const {
  if (const Column* column = find(name)) return *column;
  throw InputError("there is no `{}`; found {}", name, column_names());
}

std::string Record::column_names() const {
  std::string names;
  for (const Column& column : columns) {
    if (names.size() > 400) return names + ", ...";
    names += std::format("{}`{}`{}", names.empty() ? "" : ", ", first_characters(column.name),
                         column.is_null() ? " (null)" : "");
  }
  return names.empty() ? "nothing" : names;
}

}  // namespace pintpot
