#include "text/jinja/parser.h"

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "base/error.h"
#include "text/jinja/expression_parser.h"

namespace terrace::jinja {
namespace {

class Parser : ExpressionParser {
 public:
  using ExpressionParser::ExpressionParser;

  /// Reads up to a tag named in `enders`, and stops at its name. With none, reads to the end of the template.
  Block block(std::initializer_list<std::string_view> enders) {
    const Nested nested(*this);
    Block statements;
    while (peek().kind != Token::Kind::kEnd) {
      Statement statement;
      const Token& opening = next();
      if (opening.kind == Token::Kind::kText) {
        statement.expressions.push_back(leaf(Expression::Kind::kLiteral, opening.text));
      } else if (opening.kind == Token::Kind::kOutputStart) {
        statement.expressions.push_back(expressions());
        expect(Token::Kind::kOutputEnd, "'}}'");
      } else if (std::ranges::any_of(enders, [&](std::string_view ender) { return at(ender); })) {
        return statements;
      } else {
        tag(statement);
        expect(Token::Kind::kBlockEnd, "'%}'");
      }
      statements.push_back(std::move(statement));
    }
    if (enders.size() != 0) expected(fmt::format("'{}'", *std::rbegin(enders)));
    return statements;
  }

 private:
  void tag(Statement& statement) {
    const std::string& name = expect(Token::Kind::kName, "the name of a tag");
    if (name == "if") return if_tag(statement);
    if (name == "for") return for_tag(statement);
    if (name == "set") return set_tag(statement);
    if (name == "macro") return macro_tag(statement);
    if (name == "call") return call_tag(statement);
    if (name == "filter") return filter_tag(statement);
    if (name == "with") return with_tag(statement, "endwith");
    // transformers marks the assistant's turns with this one, for training.
    if (name == "generation") return with_tag(statement, "endgeneration");
    if (name != "break" && name != "continue") reject(fmt::format("unexpected or unsupported tag '{}'", name));
    if (!in_loop_) reject(fmt::format("'{}' is outside a loop", name));
    statement.kind = name == "break" ? Statement::Kind::kBreak : Statement::Kind::kContinue;
  }

  /// Closes the current tag, adds a block to `statement`, and returns the name of the tag that ended it.
  std::string_view body(Statement& statement, std::initializer_list<std::string_view> enders) {
    accept(":");
    expect(Token::Kind::kBlockEnd, "'%}'");
    statement.blocks.push_back(block(enders));
    return next().text;
  }

  void if_tag(Statement& statement) {
    statement.kind = Statement::Kind::kIf;
    std::string_view ender = "elif";
    while (ender == "elif") {
      statement.expressions.push_back(expressions(false));
      ender = body(statement, {"elif", "else", "endif"});
    }
    else_block(statement, ender, "endif");
  }

  void else_block(Statement& statement, std::string_view found, std::string_view ender) {
    if (found == "else") {
      body(statement, {ender});
    } else {
      statement.blocks.emplace_back();
    }
  }

  void for_tag(Statement& statement) {
    statement.kind = Statement::Kind::kFor;
    statement.expressions.push_back(target());
    expect("in");
    statement.expressions.push_back(expressions(false));
    if (accept("if")) statement.expressions.push_back(expression());
    if (at("recursive")) reject("recursive loops are not supported");
    const bool outer = std::exchange(in_loop_, true);
    const std::string_view ender = body(statement, {"else", "endfor"});
    in_loop_ = outer;
    else_block(statement, ender, "endfor");
  }

  Expression more_filters(Expression subject) {
    while (accept("|")) subject = filter(std::move(subject));
    return subject;
  }

  void set_tag(Statement& statement) {
    statement.expressions.push_back(target());
    if (accept("=")) {
      statement.kind = Statement::Kind::kSet;
      statement.expressions.push_back(expressions());
    } else {
      statement.kind = Statement::Kind::kSetBlock;
      statement.expressions.push_back(more_filters(leaf(Expression::Kind::kCaptured)));
      body(statement, {"endset"});
    }
  }

  void filter_tag(Statement& statement) {
    statement.kind = Statement::Kind::kFilter;
    statement.expressions.push_back(more_filters(filter(leaf(Expression::Kind::kCaptured))));
    body(statement, {"endfilter"});
  }

  void with_tag(Statement& statement, std::string_view ender) {
    statement.kind = Statement::Kind::kWith;
    while (peek().kind != Token::Kind::kBlockEnd) {
      if (!statement.expressions.empty()) expect(",");
      statement.expressions.push_back(target());
      expect("=");
      statement.expressions.push_back(expression());
    }
    body(statement, {ender});
  }

  void signature(Statement& statement) {
    expect("(");
    while (!at(")")) {
      const std::string& name = statement.parameters.emplace_back(expect(Token::Kind::kName, "a parameter"));
      statement.expressions.push_back(accept("=") ? expression()
                                                  : leaf(Expression::Kind::kLiteral, Value::undefined(name)));
      if (!accept(",")) break;
    }
    expect(")");
  }

  void macro_body(Statement& statement, std::string_view ender) {
    const bool outer = std::exchange(in_loop_, false);
    body(statement, {ender});
    in_loop_ = outer;
  }

  void macro_tag(Statement& statement) {
    statement.kind = Statement::Kind::kMacro;
    statement.name = expect(Token::Kind::kName, "the name of a macro");
    signature(statement);
    macro_body(statement, "endmacro");
  }

  void call_tag(Statement& statement) {
    statement.kind = Statement::Kind::kCall;
    statement.name = "caller";
    if (at("(")) signature(statement);
    statement.expressions.push_back(expression());
    if (statement.expressions.back().kind != Expression::Kind::kCall) expected("a call");
    macro_body(statement, "endcall");
  }

  bool in_loop_ = false;
};

}  // namespace

Block parse(std::string_view source) { return Parser(lex(source)).block({}); }

}  // namespace terrace::jinja
