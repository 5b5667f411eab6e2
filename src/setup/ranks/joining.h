#pragma once

#include "pintpot/options.h"
#include "runtime/distributed/ranks.h"

namespace pintpot {

/// The launcher's ranks, joined at the first call, or else this process alone. Throws InputError.
Ranks& ranks_for(const ResourceOptions& resources);

/// The options of one rank, as if it were a process by itself. Ranks on one machine split the default budget and the
/// cores. It is a collective call.
ResourceOptions own_resources(Ranks& ranks, ResourceOptions resources);

}  // namespace pintpot
