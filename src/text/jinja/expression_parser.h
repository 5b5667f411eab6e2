#pragma once

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

namespace pintpot::jinja {

/// Parses Jinja expressions. The statement parser shares its token stream.
class ExpressionParser {
 public:
  ExpressionParser(std::string_view source, Program& program) : lexer_(source), program_(program) {}

  uint32_t line() const { return lexer_.line(); }

  const Token& peek(size_t ahead = 0);
  Token take();
  /// Whether the next token is this name or symbol.
  bool sees(std::string_view text, size_t ahead = 0);
  bool accept(std::string_view text);
  void expect(std::string_view text);
  Token expect(Token::Type type, std::string_view description);
  [[noreturn]] void fail_expecting(std::string_view description);
  template <class Element>
  void comma_separated(std::string_view close, const Element& element) {
    while (!accept(close)) {
      element();
      if (!sees(close)) expect(",");
    }
  }

  template <class... Children>
  Node make(Syntax syntax, Children... children) {
    Node node{.syntax = syntax, .line = last_line_};
    node.children.reserve(sizeof...(children));
    (adopt(node, std::move(children)), ...);
    return node;
  }
  template <class... Children>
  Node make_named(Syntax syntax, std::string_view name, Children... children) {
    Node node = make(syntax, std::move(children)...);
    node.value = Value::borrowed(name);
    return node;
  }
  Node make_constant(Value value);
  static void adopt(Node& parent, Node child);

  Node expression();
  /// An expression that stops before `if`.
  Node disjunction();
  /// One expression, or a tuple of several with commas between.
  Node tuple(Node (ExpressionParser::*element)() = &ExpressionParser::expression);
  /// Adds a filter, whose name is next, to `subject`.
  Node filter(Node subject);

 private:
  Node conjunction();
  Node negation();
  Node comparison();
  Node arithmetic(size_t precedence);
  Node unary();
  Node primary();
  Node string();
  Node number();
  Node postfix(Node node);
  Node subscript(Node object);
  Node test(Node subject);
  Node with_arguments(Node call);
  Node make_binary(std::string_view spelling, Node left, Node right);

  Lexer lexer_;
  Program& program_;
  Token ahead_[2];
  size_t ahead_count_ = 0;
  uint32_t last_line_ = 1;
};

}  // namespace pintpot::jinja
