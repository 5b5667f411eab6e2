#include "text/jinja/arguments.h"

#include <algorithm>

namespace pintpot::jinja {

Arguments Arguments::after(size_t count) const {
  if (positional.size() < count) fail("an argument is missing");
  return {positional.subspan(count), named};
}

void Arguments::match(std::span<Argument> parameters) const {
  if (positional.size() > parameters.size()) fail("a call has too many arguments");
  for (size_t i = 0; i < positional.size(); ++i) parameters[i].value = &positional[i];
  for (const auto& [name, value] : named) {
    const auto parameter = std::ranges::find(parameters, name.as_text(), &Argument::name);
    if (parameter == parameters.end() || parameter->value) fail("unexpected argument '", name.as_text(), "'");
    parameter->value = &value;
  }
}

}  // namespace pintpot::jinja
