#pragma once

// Formatting for the library's own headers. fmt's checked strings cost each includer a parser for every list of
// argument types, which adds up to seconds; this costs a little for each type.

#include <fmt/format.h>

#include <initializer_list>
#include <string>
#include <string_view>

namespace tessera::detail {

/// A format string, which does not compile unless it has `Fields` fields.
template <std::size_t Fields>
struct Format {
  const char* text;

  consteval Format(const char* literal) : text(literal) {
    std::size_t fields = 0;
    for (const char* at = literal; *at != '\0'; ++at) {
      if (*at == '{' && at[1] == '{') ++at;
      else if (*at == '{' && at[1] >= '0' && at[1] <= '9') return;  // Numbered fields may repeat.
      else if (*at == '{') ++fields;
    }
    if (fields != Fields) throw fmt::format_error("the number of fields is not that of the arguments");
  }
};

using FormatArgument = fmt::basic_format_arg<fmt::format_context>;

template <class T>
FormatArgument format_argument(const T& value) {
  return fmt::format_args(fmt::make_format_args(value)).get(0);
}

inline std::string format_all(const char* text, std::initializer_list<FormatArgument> arguments) {
  return fmt::vformat(text, fmt::format_args(arguments.begin(), static_cast<int>(arguments.size())));
}

/// Our own types go as their text, which spares each file that formats one the code of a formatter.
template <class T>
decltype(auto) in_plain_type(const T& value) {
  if constexpr (requires { typename T::tessera_value; }) return value.to_string();
  else if constexpr (std::is_enum_v<T>) return to_string(value);
  else return (value);
}

template <class... Arguments>
std::string formatted(Format<sizeof...(Arguments)> format, const Arguments&... arguments) {
  return format_all(format.text, {format_argument(in_plain_type(arguments))...});
}

/// The formatted elements of `range`, with `separator` between them.
template <class Range>
std::string separated(const Range& range, std::string_view separator) {
  std::string text;
  bool first = true;
  for (const auto& element : range) {
    if (!first) text += separator;
    text += formatted("{}", element);
    first = false;
  }
  return text;
}

}  // namespace tessera::detail
