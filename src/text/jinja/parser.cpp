// Reads statements.
#include <algorithm>

#include "text/jinja/expression_parser.h"

namespace pintpot::jinja {
namespace {

class Parser : public ExpressionParser {
 public:
  using ExpressionParser::ExpressionParser;

  /// Statements up to a tag that starts with one of `ends`, whose name is left next; without any, up to the end.
  Node block(std::initializer_list<std::string_view> ends) {
    const Meter::Level nesting;
    Node node = make(Syntax::kBlock);
    while (peek().type != Token::kEnd) {
      const Token token = take();
      if (token.type == Token::kData) {
        if (!token.text.empty()) adopt(node, make_constant(Value::borrowed(token.text)));
        continue;
      }
      const bool is_statement = token.type == Token::kOpenStatement;
      if (is_statement && std::ranges::any_of(ends, [&](std::string_view end) { return sees(end); })) return node;
      adopt(node, is_statement ? statement() : tuple());
      expect(Token::kClose, is_statement ? "'%}'" : "'}}'");
    }
    if (ends.size() > 0) fail_expecting(*ends.begin());
    return node;
  }

 private:
  /// The rest of the opening tag, and the block after it.
  Node body(std::initializer_list<std::string_view> ends) {
    accept(":");
    expect(Token::kClose, "'%}'");
    return block(ends);
  }

  Node body_through(std::string_view end) {
    Node node = body({end});
    take();
    return node;
  }

  /// A body that Jinja runs as a function, so that `break` cannot leave it.
  Node function_body(std::string_view end) {
    const bool was_in_loop = std::exchange(is_in_loop_, false);
    Node node = body_through(end);
    is_in_loop_ = was_in_loop;
    return node;
  }

  Node statement() {
    const std::string_view tag = expect(Token::kName, "the name of a tag").text;
    if (tag == "if") return if_statement();
    if (tag == "for") return for_statement();
    if (tag == "set") return set_statement();
    if (tag == "macro") return macro_statement();
    if (tag == "call") return call_statement();
    if (tag == "with") return with_statement();
    if (tag == "filter") return filtered_capture(filter(make(Syntax::kCapture)), "endfilter");
    if (tag == "generation") return make(Syntax::kScope, function_body("endgeneration"));
    if (tag == "print") return expression();
    if (tag != "break" && tag != "continue") fail("the tag '", tag, "' is out of place or not implemented");
    if (!is_in_loop_) fail("'", tag, "' is outside a loop");
    return make(tag == "break" ? Syntax::kBreak : Syntax::kContinue);
  }

  Node if_statement() {
    Node node = make(Syntax::kIf);
    do {
      adopt(node, tuple(&Parser::disjunction));
      adopt(node, body({"endif", "elif", "else"}));
    } while (accept("elif"));
    if (take().text == "else") {
      adopt(node, make_constant(Value::boolean(true)));
      adopt(node, body_through("endif"));
    }
    return node;
  }

  Node for_statement() {
    Node names = targets();
    expect("in");
    Node iterable = tuple(&Parser::disjunction);
    Node condition = accept("if") ? make(Syntax::kScope, names, expression()) : make(Syntax::kScope);
    if (sees("recursive")) fail("recursive loops are not implemented");
    const bool was_in_loop = std::exchange(is_in_loop_, true);
    Node each = make(Syntax::kScope, std::move(names), make_named(Syntax::kVariable, "loop"));
    adopt(each, body({"endfor", "else"}));
    is_in_loop_ = was_in_loop;
    Node otherwise = take().text == "else" ? make(Syntax::kScope, body_through("endfor")) : make(Syntax::kScope);
    return make(Syntax::kFor, std::move(iterable), std::move(each), std::move(condition), std::move(otherwise));
  }

  Node set_statement() {
    Node names = targets();
    Node value = accept("=") ? tuple() : filtered_capture(make(Syntax::kCapture), "endset");
    return make(Syntax::kSet, std::move(names), std::move(value));
  }

  /// `node` is an empty capture or a filter of one. The filters are written before the body that they apply to.
  Node filtered_capture(Node node, std::string_view end) {
    while (accept("|")) node = filter(std::move(node));
    fill_capture(node, make(Syntax::kScope, function_body(end)));
    return node;
  }

  static void fill_capture(Node& node, Node scope) {
    if (node.syntax == Syntax::kCapture) return adopt(node, std::move(scope));
    fill_capture(node.children[0], std::move(scope));
    // Adopting the children again recomputes the height.
    for (Node& child : std::exchange(node.children, {})) adopt(node, std::move(child));
  }

  Node with_statement() {
    Node names = make(Syntax::kTuple), values = make(Syntax::kTuple);
    while (peek().type != Token::kClose) {
      if (!names.children.empty()) expect(",");
      adopt(names, target());
      expect("=");
      adopt(values, expression());
    }
    return make(Syntax::kWith, std::move(values), make(Syntax::kScope, std::move(names), body_through("endwith")));
  }

  Node macro_statement() {
    Node name = variable();
    Node scope = parameters();
    adopt(scope, function_body("endmacro"));
    Node macro = make_named(Syntax::kMacro, name.name(), std::move(scope));
    return make(Syntax::kSet, std::move(name), std::move(macro));
  }

  Node call_statement() {
    Node scope = sees("(") ? parameters() : make(Syntax::kScope);
    Node call = expression();
    if (call.syntax != Syntax::kCall) fail("the tag 'call' needs a call");
    adopt(scope, function_body("endcall"));
    adopt(call, make_named(Syntax::kNamed, "caller", make_named(Syntax::kMacro, "caller", std::move(scope))));
    return call;
  }

  Node parameters() {
    Node scope = make(Syntax::kScope);
    expect("(");
    comma_separated(")", [&] {
      Node parameter = make(Syntax::kParameter, variable());
      if (accept("=")) adopt(parameter, expression());
      adopt(scope, std::move(parameter));
    });
    return scope;
  }

  Node variable() { return make_named(Syntax::kVariable, expect(Token::kName, "a name").text); }

  Node target() {
    const Meter::Level nesting;
    if (accept("(")) {
      Node node = targets();
      expect(")");
      return node;
    }
    Node node = variable();
    return accept(".") ? make_named(Syntax::kAttribute, variable().name(), std::move(node)) : std::move(node);
  }

  Node targets() {
    Node first = target();
    if (!sees(",")) return first;
    Node node = make(Syntax::kTuple, std::move(first));
    while (accept(",") && !sees(")")) adopt(node, target());
    return node;
  }

  bool is_in_loop_ = false;
};

}  // namespace

void parse(std::string_view source, Program& program) {
  Parser parser(source, program);
  try {
    program.root = parser.make(Syntax::kScope, parser.block({}));
  } catch (const FailureAt&) {
    throw;
  } catch (const Failure& failure) {
    throw FailureAt(failure, parser.line());
  }
}

}  // namespace pintpot::jinja
