#pragma once

#include <csetjmp>
#include <exception>
#include <string>

#include "pintpot/error.h"
#include "util/function_ref.h"

namespace pintpot {

/// Uses longjmp to leave a C library whose error handler must not return. An exception must not unwind through C.
class Escape {
 public:
  /// Runs calls into the library, and says whether they ended well. `calls` must own nothing that needs destroying.
  bool attempt(FunctionRef<void()> calls) {
    if (setjmp(place_) != 0) return false;
    calls();
    return true;
  }

  void read(const char* format, FunctionRef<void()> calls) {
    if (attempt(calls)) return;
    if (thrown_) std::rethrow_exception(thrown_);
    throw InputError("damaged or unsupported {}: {}", format, cause_);
  }

  /// For a callback: leaves the library unless `work` returns true.
  void require_input(FunctionRef<bool()> work) {
    try {
      if (work()) return;
    } catch (...) {
      thrown_ = std::current_exception();
    }
    leave("it is cut short");
  }

  [[noreturn]] void leave(const char* cause) {
    cause_ = cause;
    std::longjmp(place_, 1);
  }

 private:
  std::jmp_buf place_{};
  std::string cause_;
  std::exception_ptr thrown_;
};

}  // namespace pintpot
