#pragma once

namespace pintpot {

/// free(), after which a large block's pages are the kernel's again, however the heap is tuned.
void free_tightly(void* block);

}  // namespace pintpot
