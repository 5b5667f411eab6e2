#pragma once

#include <nanobind/nanobind.h>

#include <chrono>
#include <optional>
#include <string>

#include "os/environment.h"
#include "pintpot/model.h"
#include "setup/files/path_options.h"

namespace pintpot::python {

namespace nb = nanobind;

/// Bytes that are not UTF-8, as a path may hold, become U+FFFD.
nb::str to_python(std::string_view text);
inline std::string from_python(nb::handle bytes) {
  const auto checked = nb::cast<nb::bytes>(bytes);
  return {checked.c_str(), checked.size()};
}

/// Options from a dict that _options.py has checked. Keys of other groups are passed over.
template <class Options>
Options options_from(nb::handle given) {
  Options options;
  options.declare([&]<class Field>(std::string_view names, Field& field, const char* /*help*/) {
    const std::string_view name = names.substr(0, names.find(','));
    const nb::object value = given.attr("get")(to_python(name));
    if (value.is_none()) return;
    [[maybe_unused]] const auto text_of = [&](nb::handle text) {
      return names_a_path(name) ? expand_home(from_python(text)) : from_python(text);
    };
    if constexpr (std::is_same_v<Field, bool>) {
      field = nb::cast<bool>(value);
    } else if constexpr (std::is_same_v<Field, std::vector<std::string>>) {
      for (const nb::handle each : value) field.push_back(text_of(each));
    } else if constexpr (std::is_arithmetic_v<typename Field::value_type>) {
      field = nb::cast<typename Field::value_type>(value);
    } else {
      field = text_of(value);
    }
  });
  return options;
}

/// One job's side of _workspace.Call. It is made with the GIL, and hears the job without it.
class Call final : public Progress, public GenerationListener, public TrainingListener {
 public:
  explicit Call(nb::handle call);

  template <class Options>
  Options options() const {
    return options_from<Options>(call_.attr("options"));
  }
  bool only_plans() const { return only_plans_; }

  /// Lets Python handle its signals, if it has not lately.
  void poll();
  /// A line of JSON.
  void report(std::string_view line) { tell("on_line", line); }
  /// Raises the exception that training was asked to stop for, if there is one. Needs the GIL.
  void raise_deferred(const std::exception* outcome);

  void advance(std::string_view task, uint64_t done, uint64_t total, Unit unit) override;
  void note(std::string_view message) override { tell("note", message); }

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
