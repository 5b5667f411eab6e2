#pragma once

#include "http.h"
#include "requests.h"

namespace pintpot::server {

/// A bound on what an exchange holds, beyond the answers that the session counts and the room of its spool.
constexpr uint64_t kResponderBytes = 48 * kKiB;

/// Writes a reply in OpenAI's form. It takes each answer as soon as it ends, which frees the session's room for it.
std::unique_ptr<HttpExchange> respond_with(std::unique_ptr<Reply> reply, Style style, const Session& session,
                                           Spool::Room& room);

}  // namespace pintpot::server
