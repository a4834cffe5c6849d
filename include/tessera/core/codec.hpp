#pragma once

// One textual encoding for plain data: the attributes of per-device ops, messages, and the keys of tables.
// An aggregate is its members in order. Those that a text lacks at the end keep their defaults, so new ones go last.

#include <map>
#include <tuple>
#include <variant>

#include <tessera/core/scalar.hpp>

namespace tessera::detail {

template <class T, template <class...> class Template>
inline constexpr bool is_instance = false;
template <template <class...> class Template, class... Arguments>
inline constexpr bool is_instance<Template<Arguments...>, Template> = true;

/// Converts to any member. An optional takes it through its own constructor.
struct AnyMember {
  template <class T>
    requires(!is_instance<T, std::optional>)
  operator T() const;
};

template <class T, class... Given>
constexpr std::size_t member_count() {
  if constexpr (requires { T{Given{}..., AnyMember{}}; }) return member_count<T, Given..., AnyMember>();
  else return sizeof...(Given);
}

/// References to the members of an aggregate.
template <class T>
auto members(T& value) {
  constexpr std::size_t count = member_count<std::remove_const_t<T>>();
  static_assert(count <= 10, "split this aggregate");
  // clang-format off
  if constexpr (count == 0) return std::tuple{};
  else if constexpr (count == 1) { auto& [a] = value; return std::tie(a); }
  else if constexpr (count == 2) { auto& [a, b] = value; return std::tie(a, b); }
  else if constexpr (count == 3) { auto& [a, b, c] = value; return std::tie(a, b, c); }
  else if constexpr (count == 4) { auto& [a, b, c, d] = value; return std::tie(a, b, c, d); }
  else if constexpr (count == 5) { auto& [a, b, c, d, e] = value; return std::tie(a, b, c, d, e); }
  else if constexpr (count == 6) { auto& [a, b, c, d, e, f] = value; return std::tie(a, b, c, d, e, f); }
  else if constexpr (count == 7) { auto& [a, b, c, d, e, f, g] = value; return std::tie(a, b, c, d, e, f, g); }
  else if constexpr (count == 8) { auto& [a, b, c, d, e, f, g, h] = value; return std::tie(a, b, c, d, e, f, g, h); }
  else if constexpr (count == 9) { auto& [a, b, c, d, e, f, g, h, i] = value; return std::tie(a, b, c, d, e, f, g, h, i); }
  else { auto& [a, b, c, d, e, f, g, h, i, j] = value; return std::tie(a, b, c, d, e, f, g, h, i, j); }
  // clang-format on
}

template <class T>
concept Parsable = requires(std::string_view text) { T::parse(text); };

template <class T>
void encode(std::string& out, const T& value) {
  const auto item = [&out, first = true](const auto& element) mutable {
    if (!std::exchange(first, false)) out += ',';
    encode(out, element);
  };
  const auto items = [&out, &item](const auto&... elements) {
    [[maybe_unused]] auto next = item;
    out += '(';
    (next(elements), ...);
    out += ')';
  };
  if constexpr (std::is_enum_v<T> || std::is_same_v<T, bool>) {
    out += fmt::format_int(static_cast<int>(value)).c_str();
  } else if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, Bits>) {
    out += fmt::to_string(value);
  } else if constexpr (std::is_same_v<T, std::string>) {
    (out += formatted("{}:", value.size())) += value;
  } else if constexpr (Parsable<T>) {
    encode(out, value.to_string());
  } else if constexpr (is_instance<T, std::vector> || is_instance<T, std::map>) {
    out += '[';
    std::for_each(value.begin(), value.end(), item);
    out += ']';
  } else if constexpr (is_instance<T, std::optional>) {
    if (value) encode(out, *value);
    else out += '_';
  } else if constexpr (is_instance<T, std::shared_ptr>) {
    encode(out, *value);
  } else if constexpr (is_instance<T, std::variant>) {
    std::visit([&](const auto& chosen) { items(value.index(), chosen); }, value);
  } else if constexpr (is_instance<T, std::pair>) {
    items(value.first, value.second);
  } else {
    std::apply(items, members(value));
  }
}

template <class T>
void decode(Scanner& in, T& value);

template <class... Alternatives>
void decode_variant(Scanner& in, std::variant<Alternatives...>& value) {
  in.expect("(");
  int64_t skip = in.number();
  in.expect(",");
  if (!((skip-- == 0 && (decode(in, value.template emplace<Alternatives>()), true)) || ...))
    in.fail("unknown alternative");
  in.expect(")");
}

template <class T>
void decode(Scanner& in, T& value) {
  // Flags, enums and lists at the end may be missing, so that an op can gain them and its earlier texts still read.
  const auto items = [&in](auto&... elements) {
    bool is_first = true;
    const auto item = [&]<class Member>(Member& element) {
      constexpr bool may_lack =
          std::is_enum_v<Member> || std::is_same_v<Member, bool> || is_instance<Member, std::vector>;
      if (may_lack && in.peek() == ')') return;
      if (!std::exchange(is_first, false)) in.expect(",");
      decode(in, element);
    };
    in.expect("(");
    (item(elements), ...);
    in.expect(")");
  };
  if constexpr (std::is_enum_v<T> || std::is_same_v<T, bool>) {
    value = static_cast<T>(in.number<std::uint8_t>());
  } else if constexpr (std::is_same_v<T, Bits>) {
    if (!in.at_digit()) in.fail("expected a number");
    for (value = 0; in.at_digit();) value = 10 * value + (in.take(1)[0] - '0');
  } else if constexpr (std::is_arithmetic_v<T>) {
    value = in.number<T>();
  } else if constexpr (std::is_same_v<T, std::string>) {
    const auto length = in.number<std::size_t>();
    in.expect(":");
    value = in.take(length);
  } else if constexpr (Parsable<T>) {
    std::string text;
    decode(in, text);
    value = T::parse(text);
  } else if constexpr (is_instance<T, std::vector>) {
    value.clear();
    in.each("[", "]", [&] { decode(in, value.emplace_back()); });
  } else if constexpr (is_instance<T, std::map>) {
    std::vector<std::pair<typename T::key_type, typename T::mapped_type>> entries;
    decode(in, entries);
    value = T(entries.begin(), entries.end());
  } else if constexpr (is_instance<T, std::optional>) {
    if (!in.accept("_")) decode(in, value.emplace());
  } else if constexpr (is_instance<T, std::shared_ptr>) {
    std::remove_const_t<typename T::element_type> pointee;
    decode(in, pointee);
    value = std::make_shared<typename T::element_type>(std::move(pointee));
  } else if constexpr (is_instance<T, std::variant>) {
    decode_variant(in, value);
  } else if constexpr (is_instance<T, std::pair>) {
    items(value.first, value.second);
  } else {
    std::apply(items, members(value));
  }
}

template <class... Ts>
std::string encoded(const Ts&... values) {
  std::string out;
  ((encode(out, values), out += ' '), ...);
  out.pop_back();
  return out;
}

template <class T>
T decoded(std::string_view text) {
  return parse_all(text, "the encoded value", [](Scanner& in) {
    T value{};
    decode(in, value);
    return value;
  });
}

}  // namespace tessera::detail
