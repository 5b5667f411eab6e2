#include "text/tokenizer/sentencepiece.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <utility>

#include "pintpot/error.h"
#include "text/tokenizer/unicode.h"
#include "util/byte_reader.h"

namespace pintpot::tokenizing {
namespace {

constexpr uint64_t kMaxModelBytes = 256 * kMiB;

// Field numbers of sentencepiece_model.proto.
enum ModelField { kToken = 1, kTrainer = 2, kNormalizer = 3 };
enum TokenField { kText = 1, kScore = 2, kType = 3 };
enum TrainerField {
  kModelType = 3,
  kWhitespaceAsSuffix = 24,
  kByteFallback = 35,
  kBosId = 41,
  kEosId = 42,
  kUnknownToken = 45,
  kBosToken = 46,
  kEosToken = 47
};
enum NormalizerField { kCharacterMap = 2, kAddDummyPrefix = 3, kRemoveExtraWhitespaces = 4, kEscapeWhitespaces = 5 };

[[noreturn]] void fail() { throw InputError("not a SentencePiece model, or a damaged one"); }

struct Field {
  uint64_t number = 0;
  uint64_t value = 0;
  std::string_view bytes;
};

/// Reads a message in Protocol Buffers' wire format.
void for_each_field(std::string_view message, FunctionRef<void(const Field&)> visit) try {
  enum WireType { kVarint = 0, kEightBytes = 1, kSized = 2, kFourBytes = 5 };
  for (ByteReader reader(message); reader.remaining() > 0;) {
    const uint64_t tag = reader.varint();
    const uint64_t type = tag & 7;
    Field field{.number = tag >> 3};
    if (type == kVarint) {
      field.value = reader.varint();
    } else {
      if (type != kSized && type != kFourBytes && type != kEightBytes) fail();
      field.bytes = reader.bytes(type == kSized ? reader.varint() : type == kFourBytes ? 4 : 8);
    }
    visit(field);
  }
} catch (const ByteReader::Exhausted&) {
  fail();
}

std::string_view text_of(const Field& field) {
  if (!is_utf8(field.bytes)) fail();
  return field.bytes;
}

/// Matches the longest of `texts`.
Pattern any_of(std::vector<std::string_view> texts) {
  std::ranges::stable_sort(texts, std::greater(), &std::string_view::size);
  std::string expression;
  for (const std::string_view text : texts) {
    if (!expression.empty()) expression += '|';
    for (const char byte : text) {
      if (std::string_view(R"(\^$.|?*+()[]{})").find(byte) != std::string_view::npos) expression += '\\';
      expression += byte;
    }
  }
  return Pattern::regex(expression);
}

}  // namespace

SentencePieceModel::SentencePieceModel(const Path& path) : bytes_(read_file(path, kMaxModelBytes)) {
  bool has_normalizer = false;
  for_each_field(bytes_, [&](const Field& field) {
    if (field.number == kTrainer) read_trainer(field.bytes);
    if (field.number == kNormalizer) read_normalizer(field.bytes);
    has_normalizer |= field.number == kNormalizer;
  });
  // The normalizer comes last, so a truncated file lacks it.
  if (!has_normalizer) fail();
}

void SentencePieceModel::read_trainer(std::string_view message) {
  bool has_bos = true;
  bool has_eos = true;
  for_each_field(message, [&](const Field& field) {
    if (field.number == kModelType) {
      if (field.value != 1 && field.value != 2) throw InputError("word and character models are not implemented");
      kind_ = field.value == 1 ? ModelOptions::Kind::kUnigram : ModelOptions::Kind::kBpe;
    }
    if (field.number == kWhitespaceAsSuffix && field.value != 0) {
      throw InputError("treat_whitespace_as_suffix is not implemented");
    }
    if (field.number == kByteFallback) byte_fallback_ = field.value != 0;
    if (field.number == kBosId) has_bos = static_cast<int32_t>(field.value) >= 0;
    if (field.number == kEosId) has_eos = static_cast<int32_t>(field.value) >= 0;
    if (field.number == kUnknownToken) unknown_token = text_of(field);
    if (field.number == kBosToken) bos_token = text_of(field);
    if (field.number == kEosToken) eos_token = text_of(field);
  });
  if (!has_bos) bos_token = {};
  if (!has_eos) eos_token = {};
}

void SentencePieceModel::read_normalizer(std::string_view message) {
  for_each_field(message, [&](const Field& field) {
    if (field.number == kCharacterMap) character_map_ = field.bytes;
    if (field.number == kAddDummyPrefix) add_dummy_prefix_ = field.value != 0;
    if (field.number == kRemoveExtraWhitespaces) remove_extra_whitespaces_ = field.value != 0;
    if (field.number == kEscapeWhitespaces) escape_whitespaces_ = field.value != 0;
  });
}

void SentencePieceModel::for_each_token(FunctionRef<void(const Token&)> visit) const {
  for_each_field(bytes_, [&](const Field& entry) {
    if (entry.number != kToken) return;
    Token token;
    for_each_field(entry.bytes, [&](const Field& field) {
      if (field.number == kText) token.text = text_of(field);
      if (field.number == kType) token.type = static_cast<Type>(field.value);
      if (field.number == kScore) {
        if (field.bytes.size() != sizeof token.score) fail();
        std::memcpy(&token.score, field.bytes.data(), sizeof token.score);
      }
    });
    if (token.text.empty() || std::isnan(token.score)) fail();
    visit(token);
  });
}

std::optional<CharacterMap> SentencePieceModel::character_map(CharacterMap::Matching matching) const {
  return character_map_.empty() ? std::nullopt : std::optional(CharacterMap(character_map_, matching));
}

Stages SentencePieceModel::convert(ModelTables& tables, PreTokenizer::Prepend prefix,
                                   CharacterMap::Matching matching) const {
  std::vector<bool> is_normal;
  std::vector<std::string_view> user_defined;
  for_each_token([&](const Token& token) {
    if (token.type == Type::kUserDefined) user_defined.push_back(*tables.vocabulary.token(is_normal.size()));
    is_normal.push_back(token.type == Type::kNormal);
  });
  Stages stages{.model = {kind_, std::string(unknown_token), byte_fallback_, true, !user_defined.empty()}};

  auto& steps = stages.normalizer.steps;
  const std::string mark(kSpaceMark);
  if (auto map = character_map(matching)) steps.emplace_back(std::move(*map));
  if (remove_extra_whitespaces_) {
    steps.emplace_back(Normalizer::Replace{Pattern::regex(R"(\A +|(?<! ) +\z)"), ""});
    steps.emplace_back(Normalizer::Replace{Pattern::regex(" {2,}"), " "});
  }
  if (escape_whitespaces_) steps.emplace_back(Normalizer::Replace{Pattern::literal(" "), mark});
  using enum PreTokenizer::Prepend;
  const bool has_prefix = add_dummy_prefix_ && prefix != kNever;
  if (has_prefix) {
    // Metaspace adds nothing to text that starts with a space, but SentencePiece does.
    if (prefix == kAlways) steps.emplace_back(Normalizer::Replace{Pattern::regex("\\A" + mark), mark + mark});
    stages.pre_tokenizer.add_metaspace(mark, prefix, false);
  }
  if (!user_defined.empty()) stages.pre_tokenizer.add_split(any_of(user_defined), PreTokenizer::Matches::kIsolated);

  stages.decoder.add_replace(mark, " ");
  if (byte_fallback_) stages.decoder.add_byte_fallback();
  stages.decoder.add_fuse();
  if (has_prefix) stages.decoder.add_strip(" ", 1);

  if (kind_ == ModelOptions::Kind::kBpe) {
    std::vector<TokenId> order;
    order.reserve(is_normal.size());
    for (TokenId id = 0; id < std::ssize(is_normal); ++id) {
      if (is_normal[id]) order.push_back(id);
    }
    std::ranges::stable_sort(order, std::greater(), [&](TokenId id) { return tables.scores[id]; });
    for (const TokenId id : order) add_merges_into(id, [&](TokenId part) { return is_normal[part]; }, tables);
  }
  return stages;
}

void add_merges_into(TokenId id, FunctionRef<bool(TokenId)> eligible, ModelTables& tables) {
  Vocabulary& vocabulary = tables.vocabulary;
  const std::string_view token = *vocabulary.token(id);
  const auto is_part = [&](std::string_view text) {
    const TokenId part = vocabulary.find(text);
    return part != kNoToken && eligible(part);
  };
  for (size_t cut = 1; cut < token.size(); ++cut) {
    const std::string_view left = token.substr(0, cut);
    const std::string_view right = token.substr(cut);
    if (is_continuation(token[cut]) || !is_part(left) || !is_part(right)) continue;
    tables.merges.push_back({vocabulary.mention(left), vocabulary.mention(right)});
  }
}

}  // namespace pintpot::tokenizing
