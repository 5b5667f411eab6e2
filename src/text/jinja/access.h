#pragma once

#include "text/jinja/value.h"

// Attribute, item and slice access. A missing member is undefined, but access to an undefined value fails.
namespace pintpot::jinja {

/// `object.name`: a method if there is one, else an item. `name` must outlive the rendering.
Value get_attribute(const Value& object, std::string_view name);

/// `object[key]`: an item if there is one, else a method.
Value get_item(const Value& object, const Value& key);

/// `object[start:stop:step]`, with none for a part that is left out.
Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step);

}  // namespace pintpot::jinja
