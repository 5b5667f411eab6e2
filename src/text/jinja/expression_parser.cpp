#include "text/jinja/expression_parser.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "text/jinja/builtins.h"

namespace pintpot::jinja {
namespace {

/// A long run of operators or filters makes a tall tree without any recursion in the parser.
constexpr int kMaxHeight = 400;

/// In order of rising precedence. Unlike in Python, all are left-associative.
constexpr std::array<std::array<std::string_view, 4>, 4> kArithmetic{
    {{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}}};

}  // namespace

const Token& ExpressionParser::peek(size_t ahead) {
  while (ahead_count_ <= ahead) ahead_[ahead_count_++] = lexer_.next();
  return ahead_[ahead];
}

Token ExpressionParser::take() {
  const Token token = peek();
  ahead_[0] = ahead_[1];
  --ahead_count_;
  last_line_ = token.line;
  return token;
}

bool ExpressionParser::sees(std::string_view text, size_t ahead) {
  const Token& token = peek(ahead);
  return (token.type == Token::kName || token.type == Token::kSymbol) && token.text == text;
}

bool ExpressionParser::accept(std::string_view text) {
  if (!sees(text)) return false;
  take();
  return true;
}

void ExpressionParser::expect(std::string_view text) {
  if (!accept(text)) fail_expecting("'" + std::string(text) + "'");
}

Token ExpressionParser::expect(Token::Type type, std::string_view description) {
  if (peek().type != type) fail_expecting(description);
  return take();
}

void ExpressionParser::fail_expecting(std::string_view description) {
  const Token& token = peek();
  if (token.type == Token::kEnd) fail("expected ", description, ", but the template ends");
  throw FailureAt(Failure({"expected ", description, ", found '", token.text, "'"}), token.line);
}

Node ExpressionParser::make_constant(Value value) {
  Node node = make(Syntax::kConstant);
  node.value = std::move(value);
  return node;
}

Node ExpressionParser::make_binary(std::string_view spelling, Node left, Node right) {
  Node node = make(Syntax::kBinary, std::move(left), std::move(right));
  node.binary = find_operator(spelling);
  return node;
}

void ExpressionParser::adopt(Node& parent, Node child) {
  if (child.height >= kMaxHeight) {
    fail("the template passes its limit of ", std::to_string(kMaxHeight), " levels of nesting");
  }
  parent.height = std::max<uint16_t>(parent.height, child.height + 1);
  parent.children.push_back(std::move(child));
}

Node ExpressionParser::tuple(Node (ExpressionParser::*element)()) {
  Node first = (this->*element)();
  if (!sees(",")) return first;
  Node node = make(Syntax::kTuple, std::move(first));
  while (accept(",") && peek().type != Token::kClose && !sees(")")) adopt(node, (this->*element)());
  return node;
}

Node ExpressionParser::expression() {
  Node node = disjunction();
  while (accept("if")) {
    const Meter::Level nesting;
    Node condition = disjunction();
    Node alternative = accept("else") ? expression() : make_constant({});
    node = make(Syntax::kConditional, std::move(condition), std::move(node), std::move(alternative));
  }
  return node;
}

Node ExpressionParser::disjunction() {
  Node node = conjunction();
  while (accept("or")) node = make(Syntax::kOr, std::move(node), conjunction());
  return node;
}

Node ExpressionParser::conjunction() {
  Node node = negation();
  while (accept("and")) node = make(Syntax::kAnd, std::move(node), negation());
  return node;
}

Node ExpressionParser::negation() {
  if (!accept("not")) return comparison();
  const Meter::Level nesting;
  return make(Syntax::kNot, negation());
}

Node ExpressionParser::comparison() {
  constexpr std::array kRelations{"==", "!=", "<", "<=", ">", ">=", "in"};
  const auto take_relation = [&]() -> std::string_view {
    if (sees("not") && sees("in", 1) && accept("not") && accept("in")) return "not in";
    return std::ranges::any_of(kRelations, [&](const char* relation) { return sees(relation); }) ? take().text : "";
  };
  Node first = arithmetic(0);
  std::string_view relation = take_relation();
  if (relation.empty()) return first;
  Node chain = make(Syntax::kComparison, std::move(first));
  for (; !relation.empty(); relation = take_relation()) {
    adopt(chain, make(Syntax::kBinary, arithmetic(0)));
    chain.children.back().binary = find_operator(relation);
  }
  return chain;
}

Node ExpressionParser::arithmetic(size_t precedence) {
  if (precedence == kArithmetic.size()) {
    Node node = unary();
    while (sees("|") || sees("is") || sees("(")) {
      node = accept("|") ? filter(std::move(node)) : accept("is") ? test(std::move(node)) : postfix(std::move(node));
    }
    return node;
  }
  Node node = arithmetic(precedence + 1);
  while (std::ranges::any_of(kArithmetic[precedence], [&](std::string_view symbol) { return sees(symbol); })) {
    const std::string_view symbol = take().text;
    node = make_binary(symbol, std::move(node), arithmetic(precedence + 1));
  }
  return node;
}

Node ExpressionParser::unary() {
  const Meter::Level nesting;
  if (!sees("-") && !sees("+")) return postfix(primary());
  Node node = make_constant(Value::integer(take().text == "-" ? -1 : 1));
  node = make(Syntax::kBinary, std::move(node), unary());
  node.binary = [](const Value& sign, const Value& operand) {
    if (!operand.is_number()) operand.reject("a number");
    return multiply(sign, operand);
  };
  return node;
}

Node ExpressionParser::primary() {
  const Token::Type type = peek().type;
  if (type == Token::kString) return string();
  if (type == Token::kInteger || type == Token::kFloat) return number();
  if (accept("true") || accept("True")) return make_constant(Value::boolean(true));
  if (accept("false") || accept("False")) return make_constant(Value::boolean(false));
  if (accept("none") || accept("None")) return make_constant(Value::none());
  if (type == Token::kName) return make_named(Syntax::kVariable, take().text);
  Node node;
  if (accept("(")) {
    node = sees(")") ? make(Syntax::kTuple) : tuple();
    expect(")");
  } else if (accept("[")) {
    node = make(Syntax::kList);
    comma_separated("]", [&] { adopt(node, expression()); });
  } else if (accept("{")) {
    node = make(Syntax::kDict);
    comma_separated("}", [&] {
      adopt(node, expression());
      expect(":");
      adopt(node, expression());
    });
  } else {
    fail_expecting("an expression");
  }
  return node;
}

Node ExpressionParser::string() {
  const std::string_view first = take().text;
  if (first.find('\\') == first.npos && peek().type != Token::kString) return make_constant(Value::borrowed(first));
  Text& text = program_.texts.emplace_front();
  unescape(text, first);
  while (peek().type == Token::kString) unescape(text, take().text);
  return make_constant(Value::borrowed(text));
}

Node ExpressionParser::number() {
  const Token token = take();
  Text digits(token.text);
  std::erase(digits, '_');
  const char* const end = digits.data() + digits.size();
  const auto read = [&](auto number, size_t prefix, auto... base) {
    const auto result = std::from_chars(digits.data() + prefix, end, number, base...);
    if (result.ec != std::errc() || result.ptr != end) fail("'", token.text, "' is not a number that fits in 64 bits");
    return number;
  };
  if (token.type == Token::kFloat) return make_constant(Value::real(read(0.0, 0)));
  const int letter = digits.size() > 1 ? digits[1] | 0x20 : 0;
  const int base = letter == 'x' ? 16 : letter == 'o' ? 8 : letter == 'b' ? 2 : 10;
  return make_constant(Value::unsigned_integer(read(uint64_t{0}, base == 10 ? 0 : 2, base)));
}

Node ExpressionParser::postfix(Node node) {
  while (true) {
    if (accept("[")) {
      node = subscript(std::move(node));
    } else if (sees("(")) {
      node = with_arguments(make(Syntax::kCall, std::move(node)));
    } else if (!accept(".")) {
      return node;
    } else if (peek().type == Token::kInteger) {
      node = make(Syntax::kItem, std::move(node), number());
    } else {
      node = make_named(Syntax::kAttribute, expect(Token::kName, "a name").text, std::move(node));
    }
  }
}

Node ExpressionParser::subscript(Node object) {
  const auto bound = [&] { return sees(":") || sees("]") ? make_constant(Value::none()) : expression(); };
  Node node = make(Syntax::kItem, std::move(object), sees(":") ? bound() : tuple());
  if (accept(":")) {
    node.syntax = Syntax::kSlice;
    adopt(node, bound());
    adopt(node, accept(":") ? bound() : make_constant(Value::none()));
  }
  expect("]");
  return node;
}

Node ExpressionParser::with_arguments(Node call) {
  if (!accept("(")) return call;
  const Meter::Level nesting;
  bool has_named = false;
  comma_separated(")", [&] {
    if (accept("*")) return adopt(call, make(Syntax::kSpread, expression()));
    if (accept("**")) return adopt(call, make(Syntax::kSpreadNamed, expression()));
    if (peek().type != Token::kName || !sees("=", 1)) {
      if (has_named) fail_expecting("an argument with a name");
      return adopt(call, expression());
    }
    has_named = true;
    const std::string_view name = take().text;
    take();
    adopt(call, make_named(Syntax::kNamed, name, expression()));
  });
  return call;
}

Node ExpressionParser::filter(Node subject) {
  Node node = make_named(Syntax::kFilter, expect(Token::kName, "the name of a filter").text, std::move(subject));
  node.builtin = find_filter(node.name());
  return with_arguments(std::move(node));
}

Node ExpressionParser::test(Node subject) {
  const bool is_negated = accept("not");
  Node node = make_named(Syntax::kTest, expect(Token::kName, "the name of a test").text, std::move(subject));
  node.builtin = find_test(node.name());
  const Token::Type next = peek().type;
  const bool sees_operand = next == Token::kString || next == Token::kInteger || next == Token::kFloat || sees("[") ||
                            sees("{") || (next == Token::kName && !sees("else") && !sees("or") && !sees("and"));
  if (sees_operand) {
    const Meter::Level nesting;
    adopt(node, postfix(primary()));
  } else {
    node = with_arguments(std::move(node));
  }
  return is_negated ? make(Syntax::kNot, std::move(node)) : std::move(node);
}

}  // namespace pintpot::jinja
