#pragma once

#include <memory>

#include "jobs/model_files.h"
#include "pintpot/row.h"

namespace pintpot {

constexpr TokenId kNoLabel = -100;

/// Tokens, and for each the token to score in its place, or kNoLabel.
struct Example {
  std::vector<TokenId> tokens;
  std::vector<TokenId> labels;
};

/// Turns rows into tokens, through the chat template where one applies. Its InputErrors name the row.
class RowEncoder {
 public:
  RowEncoder(ModelFiles& files, const InferenceOptions& options, size_t vocabulary);

  /// What to continue. Empty only for a blank prompt.
  std::vector<TokenId> prompt(const Row& row);
  /// A row with a completion scores only that; any other scores all its tokens.
  Example example(const Row& row);

  /// Whether the row becomes a conversation, rather than text to go on with.
  bool is_chat(const Row& row);
  /// Throws InputError if there is none.
  const ChatTemplate& chat_template();

  uint64_t held_bytes() const { return template_ ? template_->memory_bytes() : 0; }
  /// The most further memory that a row of this size takes on its way to tokens.
  uint64_t working_bytes(uint64_t row_bytes) const;

 private:
  bool has_template();
  std::string render(const Row& row, const std::optional<std::string>& answer, bool add_generation_prompt);
  std::vector<TokenId> encode(std::string_view text, bool add_special_tokens);
  std::vector<TokenId> encode_prompt(const Row& row);
  Example encode_example(const Row& row);
  void check_ids(std::span<const TokenId> ids, bool are_labels) const;

  ModelFiles& files_;
  const InferenceOptions& options_;
  size_t vocabulary_;
  Json variables_;
  bool sought_template_ = false;
  std::optional<ChatTemplate> template_;
};

Json chat_message(std::string_view role, const std::string& content);

/// The size by which a row counts against the budget.
uint64_t size_of(const Row& row);

/// Calls `body`, and puts the row's origin before any InputError from it.
template <class Body>
auto naming_row(const Row& row, const Body& body) {
  try {
    return body();
  } catch (const InputError& error) {
    if (row.origin.empty()) throw;
    throw InputError("{}: {}", row.origin, error.what());
  }
}

}  // namespace pintpot
