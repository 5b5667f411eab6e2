#pragma once

#include <cstdint>
#include <format>
#include <stdexcept>
#include <utility>

namespace pintpot {

/// A job failed for a reason outside its input, such as a full disk. The command exits with 1.
class Error : public std::runtime_error {
 public:
  template <class... Args>
  explicit Error(std::format_string<Args...> message, Args&&... args)
      : std::runtime_error(std::format(message, std::forward<Args>(args)...)) {}
};

/// A bad argument or file. The command exits with 2.
class InputError : public Error {
 public:
  using Error::Error;
};

/// Calls `body`, and puts `origin`, such as an option or a file's line, before any InputError from it.
template <class Body>
auto naming(std::string_view origin, const Body& body) {
  try {
    return body();
  } catch (const InputError& error) {
    if (origin.empty()) throw;
    throw InputError("{}: {}", origin, error.what());
  }
}

/// The job cannot fit in the budget. The command exits with 3.
class BudgetError : public Error {
 public:
  template <class... Args>
  BudgetError(uint64_t minimum, std::format_string<Args...> message, Args&&... args)
      : Error(message, std::forward<Args>(args)...), minimum_memory_bytes(minimum) {}

  uint64_t minimum_memory_bytes;
};

}  // namespace pintpot
