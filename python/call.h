#pragma once

#include <nanobind/nanobind.h>

#include <chrono>
#include <optional>
#include <string>

#include "pintpot/model.h"

namespace pintpot::python {

namespace nb = nanobind;

/// Bytes that are not UTF-8, as a path may hold, become U+FFFD.
nb::str to_python(std::string_view text);
inline std::string from_python(nb::handle bytes) {
  const auto checked = nb::cast<nb::bytes>(bytes);
  return {checked.c_str(), checked.size()};
}

/// With options spelled as keywords.
std::string with_keywords(const Message& message);

/// Sets a group's options from a dict that _options.py has checked. Keys of other groups are ignored.
void read_options(nb::handle given, OptionGroup& group);

template <class Options>
Options options_from(nb::handle given) {
  Options options;
  read_options(given, options);
  return options;
}

/// The C++ side of _workspace.Call. It is constructed with the GIL held, and the job calls it without the GIL.
class Call final : public Progress, public GenerationListener, public TrainingListener {
 public:
  explicit Call(nb::handle call);

  template <class Options>
  Options options() const {
    return options_from<Options>(call_.attr("options"));
  }
  bool only_plans() const { return only_plans_; }

  /// Lets Python run its signal handlers, at a limited rate.
  void poll();
  /// Passes one line of JSON results to Python.
  void report(std::string_view line) { tell("on_line", line); }
  /// Raises the Python exception that stopped training, if there is one. Needs the GIL.
  void raise_deferred(const Error* outcome);

  void advance(std::string_view task, uint64_t done, uint64_t total, Unit unit) override;
  void note(const Message& message) override { tell("note", with_keywords(message)); }

  void on_text(std::string_view piece) override;
  void on_answer(const Generation& answer) override;

  void on_preview(const RowPreview& row) override;
  void on_start() override { defers_exceptions_ = true; }
  void on_step(uint64_t step, uint64_t total_steps, double loss) override;
  void on_report(const TrainingReport& step) override { report(step.as_json()); }
  bool wants_stop() override;

 private:
  template <class... Args>
  void tell(const char* method, std::string_view text, Args... args) {
    with_gil([&] { call_.attr(method)(to_python(text), args...); });
  }
  void with_gil(const std::function<void()>& body);

  using Clock = std::chrono::steady_clock;

  nb::handle call_;
  bool only_plans_;
  bool streams_;
  Clock::time_point next_poll_;
  Clock::time_point next_advance_;
  bool defers_exceptions_ = false;
  std::optional<nb::python_error> deferred_;
};

}  // namespace pintpot::python
