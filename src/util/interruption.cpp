#include "pintpot/interruption.h"

#include <utility>

#include "os/signals.h"

namespace pintpot {
namespace {

thread_local const Interruptible* innermost_interruptible = nullptr;

}  // namespace

Interruptible::Interruptible(std::function<void()> poll)
    : poll_(std::move(poll)), outer_(std::exchange(innermost_interruptible, this)) {}

Interruptible::~Interruptible() { innermost_interruptible = outer_; }

void Interruptible::poll() {
  TidyExit::poll();
  if (innermost_interruptible != nullptr) innermost_interruptible->poll_();
}

}  // namespace pintpot
