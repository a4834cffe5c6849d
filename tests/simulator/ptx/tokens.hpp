#pragma once

#include "simulator/gpu/fault.hpp"

namespace simulator::ptx {

/// A word, with its dots, or a sign.
struct Token {
  std::string_view text;
  int line = 0;
};

/// Without comments. The last is empty.
std::vector<Token> tokenize(std::string_view text);

/// A place among tokens.
class Cursor {
public:
  explicit Cursor(const Token* at) : at_(at) {}

  std::string_view peek(int ahead = 0) const { return at_->text.empty() ? at_->text : at_[ahead].text; }
  int line() const { return at_->line; }
  bool at_end() const { return at_->text.empty(); }
  bool at_number() const { return peek() == "-" || (!at_end() && std::isdigit(peek()[0]) != 0); }

  std::string_view next();
  bool take(std::string_view text);
  void expect(std::string_view text);
  int64_t integer();
  /// After `{`: moves past the matching `}`.
  void skip_block();
  void skip_line();

  template <class... Arguments>
  [[noreturn]] void refuse(Format<sizeof...(Arguments)> text, const Arguments&... arguments) const {
    throw Fault(status::invalid_ptx, "line {} of the PTX: {}", line(), formatted(text, arguments...));
  }

private:
  const Token* at_;
};

}  // namespace simulator::ptx
