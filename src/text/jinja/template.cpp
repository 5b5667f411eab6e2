#include "text/jinja/template.h"

#include "pintpot/error.h"
#include "text/jinja/strings.h"
#include "util/size.h"
#include "util/strings.h"

namespace pintpot::jinja {
namespace {

constexpr Meter::Limits kParsingLimits{.bytes = Template::kMaxParsingBytes, .steps = 50'000'000, .depth = 100};

/// Drops a byte order mark and one final newline, and ends every line with \n.
Text normalize(std::string_view source) {
  if (source.size() > Template::kMaxSourceBytes) {
    fail("the template passes its limit of ", format_size(Template::kMaxSourceBytes), " of text");
  }
  if (source.starts_with(kByteOrderMark)) take_first(source);
  Text text;
  text.reserve(source.size());
  while (!source.empty()) {
    const std::string_view character = take_first(source);
    if (code_point(character) < 0) fail("the template is not UTF-8");
    if (character != "\r") {
      text += character;
    } else if (!source.starts_with('\n')) {
      text += '\n';
    }
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

template <class Work>
auto naming_failures(const std::string& origin, const Work& work) {
  try {
    return work();
  } catch (const FailureAt& failure) {
    throw InputError("{}, line {}: {}", origin, failure.line, failure.what());
  } catch (const Failure& failure) {
    throw InputError("{}: {}", origin, failure.what());
  }
}

}  // namespace

Template::Template(std::string_view source, std::string origin) : origin_(std::move(origin)) {
  memory_bytes_ = naming_failures(origin_, [&] {
    Meter meter(kParsingLimits);
    parse(program_.texts.emplace_front(normalize(source)), program_);
    resolve_names(program_);
    return meter.peak_bytes();
  });
}

std::string Template::render(Meter::Limits limits, FunctionRef<void(Dict&)> define) const {
  return naming_failures(origin_, [&] {
    Meter meter(limits);
    Dict variables;
    define(variables);
    const Text text = evaluate(program_, variables);
    Meter::allocate(text.size());
    return std::string(text);
  });
}

}  // namespace pintpot::jinja
