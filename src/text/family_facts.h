#pragma once

#include <string_view>
#include <vector>

// What a model family declares about its text. The families fill these in, in src/models.
namespace pintpot {

/// What a checkpoint's tokenizer files leave out or get wrong.
struct TokenizerFacts {
  struct PatternFix {
    std::string_view wrong;
    std::string_view right;
  };

  /// transformers' tokenizer class for a checkpoint that names none.
  std::string_view usual_class = "TokenizersBackend";
  /// Whether AutoTokenizer uses that class even if the checkpoint names another.
  bool ignores_named_class = false;
  /// A text starts with BOS if BOS is spelled like this, unless the settings turn that off.
  std::string_view required_bos;
  /// tokenizer.model may hold tiktoken's ranks if BOS is spelled like this.
  std::string_view tiktoken_bos;
  /// Whether the vocabulary may be Mistral's Tekken, whose split pattern some converted files have wrong.
  bool may_be_tekken = false;
  /// Replaces a split pattern that is known to be wrong.
  PatternFix pattern_fix;
};

/// The text around a part of an answer. Without a closer, the part runs until the next opener.
struct Delimiters {
  std::string_view opener;
  std::string_view closer;
};

/// How to pass earlier tool calls to a chat template that ignores transformers' `tool_calls`.
struct CallFormat {
  enum class Place {
    /// Each call is an assistant message of its arguments, with the function's name under `key`.
    kMessageEach,
    /// The calls are a JSON list, in a message whose role is `key`.
    kOwnMessage,
    /// The calls are lines of Python, under the message's `key`.
    kPythonLines,
    /// Each call is a JSON object on a line of the message's text, between the delimiters.
    kTextEach,
    /// The calls are a JSON list at the end of the message's text, between the delimiters.
    kTextList,
  };

  /// A template wants this format if it mentions all the words of one sign, and does not mention `unless`.
  std::vector<std::vector<std::string_view>> signs;
  std::string_view unless;
  Place place;
  std::string_view key;
  Delimiters delimiters;
  std::string_view result_role = "tool_response";
};

/// Only `end_tokens` is tied to the model type. Fine-tunes borrow other families' templates, so the rest is declared by
/// the family that introduced it, and is recognized in any model.
struct ChatFacts {
  /// Tokens that end an answer even if the generation config does not list them.
  std::vector<std::string_view> end_tokens;
  std::vector<Delimiters> reasoning;
  std::vector<Delimiters> calls;
  /// Special tokens that may occur within reasoning or a call, and that the parser must see.
  std::vector<std::string_view> inner_tokens;
  std::vector<CallFormat> call_formats;
};

}  // namespace pintpot
