#include "text/jinja/limits.h"

#include <algorithm>

#include "util/size.h"

namespace pintpot::jinja {
namespace {

/// A part may be a template's own text, of any length.
std::string join_shortened(std::initializer_list<std::string_view> parts) {
  constexpr size_t kLongestPart = 1000;
  std::string message;
  for (const std::string_view part : parts) {
    message += part.substr(0, kLongestPart);
    if (part.size() > kLongestPart) message += "...";
  }
  return message;
}

}  // namespace

Failure::Failure(std::initializer_list<std::string_view> parts) : std::runtime_error(join_shortened(parts)) {}

void Meter::allocate(uint64_t bytes) {
  Meter& meter = *current_;
  if (bytes > meter.limits_.bytes || meter.bytes_ + bytes > meter.limits_.bytes) {
    fail("the template passes its limit of ", format_size(meter.limits_.bytes), " of memory");
  }
  step(2 + bytes / kBytesPerStep);
  meter.bytes_ += bytes + kHeapOverhead;
  meter.peak_bytes_ = std::max(meter.peak_bytes_, meter.bytes_);
}

void Meter::fail_steps() {
  fail("the template passes its limit of ", std::to_string(current_->limits_.steps), " steps");
}

void Meter::fail_depth() {
  fail("the template passes its limit of ", std::to_string(current_->limits_.depth), " levels of nesting");
}

}  // namespace pintpot::jinja
