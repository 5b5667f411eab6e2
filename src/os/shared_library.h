#pragma once

#include "os/file.h"

namespace pintpot {

/// A library that is loaded only when needed, because its pages count against the budget. It is never unloaded.
class SharedLibrary {
 public:
  /// Searches the program's run path, then the system's. The copies that come with pintpot have names of their own,
  /// such as pp_curl.so.4 for libcurl.so.4 (cmake/libraries.cmake). Throws Error.
  explicit SharedLibrary(const char* name);

  template <class Function>
  Function* find(const char* symbol) const {
    return reinterpret_cast<Function*>(address_of(symbol));
  }

  /// Where it was found.
  Path folder() const;

  /// Drops the resident code and constants of everything that this class has loaded. Calls bring them back.
  static void release_pages();

 private:
  void* address_of(const char* symbol) const;

  void* handle_;
};

// NOLINTBEGIN(bugprone-macro-parentheses): a declared name takes none.
/// Declares a member that points to the function of the same name and type in `library`.
#define PINTPOT_IMPORT(library, function) \
  decltype(&::function) function = (library).find<decltype(::function)>(#function)
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace pintpot
