#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer.h"
#include "text/tokenizer/added_tokens.h"
#include "util/json.h"

namespace pintpot {

/// The control tokens that structure a conversation, which only the template and the model may write. If other text
/// spells one, escape() inserts an escape character in it. That survives whatever the template trims, joins or quotes,
/// and encode() removes it. The conversation is still encoded as one text, so all other tokens are unchanged.
///
/// Where other text spells one, escape() puts a mark in it. The mark travels through the template, whatever that trims,
/// joins or quotes, and encode() takes it out again. The conversation is still encoded as one text, so all else in it
/// gets the ids that it would have had.
class Markers {
 public:
  /// They are the special tokens, those shaped like `<|name|>`, the usual tags for reasoning and tools, and the
  /// tags that `template_text` mentions.
  Markers(const Tokenizer& tokenizer, std::string_view template_text);

  /// Escapes what users and tools wrote in a list of messages.
  void escape_messages(Json& messages) const;
  /// Escapes every string in `value`.
  void escape(Json& value) const;

  /// Encodes what a template made of escaped messages.
  std::vector<TokenId> encode(std::string_view rendered) const;
  static size_t unescaped_size(std::string_view rendered);

 private:
  using Entry = tokenizing::AddedTokens::Entry;

  bool contains(const Entry& entry) const;
  bool begins_a_marker(std::string_view text) const;
  std::string escaped(std::string_view text, bool may_continue) const;
  void escape(Json& value, bool is_content, int depth) const;

  const Tokenizer& tokenizer_;
  /// The markers that are not special tokens, in order.
  std::vector<TokenId> tags_;
  std::string first_bytes_;
  size_t longest_ = 0;
};

}  // namespace pintpot
