#pragma once

#include <cstdint>
#include <deque>

#include "text/tokenizer/added_tokens.h"
#include "util/json.h"

namespace pintpot::tokenizing {

/// A special token as settings name it: by its text, or by an object with flags.
AddedToken parse_special_token(const Json& value);

/// Added tokens with the ids that a file claims for them, which only decide their order.
class TokenList {
 public:
  /// Takes one value of a list of token objects, or of an object of them by id. `keys` start at the token.
  void take(JsonPath keys, const Json& value);
  void add(int64_t id, AddedToken token);
  void add(const TokenList& other);

  /// Visits the tokens in order of id. Of two with the same id, the later wins.
  void for_each(FunctionRef<void(int64_t id, const AddedToken&)> visit) const;

  /// The peak while it grows and is read.
  uint64_t memory_bytes() const;

 private:
  struct Entry {
    int64_t id;
    AddedToken token;
    bool states_normalized = false;
  };

  std::deque<Entry> entries_;
};

}  // namespace pintpot::tokenizing
