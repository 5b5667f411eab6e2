#pragma once

#include "generate/session/request.h"

namespace pintpot {

/// What a session's plan has room for.
struct RequestLimits : SessionLimits {
  size_t longest_sequence;
  /// The bytes for the requests that are running or queued, and for their answers until the callers free them.
  uint64_t queue_room;
  uint64_t answer_room;
};

/// Checks a session's requests against its limits, and tokenizes them. It borrows the generator and the limits.
class RequestEncoder {
 public:
  RequestEncoder(Generator& generator, GenerationOptions defaults, size_t adapters, const RequestLimits& limits);

  /// Reserves room to encode one request, and limits the chat templates to that.
  void reserve(Ledger& ledger);
  /// Throws InputError. The answers will claim their memory in `tally`.
  std::shared_ptr<EncodedRequest> encode(const Request& request, const Mailbox::Tally& tally);
  std::string token_bytes(int32_t token, std::optional<size_t> adapter) const;

 private:
  GenerationSettings settings_of(const Request& request, const TextSettings& text_settings) const;
  void check_passage(const EncodedRequest& encoded, const Passage& passage) const;

  Generator& generator_;
  const GenerationOptions defaults_;
  const RequestLimits& limits_;
  std::deque<RowEncoder> adapters_encoders_;
  /// By adapter id.
  std::vector<TextSettings> text_settings_;
};

}  // namespace pintpot
