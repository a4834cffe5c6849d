#pragma once

#include <cctype>
#include <charconv>
#include <optional>
#include <string>
#include <string_view>

#include <tessera/core/dims.hpp>
#include <tessera/core/error.hpp>

namespace tessera::detail {

/// A type that opts in with `using tessera_value = void` formats and hashes through its `to_string`.
template <class T>
concept Printable = requires { typename T::tessera_value; };

inline std::string list(const Dims& dims) { return formatted("[{}]", separated(dims, ", ")); }

/// `text` as an MLIR string literal.
inline std::string quote(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < 0x20 || byte == 0x7F || c == '"' || c == '\\') quoted += formatted("\\{:02X}", byte);
    else quoted += c;
  }
  return quoted + '"';
}

/// Reads the small notations of this library. Skips white space and `//` comments between tokens.
class Scanner {
public:
  /// `subject` names the notation in errors.
  Scanner(std::string_view text, std::string_view subject) : text_(text), rest_(text), subject_(subject) {}

  /// The next character, or 0 at the end.
  char peek() {
    skip_space();
    return rest_.empty() ? '\0' : rest_.front();
  }

  bool at_digit() { return peek() >= '0' && peek() <= '9'; }

  bool accept(std::string_view token) {
    skip_space();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail(formatted("expected '{}'", token));
  }

  void expect_end() {
    skip_space();
    if (!rest_.empty()) fail("expected the end");
  }

  template <class Number = int64_t>
  Number number() {
    skip_space();
    Number value{};
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc{}) fail(error == std::errc::result_out_of_range ? "number too large" : "expected a number");
    rest_.remove_prefix(end - rest_.data());
    return value;
  }

  /// Letters, digits and any of `extra`.
  std::string word(std::string_view extra = "_") {
    skip_space();
    std::size_t length = 0;
    while (length < rest_.size() &&
           (std::isalnum(static_cast<unsigned char>(rest_[length])) != 0 || contains(extra, rest_[length])))
      ++length;
    if (length == 0) fail("expected a name");
    return std::string(take(length));
  }

  /// A string literal as `quote` writes it, or a bare word.
  std::string name() {
    if (!accept("\"")) return word();
    std::string text;
    for (char c = take(1)[0]; c != '"'; c = take(1)[0]) text += c == '\\' ? escaped() : c;
    return text;
  }

  /// The next `length` bytes as they are.
  std::string_view take(std::size_t length) {
    if (length > rest_.size()) fail("it ends too early");
    const std::string_view taken = rest_.substr(0, length);
    rest_.remove_prefix(length);
    return taken;
  }

  /// Calls `item` for each element of a comma-separated list between two brackets.
  template <class Item>
  void each(std::string_view open, std::string_view close, Item item) {
    expect(open);
    while (!accept(close)) {
      item();
      if (!accept(",")) return expect(close);
    }
  }

  Dims numbers(std::string_view open = "[", std::string_view close = "]") {
    Dims values;
    each(open, close, [&] { values.push_back(number()); });
    return values;
  }

  [[noreturn]] void fail(std::string_view problem) const {
    throw ProgramError("cannot read {} '{}': {} at offset {}", subject_, text_.substr(0, 160), problem,
                       text_.size() - rest_.size());
  }

private:
  void skip_space() {
    while (!rest_.empty()) {
      if (rest_.starts_with("//")) rest_.remove_prefix(std::min(rest_.find('\n'), rest_.size()));
      else if (std::isspace(static_cast<unsigned char>(rest_.front())) != 0) rest_.remove_prefix(1);
      else break;
    }
  }

  char escaped() {
    if (rest_.starts_with('"') || rest_.starts_with('\\')) return take(1)[0];
    const char* digits = take(2).data();  // NOLINT(bugprone-suspicious-stringview-data-usage)
    unsigned byte = 0;
    if (std::from_chars(digits, digits + 2, byte, 16).ptr != digits + 2) fail("bad escape");
    return static_cast<char>(byte);
  }

  std::string_view text_;
  std::string_view rest_;
  std::string_view subject_;
};

/// A file's text without its byte-order mark. `subject` names it in the error for any encoding but UTF-8.
inline std::string_view without_mark(std::string_view text, std::string_view subject) {
  constexpr std::string_view mark = "\xEF\xBB\xBF";
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
    throw ProgramError("cannot read {}: it is in UTF-16; save it as UTF-8", subject);
  return text.substr(text.starts_with(mark) ? mark.size() : 0);
}

/// Reads all of `text` with `read(scanner)`.
template <class Read>
auto parse_all(std::string_view text, std::string_view subject, Read read) {
  Scanner scanner(text, subject);
  auto value = read(scanner);
  scanner.expect_end();
  return value;
}

/// A number that is not negative, which may end in KiB, MiB or GiB.
inline int64_t parse_count(std::string_view text, std::string_view subject) {
  return parse_all(text, subject, [](Scanner& in) {
    const int64_t number = in.number();
    const int shift = in.accept("KiB") ? 10 : in.accept("MiB") ? 20 : in.accept("GiB") ? 30 : 0;
    if (number < 0 || number > INT64_MAX >> shift) in.fail("it must be from 0 to 2^63");
    return number << shift;
  });
}

/// The enumerator whose position `name` has in `names`.
template <class Enum, class Names>
Enum parse_enum(std::string_view name, const Names& names, std::string_view subject) {
  const int64_t position = index_of(names, name);
  if (position < 0) throw ProgramError("unknown {} '{}'; valid: {}", subject, name, separated(names, ", "));
  return static_cast<Enum>(position);
}

/// The base of the formatters of enumerations that have a `to_string`.
template <class Enum>
struct EnumFormatter : fmt::formatter<std::string_view> {
  auto format(Enum value, fmt::format_context& context) const {
    return fmt::formatter<std::string_view>::format(to_string(value), context);
  }
};

}  // namespace tessera::detail

template <tessera::detail::Printable T>
struct fmt::formatter<T> : fmt::formatter<std::string_view> {
  auto format(const T& value, fmt::format_context& context) const {
    return fmt::formatter<std::string_view>::format(value.to_string(), context);
  }
};

template <tessera::detail::Printable T>
struct std::hash<T> {  // NOLINT(bugprone-std-namespace-modification)
  std::size_t operator()(const T& value) const { return std::hash<std::string>{}(value.to_string()); }
};
