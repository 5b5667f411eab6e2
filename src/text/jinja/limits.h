#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <stdexcept>
#include <string_view>
#include <vector>

namespace pintpot::jinja {

/// An error in a template. Whoever catches it adds the file and the line.
class Failure : public std::runtime_error {
 public:
  explicit Failure(std::initializer_list<std::string_view> parts);
};

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
  throw Failure({std::string_view(parts)...});
}

/// Counts the memory, work and recursion of this thread's template while it lives, and fails past a limit.
class Meter {
 public:
  struct Limits {
    uint64_t bytes;
    uint64_t steps;
    int depth;
  };

  explicit Meter(Limits limits) : limits_(limits) { current_ = this; }
  Meter(const Meter&) = delete;
  ~Meter() { current_ = nullptr; }

  uint64_t peak_bytes() const { return peak_bytes_; }
  static uint64_t byte_limit() { return current_->limits_.bytes; }

  /// A step is about the work of one node of the syntax tree.
  static void step(uint64_t count = 1) {
    current_->steps_ += count;
    if (current_->steps_ > current_->limits_.steps) fail_steps();
  }
  /// The work of copying or comparing this many bytes.
  static void scan(uint64_t bytes) { step(bytes / kBytesPerStep); }

  static void allocate(uint64_t bytes);
  static void release(uint64_t bytes) {
    // A syntax tree outlives the meter that counted it.
    if (current_) current_->bytes_ -= bytes + kHeapOverhead;
  }

  /// One level of recursion.
  class Level {
   public:
    Level() {
      if (++current_->depth_ > current_->limits_.depth) fail_depth();
    }
    Level(const Level&) = delete;
    ~Level() { --current_->depth_; }
  };

 private:
  static constexpr uint64_t kBytesPerStep = 32;
  static constexpr uint64_t kHeapOverhead = 16;

  [[noreturn]] static void fail_steps();
  [[noreturn]] static void fail_depth();

  static inline thread_local constinit Meter* current_ = nullptr;
  Limits limits_;
  uint64_t bytes_ = 0;
  uint64_t peak_bytes_ = 0;
  uint64_t steps_ = 0;
  int depth_ = 0;
};

/// Everything that a template can grow uses this allocator, so no operation needs its own size check.
template <class T>
struct Metered {
  using value_type = T;

  Metered() = default;
  template <class Other>
  Metered(const Metered<Other>&) {}

  // NOLINTBEGIN(bugprone-sizeof-expression): T may be a pointer.
  T* allocate(size_t count) {
    Meter::allocate(count * sizeof(T));
    return std::allocator<T>().allocate(count);
  }
  void deallocate(T* items, size_t count) {
    Meter::release(count * sizeof(T));
    std::allocator<T>().deallocate(items, count);
  }
  // NOLINTEND(bugprone-sizeof-expression)
  friend bool operator==(Metered, Metered) { return true; }
};

using Text = std::basic_string<char, std::char_traits<char>, Metered<char>>;

template <class T>
using Vector = std::vector<T, Metered<T>>;

}  // namespace pintpot::jinja
