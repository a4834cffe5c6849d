#pragma once

#include <doctest/doctest.h>

#include "support/harness.hpp"

/// The expression throws one of Tessera's errors, whose message contains `text`.
#define CHECK_REFUSED(text, ...) \
  CHECK_THROWS_WITH_AS(static_cast<void>(__VA_ARGS__), doctest::Contains(text), tessera::Error)

/// A description of a fault is empty.
#define CHECK_NO_FAULT(...)                \
  do {                                     \
    const std::string fault = __VA_ARGS__; \
    CHECK_MESSAGE(fault.empty(), fault);   \
  } while (false)

template <tessera::detail::Printable T>
struct doctest::StringMaker<T> {
  static doctest::String convert(const T& value) { return value.to_string().c_str(); }
};

namespace tessera::test {

inline bool mentions(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

/// Compiles `computation`, runs it on small integers, and compares it with the interpreter.
inline std::string fault_of(const Computation& computation, const Setup& setup = {}) {
  return disagreement(computation, arguments_for(computation), setup);
}

/// `x + 1` on two devices.
inline Computation increment(Placement placement = {.sharding = Mesh{{"x", 2}}.shard("x")}) {
  const Builder builder{"increment"};
  return builder.build({{"y", builder.parameter("x", {f32, {4, 6}}, std::move(placement)) + 1}});
}

}  // namespace tessera::test
