#include "text/sentences.h"

#include <gtest/gtest.h>

#include <random>
#include <string>

#include "pintpot/error.h"

namespace pintpot {
namespace {

using Views = std::vector<std::string_view>;

/// `marked` is a text with "|" after each sentence but the last.
void expect_cuts(const std::string& marked) {
  std::string text = marked;
  std::erase(text, '|');
  const auto [sentences, gaps] = split_sentences(text);
  std::string found;
  for (size_t i = 0; i < sentences.size(); ++i) found.append(i > 0 ? "|" : "").append(gaps[i]).append(sentences[i]);
  EXPECT_EQ(found, marked);
}

TEST(Sentences, EndAtTerminators) {
  expect_cuts("It rains.| Does it?|  Yes!| Really?!| Well...| Émile came.| 3 more did");
  expect_cuts("Hola.| ¿Qué tal?| ¡Bien!");
  expect_cuts("今天下雨。|你去吗？|不去！|好");
  expect_cuts("كيف حالك؟| أنا بخير.| شكرا");
  expect_cuts("यह घर है।| वह कौन है?| ठीक");
  expect_cuts("یہ گھر ہے۔| ሰላም ነው።| Բարև։| 안녕하세요.| 네.| გამარჯობა.| როგორ ხარ?");
}

TEST(Sentences, KeepTheirClosingQuotes) {
  expect_cuts("He said \"Go.\"| (She left.)| “Why?”| Nobody knew.");
  expect_cuts("Er sagte: „Geh.“| Sie ging.| « Pourquoi ? »| Personne ne sait.");
  expect_cuts("他说：“走。”|她走了。|“好。”|「はい。」と言った。|次");
  expect_cuts("\"Why?\" she asked.| \"Stop!\", Tom said.");
}

TEST(Sentences, GoOnAfterInitialsAndAbbreviations) {
  expect_cuts("Dr. Smith met J. R. R. Tolkien in the U.S. Senate.| Mrs. Lee, e.g. Ann, did not.");
  expect_cuts("See Fig. 3 and No. 5.| I said no.| Apples, pears etc. are fruit.| He didn't.| It was 30 °C.| Hot.");
  expect_cuts("Am 3. Oktober kam z. B. Prof. Müller.| А. С. Пушкин жил на ул. Мойки.");
}

TEST(Sentences, GoOnInsideNumbersAndAddresses) {
  expect_cuts("Pi is 3.14, not 3.| See example.org/a?B=1 or v1.2.3.| It ended in 1999.| Then peace.");
  expect_cuts("1. Mix well.| 2. Bake.");
  expect_cuts("値は３．１４です．|次");
  expect_cuts("Wait . . . what?");
}

TEST(Sentences, KeepLineBreaksInTheGaps) {
  const auto [sentences, gaps] = split_sentences("  A title \r\n\r\nOne. Two,\nthree\u2028four\n");
  EXPECT_EQ(sentences, (Views{"A title", "One.", "Two,", "three", "four"}));
  EXPECT_EQ(gaps, (Views{"  ", " \r\n\r\n", " ", "\n", "\u2028", "\n"}));
}

TEST(Sentences, BlankTextIsOneGap) {
  for (const std::string_view text : {"", " \n\n"}) {
    EXPECT_EQ(split_sentences(text).sentences, Views{});
    EXPECT_EQ(split_sentences(text).gaps, Views{text});
  }
}

TEST(Sentences, PutBackTogetherGiveTheText) {
  const Views parts{"A", "word", "Dr", "3", ".", ".", "?", "。", "।", " ", " ", "\n", "\"", "»", "“", "\u00A0", "字"};
  std::mt19937 random(1);
  for (int round = 0; round < 3000; ++round) {
    std::string text;
    for (size_t count = random() % 20; count > 0; --count) text += parts[random() % parts.size()];
    const auto [sentences, gaps] = split_sentences(text);
    ASSERT_EQ(gaps.size(), sentences.size() + 1);
    std::string joined(gaps[0]);
    for (size_t i = 0; i < sentences.size(); ++i) {
      const std::string_view sentence = sentences[i];
      ASSERT_FALSE(sentence.empty() || sentence.starts_with(' ') || sentence.ends_with(' ')) << text;
      ASSERT_EQ(sentence.find('\n'), std::string_view::npos) << text;
      joined.append(sentence).append(gaps[i + 1]);
    }
    ASSERT_EQ(joined, text);
  }
}

TEST(Sentences, RefuseOtherEncodings) { EXPECT_THROW(split_sentences("caf\xE9."), InputError); }

}  // namespace
}  // namespace pintpot
