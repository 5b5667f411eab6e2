#pragma once

#include "http.h"
#include "requests.h"

namespace pintpot::server {

/// A bound on an exchange's memory, excluding its spool and the answers that the session counts.
constexpr uint64_t kResponderBytes = 48 * kKiB;

/// Writes a reply in OpenAI's format. It reads each answer as soon as it ends, which frees the session's memory.
std::unique_ptr<HttpExchange> respond_with(std::unique_ptr<Reply> reply, Style style, const Session& session,
                                           Spool::Room& room);

}  // namespace pintpot::server
