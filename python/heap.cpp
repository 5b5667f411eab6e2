// The budget counts on large blocks going back to the kernel when they are freed. The command tunes the heap for that,
// but here the heap is the host's. These operators are not exported, so they change nobody else's.
#include <cstddef>
#include <new>

#include "pintpot/system.h"

void operator delete(void* block) noexcept { pintpot::free_tightly(block); }
void operator delete(void* block, std::size_t /*size*/) noexcept { pintpot::free_tightly(block); }
