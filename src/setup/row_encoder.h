#pragma once

#include "models/family.h"
#include "pintpot/row.h"
#include "setup/model_files.h"
#include "setup/resources.h"
#include "setup/tool_dialect.h"
#include "text/markers.h"

namespace pintpot {

/// What the encoder reads, if there is one; the decoder's tokens; and the token to score after each, or kNoLabel.
struct EncodedRow {
  std::vector<TokenId> source;
  std::vector<TokenId> tokens;
  std::vector<TokenId> targets;
  /// The positions that the row spans, its unscored end included.
  size_t length = 0;
  /// Row::origin, for a job whose results name their examples.
  std::string origin;

  /// Drops what follows the last target, as nothing depends on it.
  void trim();
};

/// How training labels a row, where that differs from scoring.
struct Labelling {
  /// Text that no chat template closes gets an EOS, unless it ends in one.
  bool closes_text = false;
  /// Of a conversation, only the assistant's turns are labelled.
  bool assistant_only = false;
};

/// The largest of some rows: the record that it was read from, and the text that goes to the tokenizer.
struct RowSizes {
  uint64_t record = 0;
  uint64_t text = 0;
  /// Of the rows that the budget left no room to encode, the most tokens that one can have, and that all can.
  uint64_t longest_unread = 0;
  uint64_t total_unread = 0;

  bool has_unread() const { return longest_unread > 0; }
  void add(const RowSizes& more);
};

/// Turns rows into tokens, through the chat template where one applies. Its InputErrors name the row.
class RowEncoder {
 public:
  RowEncoder(ModelFiles& files, const InferenceOptions& options, const ModelFacts& facts);

  /// Shows `use` each row, until one would break the budget, and only measures the rest. Then what reserve() counts
  /// for the result is more than the budget has left, so the caller's plan is refused. It must allow for the unread
  /// rows, so that the budget which it names works.
  [[nodiscard]] RowSizes read_all(RowSource& rows, const Resources& resources, FunctionRef<void(const Row&)> use);

  /// What to continue, or for an encoder to read. Empty only for a blank prompt.
  std::vector<TokenId> prompt(const Row& row);
  /// A row with a completion scores only that; any other scores all its tokens.
  EncodedRow example(const Row& row, Labelling labelling = {});
  /// For a reward model: closed as in training, with one target, at the last token that is not the model's padding.
  EncodedRow rating(const Row& row);

  /// All the row's tokens, its completion's too.
  std::vector<TokenId> whole(const Row& row);

  /// Throws InputError if there is none.
  const Tokenizer& tokenizer();
  /// Throws InputError for an id that the model cannot take.
  void check_ids(std::span<const TokenId> ids, bool are_labels) const;

  /// Whether the model translates between languages that have tags, and the tag that its answers start with.
  bool translates() const;
  std::optional<TokenId> target_language() const { return target_language_; }

  /// Whether the row becomes a conversation, rather than text to go on with.
  bool is_chat(const Row& row);
  /// Throws InputError if there is none.
  const ChatTemplate& chat_template();

  /// The system message, templates and such that it applies: those given, or else those that the model was tuned with.
  const TuneRecord& prompting() const { return prompting_; }
  /// That which the row's conversation starts with, if any.
  std::optional<std::string> system_message(const Row& row);

  /// Reserves the template and the data reader, and during `phase` the memory that a row of this size takes on its way
  /// to tokens. Rows are encoded one at a time, so several encoders share that memory.
  void reserve(Ledger& ledger, const RowSizes& row, Phase phase = Phase::kSetup) const;
  /// Makes reserve() allow for text that the caller adds to each row.
  void expect_added_text(uint64_t bytes) { added_text_ = bytes; }
  /// Refuses rows that the template makes longer than reserve() allows for in a row of this much text.
  void limit_rendering(uint64_t text) { longest_rendering_ = planned_text(text) + kTemplateText; }

 private:
  static constexpr uint64_t kTemplateText = 8 * kKiB;

  uint64_t planned_text(uint64_t text) const;
  bool has_template();
  bool is_blank(const Row& row) const;
  std::string framed(const Row& row, const std::string& text) const;
  uint64_t framing_bytes(uint64_t text) const;
  void frame(const Row& row, Json& content) const;
  Json messages_of(const Row& row) const;
  /// Null where the rules parse special tokens in every message.
  const Markers* markers();
  const ToolDialect& dialect();
  Json variables_of(const Row& row) const;
  bool is_conversation(const Row& row);
  void require_all_shown(const Row& row, const std::optional<std::string>& answer, bool add_generation_prompt);
  void check_example(const Row& row);
  Json escaped_messages_of(const Row& row);
  std::string render(const Row& row, const Json& messages, bool add_generation_prompt);
  std::string render_with(const Row& row, const std::optional<std::string>& answer, bool add_generation_prompt);
  std::vector<TokenId> encode_rendered(std::string_view text);
  std::vector<TokenId> encode_prompt(const Row& row);
  std::vector<TokenId> closed(const Row& row);
  void keep_assistant_labels(const Row& row, std::span<TokenId> labels);
  EncodedRow encode_continuation(const Row& row, Labelling labelling);
  EncodedRow encode_pair(const Row& row);
  void read_languages();

  ModelFiles& files_;
  const InferenceOptions& options_;
  const ModelFacts& facts_;
  const TuneRecord prompting_;
  const std::optional<PromptFrame> frame_;
  std::optional<TokenId> target_language_;
  Json variables_;
  bool sought_template_ = false;
  std::optional<ChatTemplate> template_;
  std::optional<Markers> markers_;
  std::optional<ToolDialect> dialect_;
  /// The most that any source of rows has taken.
  ReaderMemory reader_;
  uint64_t added_text_ = 0;
  uint64_t longest_rendering_ = UINT64_MAX;
};

/// Of all that may go to the tokenizer.
uint64_t text_bytes(const Row& row);

Json chat_message(std::string_view role, const std::string& content);

}  // namespace pintpot
