// What only the sanitizers can see: leaks, stale pointers and overflow. The results are checked in Python.
#include <gtest/gtest.h>

#include <random>

#include "pintpot/error.h"
#include "text/jinja/template.h"

namespace pintpot::jinja {
namespace {

std::string render(std::string_view source,
                   Meter::Limits limits = {.bytes = 1 << 20, .steps = 1'000'000, .depth = 200}) {
  return Template(source, "test").render(limits, [](Dict& variables) {
    variables.set(Value::borrowed("text"), Value::borrowed("aé😀 b"));
    variables.set(Value::borrowed("broken"), Value::borrowed("\x80x\xF0\x9F"));
  });
}

TEST(Jinja, FreesCyclesThroughNamespaces) {
  EXPECT_EQ(render("{% set a = namespace() %}{% set a.all = [{'b': namespace(a=a)}] %}{{ a.all[0].b.a.all | length }}"),
            "1");
  EXPECT_EQ(render("{% for i in [1] %}{{ loop.changed(loop) }}{% endfor %}"), "True");
  EXPECT_THROW(render("{% set a = namespace() %}{% set a.me = a %}{{ 1 / 0 }}"), InputError);
}

TEST(Jinja, FreesALongChainWithoutRecursion) {
  EXPECT_EQ(render("{% set a = namespace() %}{% for i in range(100000) %}{% set a.n = namespace(n=a.n) %}{% endfor %}.",
                   {.bytes = 1 << 26, .steps = 100'000'000, .depth = 200}),
            ".");
}

TEST(Jinja, CountsOnlyLiveMemory) {
  EXPECT_EQ(render("{% for i in range(1000) %}{% set a = namespace(text='a' * 100) %}{% endfor %}.",
                   {.bytes = 4096, .steps = 1'000'000, .depth = 200}),
            ".");
}

TEST(Jinja, ValuesOutliveWhatMadeThem) {
  EXPECT_EQ(render("{% set a = namespace() %}{% for i in [1, 2] if i %}{% set a.loop = loop %}{% break %}{% endfor %}"
                   "{{ a.loop.index }}{{ a.loop.last is boolean }}"),
            "1True");
  EXPECT_THROW(render("{% set a = namespace() %}{% macro outer(x) %}{% macro inner() %}{{ x }}{% endmacro %}"
                      "{% set a.m = inner %}{% endmacro %}{{ outer(1) }}{{ a.m() }}"),
               InputError);
}

TEST(Jinja, RandomExpressionsRenderOrAreRefused) {
  // clang-format off
  const std::vector<std::string> operands{
      "text", "broken", "''", "'%5s{}'", "missing", "none", "0", "2", "(-1)", "1e308", "9223372036854775807",
      "(-9223372036854775807 - 1)", "[]", "[2, 'a']", "{'a': 1}", "range(3)", "(text ~ 1)", "namespace(a=1)"};
  const std::vector<std::string> operations{
      " + @", " - @", " * @", " // @", " % @", " ** @", " < @", " in @", "[@]", "[@:@]", "[@:@:@]", " | tojson(@, @)",
      " | indent(@)", " | int(@, @)", " | round(@)", " | truncate(@, @, @, @)", " | center(@)", " | batch(@, @) | list",
      " | sort(attribute=@)", " | title", " | reverse", " | last", " | abs", " | replace(@, @, @)", ".rsplit(@, @)",
      ".split(@)", ".strip(@)", ".rfind(@, @)", ".zfill(@)", ".format(@)", ".splitlines()", " and range(@, @, @)[@]"};
  // clang-format on
  std::mt19937 random(0);
  const auto choose = [&](const std::vector<std::string>& choices) { return choices[random() % choices.size()]; };
  int rendered = 0;
  for (int i = 0; i < 10000; ++i) {
    std::string source = "{{ @" + choose(operations) + " }}";
    for (size_t at = 0; (at = source.find('@')) != std::string::npos;) source.replace(at, 1, choose(operands));
    if (i % 10 == 0) source.erase(random() % source.size(), random() % 8);
    try {
      render(source);
      ++rendered;
    } catch (const InputError& error) {
      ASSERT_TRUE(std::string_view(error.what()).starts_with("test")) << source;
    }
  }
  EXPECT_GT(rendered, 1000);
}

}  // namespace
}  // namespace pintpot::jinja
