#include "call.h"

#include "pintpot/report.h"

namespace pintpot::python {
namespace {

/// Taking the GIL from a busy thread costs 5 ms, so repeated calls take it only this often.
constexpr std::chrono::milliseconds kGilInterval(200);

bool is_due(std::chrono::steady_clock::time_point& next) {
  const auto now = std::chrono::steady_clock::now();
  if (now < next) return false;
  next = now + kGilInterval;
  return true;
}

}  // namespace

nb::str to_python(std::string_view text) {
  PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), text.size(), "replace");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

std::string with_keywords(const Message& message) {
  return message.text([](std::string_view option, std::string_view value) {
    if (value.empty()) return std::format("`{}`", option);
    const bool is_number = value.find_first_not_of("0123456789.e+-") == std::string_view::npos;
    return std::format("{0}={2}{1}{2}", option, value, is_number ? "" : "\"");
  });
}

void read_options(nb::handle given, OptionGroup& group) {
  for (AnyOption* option : group.options()) {
    const nb::object value = given.attr("get")(to_python(option->name));
    if (value.is_none()) continue;
    if (option->type == OptionType::kFlag) {
      option->parse(nb::cast<bool>(value) ? "true" : "false");
    } else if (option->type == OptionType::kList) {
      for (const nb::handle each : value) option->parse(from_python(each));
    } else {
      option->parse(from_python(value));
    }
  }
}

Call::Call(nb::handle call)
    : call_(call), only_plans_(nb::cast<bool>(call.attr("only_plans"))), streams_(!call.attr("on_text").is_none()) {}

void Call::with_gil(const std::function<void()>& body) {
  const nb::gil_scoped_acquire gil;
  try {
    body();
  } catch (nb::python_error& error) {
    if (!defers_exceptions_) throw;
    if (!deferred_) deferred_.emplace(std::move(error));
  }
}

void Call::raise_deferred(const Error* outcome) {
  if (!deferred_) return;
  if (outcome != nullptr) note(outcome->message);  // It says what was saved.
  throw std::move(*deferred_);
}

void Call::poll() {
  if (is_due(next_poll_)) with_gil([&] { call_.attr("poll")(); });
}

void Call::advance(std::string_view task, uint64_t done, uint64_t total, Unit unit) {
  poll();
  if (is_due(next_advance_)) tell("advance", task, done, total, unit == Unit::kBytes);
}

void Call::on_text(std::string_view piece) {
  if (streams_ && !piece.empty()) tell("on_text", piece);
}

void Call::on_answer(const Generation& answer) { report(answer_as_json(answer)); }

void Call::on_preview(const RowPreview& row) { report(preview_as_json(row)); }

void Call::on_step(uint64_t step, uint64_t total_steps, double loss) {
  with_gil([&] { call_.attr("on_step")(step, total_steps, loss); });
}

bool Call::wants_stop() {
  poll();
  return deferred_.has_value();
}

}  // namespace pintpot::python
