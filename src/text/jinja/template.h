#pragma once

#include <string>

#include "text/jinja/syntax.h"
#include "util/function_ref.h"

namespace pintpot::jinja {

/// A Jinja template, with the options and functions that transformers gives it. Threads may share one.
class Template {
 public:
  static constexpr uint64_t kMaxSourceBytes = 1 << 20;
  static constexpr uint64_t kMaxParsingBytes = 8 << 20;

  /// `origin` starts every message. Throws InputError.
  Template(std::string_view source, std::string origin);

  /// The peak of parsing.
  uint64_t memory_bytes() const { return memory_bytes_; }

  /// `define` fills in the variables; it runs under the limits too. Throws InputError.
  std::string render(Meter::Limits limits, FunctionRef<void(Dict& variables)> define) const;

 private:
  std::string origin_;
  Program program_;
  uint64_t memory_bytes_ = 0;
};

}  // namespace pintpot::jinja
