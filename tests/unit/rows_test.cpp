#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <random>

#include "pintpot/error.h"
#include "pintpot/row.h"

namespace pintpot {
namespace {

using Strings = std::vector<std::string>;
using namespace std::string_literals;

RowFormat templates(const std::optional<std::string>& prompt, const std::optional<std::string>& completion = {}) {
  RowFormat format;
  format.prompt = prompt;
  format.completion = completion;
  return format;
}

class Rows : public testing::Test {
 protected:
  void SetUp() override { std::filesystem::create_directory(folder_); }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  std::vector<Row> read(const std::string& content, const std::string& name = "rows", const RowFormat& format = {}) {
    std::ofstream(folder_ / name, std::ios::binary) << content;
    const auto source = open_rows(folder_ / name, format);
    source->limit_records(record_limit_);
    std::vector<Row> rows;
    while (auto row = source->next()) rows.push_back(std::move(*row));
    EXPECT_FALSE(source->next());
    return rows;
  }

  Row one(const std::string& content, const RowFormat& format = {}) { return read(content, "rows", format).at(0); }

  Strings prompts(const std::string& content, const std::string& name = "rows") {
    Strings found;
    for (const Row& row : read(content, name)) found.push_back(row.prompt.value());
    return found;
  }

  void expect_refusal(const std::string& content, std::string_view cause, const std::string& name = "rows",
                      const RowFormat& format = {}) {
    try {
      read(content, name, format);
      ADD_FAILURE() << "accepted " << content;
    } catch (const InputError& error) {
      EXPECT_NE(std::string_view(error.what()).find(cause), std::string_view::npos) << error.what();
    }
  }

  uint64_t record_limit_ = UINT64_MAX;

 private:
  std::filesystem::path folder_ = testing::TempDir() + "pintpot rows " + std::to_string(std::random_device()());
};

TEST_F(Rows, AFirstRowOfUnitsIsNotTakenForData) {
  for (const std::string units : {",,kg", "-,,[m2]", ",,-"}) {
    expect_refusal("prompt,note,n\r\n" + units + "\r\n\"a\nb\",,1.5\r\n", "line 2: the first row looks like",
                   "rows.csv");
  }
  EXPECT_EQ(prompts("prompt,n\n,2\na,1\n,kg\nb,3\n", "rows.csv"), (Strings{"", "a", "", "b"}));
  EXPECT_EQ(prompts("prompt,n\na,unknown\nb,1\n", "rows.csv"), (Strings{"a", "b"}));
  EXPECT_EQ(prompts("prompt,completion\none,two\n1,2\n", "rows.csv"), (Strings{"one", "1"}));
}

TEST_F(Rows, AMarginGoesWithEveryFormOfPair) {
  const std::string record = R"({"q": "a", "chosen": "b", "rejected": "c", "margin": 0.5})";
  EXPECT_EQ(one(record).margin, 0.5);
  EXPECT_EQ(one(record, templates("{q}")).margin, 0.5);
  RowFormat pair;
  pair.chosen = "{q}{chosen}";
  pair.rejected = "{q}{rejected}";
  EXPECT_EQ(one(record, pair).margin, 0.5);
  EXPECT_EQ(one(R"({"instruction": "a", "output": ["b", "c"], "margin": 0.5})").margin, 0.5);
}

TEST_F(Rows, EveryWayOfSavingGivesTheSameRows) {
  for (const char* content : {
           "a\nb\n",
           "a\rb\r",
           "\uFEFFa\r\nb",
           "{\"prompt\":\"a\"}\n{\"prompt\":\"b\"}\n",
           "\uFEFF\r\n{\"prompt\":\"a\"}\r\n \r\n\uFEFF{\" Prompt\":\"\\u0062\",\"text\":null}",
           "{\n  \"prompt\": \"a\"\n}\n{\n  \"prompt\": \"b\"\n}\n",
           R"([{"prompt":"a","other":["]}\"\\",{}]},{"prompt":"b"}])",
           "\uFEFF [\r\n {\"prompt\":\r\n\"a\"} ,\r\n {\"prompt\":\"b\"}\r\n]\r\n",
       }) {
    EXPECT_EQ(prompts(content), (Strings{"a", "b"})) << content;
  }
  for (const char* name : {"rows", "rows.txt", "rows.json"}) EXPECT_EQ(prompts("", name), Strings{});
  EXPECT_EQ(prompts("[ ]"), Strings{});
}

TEST_F(Rows, PlainTextKeepsEmptyLinesAndSpaces) {
  EXPECT_EQ(prompts("\n a \r\n\r\nb\n\n"), (Strings{"", " a ", "", "b", ""}));
  EXPECT_EQ(prompts("[INST] hi\n{name}"), (Strings{"[INST] hi", "{name}"}));
  EXPECT_EQ(prompts(R"({"prompt":"a"})", "rows.TXT"), Strings{R"({"prompt":"a"})"});
}

TEST_F(Rows, RecordsMayCrossTheReadBuffer) {
  for (size_t length = 65520; length < 65540; ++length) {
    const std::string text(length, 'x');
    EXPECT_EQ(prompts(text + "é\r\nb"), (Strings{text + "é", "b"}));
    EXPECT_EQ(prompts(R"([{"prompt":")" + text + R"(\""},{"prompt":"b"}])"), (Strings{text + '"', "b"}));
  }
}

TEST_F(Rows, ErrorsNameTheLineAndTheCause) {
  const std::string good = "{\"text\":\"a\"}\n\n";
  EXPECT_TRUE(read(good + good).at(1).origin.ends_with("rows line 3"));
  expect_refusal(good + "{\"text\":\"b\"\n" + good, "line 3: within the record: not valid JSON");
  expect_refusal(good + R"({"text":"\ud800"})", "line 3: within the record: not valid JSON");
  expect_refusal(good + R"({"text":1e999})", "line 3: within the record: not valid JSON");
  expect_refusal(good + "{\"text\":\"caf\xE9\"}", "line 3: byte 13 (0xE9) is not UTF-8");
  expect_refusal(good + R"({"text":3})", "line 3: `text` must be text, but is 3");
  expect_refusal(good + R"({"text":"a","text":"b"})", "`text` is there twice");
  expect_refusal(good + R"({"id":1,"question":"a"})", "found `id`, `question`");
  expect_refusal("hello", "line 1: expected a JSON object, found hello", "rows.JSONL");
  expect_refusal("a\r\nb\xFF", "line 2: byte 2 (0xFF) is not UTF-8");
  expect_refusal("\xFF\xFEh\0i\0"s, "line 1: the text is UTF-16");
  expect_refusal("h\0i\0"s, "UTF-16");
  expect_refusal("[" + good, "ends before the array's closing bracket");
  expect_refusal("[" + good + good + "]", "line 3 (row 2): expected a comma");
  expect_refusal("[" + good + "] x", "more after");
}

TEST_F(Rows, OtherFormatsAreRefusedByName) {
  expect_refusal("PK\x03\x04", "Excel", "rows.xlsx");
  expect_refusal("\x1F\x8B\x08", "gzip", "rows.jsonl");
}

TEST_F(Rows, LimitsAreExact) {
  record_limit_ = 12;
  EXPECT_EQ(one(R"({"text":"a"})").source_bytes, 12U);
  EXPECT_THROW(read(R"({"text":"ab"})"), BudgetError);
  record_limit_ = UINT64_MAX;
  const auto nested = [](size_t depth) {
    return R"({"text":"a","x":)" + std::string(depth - 1, '[') + std::string(depth - 1, ']') + "}";
  };
  EXPECT_EQ(one(nested(128)).text, "a");
  expect_refusal(nested(129), "deeper than 128");
  std::string wide = R"({"text":"a")";
  for (int i = 1; i < 1024; ++i) wide += std::format(R"(,"{}":0)", i);
  EXPECT_EQ(one(wide + "}").text, "a");
  expect_refusal(wide + R"(,"x":0})", "over 1024 keys");
}

TEST_F(Rows, MessagesInEverySpelling) {
  const std::string expected = R"([{"role":"system","content":"s"},{"role":"user","content":"q"}])";
  for (const std::string& content : Strings{
           R"({"prompt":"q","messages":)" + expected + "}",
           R"({"prompt":)" + expected + "}",
           R"({"system":"s","prompt":"q"})",
           R"({"system":"s","messages":[{"Role": "user", "Content": "q"}]})",
           R"({"system":"s","conversations":[{"from":"system","value":"s"},{"from":"Human","value":"q"}]})",
           R"({"system":"s","instruction":"q","input":"","history":[]})",
       }) {
    EXPECT_EQ(one(content).messages, expected) << content;
  }
  const std::string call = R"([{"role":"assistant","tool_calls":[{"name":"f"}]}])";
  EXPECT_EQ(one(R"({"messages":)" + call + "}").messages, call);
  expect_refusal(R"({"messages":[]})", "has no messages");
  expect_refusal(R"({"messages":[{"role":"user","text":"q"}]})", "message 1 of `messages`: there is no `content`");
  expect_refusal(R"({"messages":[{"role":"user","content":null}]})", "`content` must be text");
  expect_refusal(R"({"conversations":[{"from":"narrator","value":"q"}]})", "narrator");
}

TEST_F(Rows, Completions) {
  EXPECT_EQ(one(R"({"prompt":"q","completion":"a"})").completion, "a");
  const std::string start = R"({"prompt":[{"role":"user","content":"q"}],"completion":[)";
  const std::string answer = R"({"role":"assistant","content":"a"})";
  EXPECT_EQ(one(start + answer + "]}").completion, "a");
  expect_refusal(start + answer + "," + answer + "]}", "only one assistant message");
}

TEST_F(Rows, TemplateVariables) {
  EXPECT_EQ(one(R"({"prompt":"q","tools":"[{\"a\":1}]","chat_template_kwargs":{"think":false}})").template_variables,
            R"({"tools":[{"a":1}],"think":false})");
  EXPECT_FALSE(one(R"({"prompt":"q","tools":"","chat_template_kwargs":{}})").template_variables);
  expect_refusal(R"({"prompt":"q","tools":{}})", "`tools` must be a list");
  expect_refusal(R"({"prompt":"q","tools":"["})", "`tools`: within");
}

TEST_F(Rows, Alpaca) {
  const Row row = one(R"({"instruction":"Add","input":"1 2","output":"3","text":"rendered"})");
  EXPECT_EQ(row.prompt, "Add\n\n1 2");
  EXPECT_EQ(row.completion, "3");
  EXPECT_FALSE(row.text);
  EXPECT_EQ(one(R"({"instruction":"c","output":"d","history":[["a","b"]]})").messages,
            R"([{"role":"user","content":"a"},{"role":"assistant","content":"b"},{"role":"user","content":"c"}])");
  expect_refusal(R"({"instruction":"a","context":"b","response":"c"})", "found `instruction`, `context`");
  expect_refusal(R"({"instruction":"a","output":["b","c","d"]})", "a pair with the better answer first");
}

TEST_F(Rows, TokenIds) {
  const Row row = one(R"({"text":"a","input_ids":[ 0, 2147483647 ],"labels":[-100.0,7],"attention_mask":[1,1]})");
  EXPECT_EQ(row.input_ids, (std::vector{0, 2147483647}));
  EXPECT_EQ(row.labels, (std::vector{-100, 7}));
  for (const char* id : {"-100", "1.5", "2147483648", "\"1\"", "[1]", "null"}) {
    expect_refusal(std::format(R"({{"input_ids":[{}]}})", id), "not a token id");
  }
  expect_refusal(R"({"input_ids":[1,2],"attention_mask":[1,0]})", "`attention_mask` with zeros");
}

TEST_F(Rows, MasksChooseTheLabels) {
  EXPECT_EQ(one(R"({"input_ids":[5,6,7],"completion_mask":[0,1,1],"assistant_masks":[1,1,0]})").labels,
            (std::vector{-100, 6, -100}));
  EXPECT_EQ(one(R"({"input_ids":[5,6],"completion_mask":[0,1],"labels":[5,-100]})").labels, (std::vector{5, -100}));
  expect_refusal(R"({"input_ids":[5,6],"completion_mask":[1]})", "1 values in `completion_mask`");
}

TEST_F(Rows, ColumnTemplates) {
  const Row row = one(R"({"q":"{n}\\n","n":4,"none":null})", templates(R"({{{q}}}\n\\n\d{none})", "{n}"));
  EXPECT_EQ(row.prompt, "{{n}\\n}\n\\n\\d");
  EXPECT_EQ(row.completion, "4");
  const Row line = one("hi", templates("{text}, {text}"));
  EXPECT_EQ(line.prompt, "hi, hi");
  EXPECT_EQ(line.source_bytes, 6U);
  expect_refusal(R"({"a":1,"b":2})", "there is no `c`; found `a`, `b`", "rows", templates("{c}"));
  expect_refusal(R"({"text":"a"})", "add --prompt", "rows", templates({}, "{text}"));
  for (const char* pattern : {"{a", "a}", "{}", "{a{b}"})
    expect_refusal("", "--prompt: expected", "rows", templates(pattern));
}

}  // namespace
}  // namespace pintpot
