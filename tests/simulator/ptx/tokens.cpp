#include "simulator/ptx/tokens.hpp"

namespace simulator::ptx {
namespace {

bool is_in_word(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 || contains(std::string_view("_$%."), letter);
}

std::size_t word_length(std::string_view text) {
  std::size_t length = 0;
  while (length < text.size()) {
    if (is_in_word(text[length])) ++length;
    else if (text.substr(length).starts_with("::")) length += 2;
    else break;
  }
  return length;
}

/// Up to and with `end`, or all of the text.
std::size_t length_through(std::string_view text, std::string_view end) {
  return std::min(text.find(end, 1), text.size() - end.size()) + end.size();
}

}  // namespace

std::vector<Token> tokenize(std::string_view text) {
  std::vector<Token> tokens;
  int line = 1;
  while (!text.empty()) {
    std::size_t length = 1;
    if (text.starts_with("//")) {
      length = length_through(text, "\n");
    } else if (text.starts_with("/*")) {
      length = length_through(text, "*/");
    } else if (std::isspace(static_cast<unsigned char>(text[0])) == 0) {
      length = text[0] == '"' ? length_through(text, "\"") : std::max<std::size_t>(word_length(text), 1);
      tokens.push_back({text.substr(0, length), line});
    }
    line += static_cast<int>(std::count(text.begin(), text.begin() + length, '\n'));
    text.remove_prefix(length);
  }
  tokens.push_back({{}, line});
  return tokens;
}

std::string_view Cursor::next() {
  if (at_end()) refuse("the text ends early");
  return (at_++)->text;
}

bool Cursor::take(std::string_view text) {
  if (peek() != text) return false;
  ++at_;
  return true;
}

void Cursor::expect(std::string_view text) {
  if (!take(text)) refuse("expected '{}', not '{}'", text, peek());
}

int64_t Cursor::integer() {
  const bool is_negative = take("-");
  const std::string digits(peek());
  char* end = nullptr;
  const Bits value = std::strtoull(digits.c_str(), &end, 0);
  if (end == digits.c_str() || (*end != '\0' && *end != 'U')) refuse("expected an integer, not '{}'", digits);
  ++at_;
  return static_cast<int64_t>(is_negative ? -value : value);
}

void Cursor::skip_block() {
  for (int depth = 1; depth > 0;) {
    const std::string_view text = next();
    if (text == "{") ++depth;
    if (text == "}") --depth;
  }
}

void Cursor::skip_line() {
  for (const int first = line(); !at_end() && line() == first;) ++at_;
}

}  // namespace simulator::ptx
