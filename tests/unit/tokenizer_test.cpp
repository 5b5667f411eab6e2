// The tokenizer's parts against plain loops. tests/files/test_tokenizer.py compares the whole with its references.
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>

#include "pintpot/error.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/character_map.h"
#include "text/tokenizer/decoder.h"
#include "text/tokenizer/prefix_tree.h"
#include "text/tokenizer/unicode.h"

namespace pintpot::tokenizing {
namespace {

using Strings = std::vector<std::string>;

std::string random_word(std::mt19937& random, size_t size) {
  std::string word(size, ' ');
  for (char& letter : word) letter = "abc"[random() % 3];
  return word;
}

Strings merge_plainly(const std::string& word, const std::map<std::pair<std::string, std::string>, size_t>& ranks) {
  Strings tokens;
  for (const char letter : word) tokens.emplace_back(1, letter);
  while (true) {
    std::pair<size_t, size_t> best{SIZE_MAX, 0};
    for (size_t at = 0; at + 1 < tokens.size(); ++at) {
      const auto rank = ranks.find({tokens[at], tokens[at + 1]});
      if (rank != ranks.end()) best = std::min(best, {rank->second, at});
    }
    if (best.first == SIZE_MAX) return tokens;
    tokens[best.second] += tokens[best.second + 1];
    tokens.erase(tokens.begin() + best.second + 1);
  }
}

TEST(Bpe, MergesTheEarliestPairLeftmostFirst) {
  std::mt19937 random(1);
  ModelTables tables;
  Vocabulary& vocabulary = tables.vocabulary;
  for (const char* letter : {"a", "b", "c"}) vocabulary.add(letter, vocabulary.end());
  std::map<std::pair<std::string, std::string>, size_t> ranks;
  for (size_t rank = 0; rank < 60; ++rank) {
    const auto pick = [&] { return std::string(*vocabulary.token(random() % std::min(vocabulary.end(), 12))); };
    const std::string left = pick();
    const std::string right = pick();
    if (vocabulary.find(left + right) == kNoToken) vocabulary.add(left + right, vocabulary.end());
    tables.merges.push_back({vocabulary.mention(left), vocabulary.mention(right)});
    ranks[{left, right}] = rank;
  }
  const Bpe bpe(tables, {});
  for (const size_t size : {1, 2, 15, 16, 17, 255, 256, 257, 600}) {
    const std::string word = random_word(random, size);
    std::vector<TokenId> ids;
    bpe.encode(word, vocabulary, ids);
    Strings tokens;
    for (const TokenId id : ids) tokens.emplace_back(*vocabulary.token(id));
    EXPECT_EQ(tokens, merge_plainly(word, ranks));
  }
}

TEST(PrefixTree, FindsEveryKeyThatStartsAText) {
  std::mt19937 random(2);
  Strings keys(200);
  for (std::string& key : keys) key = random_word(random, random() % 7);
  const PrefixTree tree(keys.size(), [&](uint32_t i) -> std::string_view { return keys[i]; });
  for (int round = 0; round < 200; ++round) {
    const std::string text = random_word(random, random() % 9);
    std::map<size_t, uint32_t> expected;
    std::map<size_t, uint32_t> found;
    for (uint32_t i = 0; i < keys.size(); ++i) {
      if (!keys[i].empty() && text.starts_with(keys[i])) expected[keys[i].size()] = i;
    }
    tree.for_each_prefix(text, [&](uint32_t key, size_t size) { found[size] = key; });
    EXPECT_EQ(found, expected) << text;
  }
}

Strings pieces_of(Decoder decoder, const Strings& tokens) {
  Strings pieces;
  for (const std::string& token : tokens) decoder.push(token, pieces.emplace_back());
  decoder.finish(pieces.emplace_back());
  return pieces;
}

TEST(Decoder, ByteLevelGivesEachCharacterAsItEnds) {
  Decoder decoder;
  decoder.add_byte_level();
  EXPECT_EQ(pieces_of(decoder, {"ĠaÃ", "©", "ÿ", "âĤ"}), (Strings{" a", "é", "\uFFFD", "", "\uFFFD"}));
}

TEST(Decoder, ByteFallbackGivesEachRunAsItEnds) {
  Decoder decoder;
  decoder.add_byte_fallback();
  EXPECT_EQ(pieces_of(decoder, {"<0xC3>", "<0xA9>", "a", "<0x41>", "<0xC3>"}),
            (Strings{"", "", "éa", "", "", "\uFFFD\uFFFD"}));
}

TEST(Decoder, ReplacesAcrossFusedTokens) {
  Decoder decoder;
  decoder.add_fuse();
  decoder.add_replace(" n't", "n't");
  EXPECT_EQ(pieces_of(decoder, {"do ", "n", "'t n", "o "}), (Strings{"do", "", "n't", " no", " "}));
}

TEST(CharacterMap, RandomRulesGiveUtf8OrAreRefused) {
  std::mt19937 random(3);
  int refused = 0;
  for (int round = 0; round < 2000; ++round) {
    std::array<uint32_t, 257> words{256 * sizeof(uint32_t)};
    for (uint32_t i = 0; i < 256; ++i) words[i + 1] = random() % 2 == 0 ? random() % 8 : i | (random() % 4096) << 8;
    words[1] = 0;
    const std::string bytes = std::string(reinterpret_cast<const char*>(words.data()), sizeof words) + "é字x";
    std::string result;
    try {
      CharacterMap(bytes, static_cast<CharacterMap::Matching>(round % 2)).append_mapped("aé字", 100, result);
    } catch (const InputError&) {
      ++refused;
    }
    ASSERT_TRUE(is_utf8(result));
  }
  EXPECT_GT(refused, 0);
}

}  // namespace
}  // namespace pintpot::tokenizing
