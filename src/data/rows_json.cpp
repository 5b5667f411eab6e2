#include "data/rows_json.h"

#include <optional>

#include "pintpot/error.h"
#include "util/json.h"
#include "util/strings.h"

namespace pintpot {

JsonView::JsonView(std::string_view text) : text_(text.substr(0, text.find_last_not_of(kJsonSpace) + 1)) {
  text_.remove_prefix(text_.find_first_not_of(kJsonSpace));
}

JsonView JsonView::checked(std::string_view text) {
  // The parser would stop at a NUL and skip a byte order mark, and so validate less than the whole text.
  if (text.find('\0') != std::string_view::npos || text.starts_with('\xEF')) throw InputError("not valid JSON");
  walk_json(text, "within the record", [](JsonPath, const Json&) {});
  return JsonView(text);
}

std::string JsonView::string() const {
  if (text_.find('\\') == std::string_view::npos) return std::string(text_.substr(1, text_.size() - 2));
  return std::move(Json::parse(text_).get_ref<std::string&>());
}

void JsonView::for_each_element(FunctionRef<void(JsonView)> visit) const {
  const std::string_view inside = text_.substr(1, text_.size() - 2);
  if (inside.find_first_not_of(kJsonSpace) == std::string_view::npos) return;
  JsonNesting nesting;
  size_t start = 0;
  for (size_t i = 0; i < inside.size(); ++i) {
    if (nesting.outermost() && (inside[i] == ',' || inside[i] == ':')) {
      visit(JsonView(inside.substr(start, i - start)));
      start = i + 1;
    }
    nesting.advance(inside[i]);
  }
  visit(JsonView(inside.substr(start)));
}

void JsonView::for_each_member(FunctionRef<void(JsonView, JsonView)> visit) const {
  std::optional<JsonView> key;
  for_each_element([&](JsonView part) {  // An object's parts are its keys and values in turn.
    if (key) visit(*key, part);
    key = key ? std::nullopt : std::optional(part);
  });
}

std::string first_characters(std::string_view text) {
  size_t end = 40;
  if (text.size() <= end) return std::string(text);
  while (end > 0 && is_continuation(text[end])) --end;
  return std::string(text.substr(0, end)) + "...";
}

}  // namespace pintpot
