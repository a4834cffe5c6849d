#pragma once

// Floats of 16 bits in the host's memory. They are for storing: arithmetic on them is that of `float`.

#include <tessera/core/scalar.hpp>

namespace tessera {
namespace detail {

/// Rounds to the nearest, ties to even.
template <DType Type>
constexpr std::uint16_t rounded_bits(float value) {
  constexpr NarrowFloat format(Type);
  constexpr NarrowFloat wide(f32);
  constexpr int dropped = wide.mantissa - format.mantissa;
  constexpr std::uint32_t bias_difference = (wide.bias - format.bias) << wide.mantissa;
  constexpr std::uint32_t least_normal = bias_difference + (1U << wide.mantissa);
  // Adding this leaves a small number in the lowest bits, in units of the least narrow float.
  constexpr std::uint32_t shifter = least_normal + (dropped << wide.mantissa);

  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t magnitude = bits & ~wide.sign;
  const std::uint32_t below_half = (1U << (dropped - 1)) - 1;
  std::uint32_t rounded = (magnitude - bias_difference + below_half + (magnitude >> dropped & 1)) >> dropped;
  rounded = std::min(rounded, format.infinity);
  if (bias_difference != 0 && magnitude < least_normal)
    rounded = std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + std::bit_cast<float>(shifter)) - shifter;
  if (magnitude > wide.infinity) rounded = format.infinity | 1U << (format.mantissa - 1);
  return static_cast<std::uint16_t>(rounded | ((bits & wide.sign) != 0 ? format.sign : 0));
}

template <DType Type>
constexpr float as_float(std::uint16_t bits) {
  constexpr NarrowFloat format(Type);
  constexpr NarrowFloat wide(f32);
  constexpr std::uint32_t bias_difference = (wide.bias - format.bias) << wide.mantissa;
  constexpr std::uint32_t least_normal = bias_difference + (1U << wide.mantissa);

  const std::uint32_t magnitude = bits & (format.sign - 1);
  const std::uint32_t moved = magnitude << (wide.mantissa - format.mantissa);
  std::uint32_t wider = magnitude >= format.infinity ? moved | wide.infinity : moved + bias_difference;
  if (bias_difference != 0 && wider < least_normal)
    wider =
        std::bit_cast<std::uint32_t>(std::bit_cast<float>(moved + least_normal) - std::bit_cast<float>(least_normal));
  return std::bit_cast<float>(wider | ((bits & format.sign) != 0 ? wide.sign : 0));
}

template <DType Type>
struct StoredFloat {
  std::uint16_t bits = 0;

  StoredFloat() = default;
  /// Rounds to the nearest, ties to even.
  explicit constexpr StoredFloat(float value) : bits(rounded_bits<Type>(value)) {}
  template <Element T>
  explicit StoredFloat(T value) : bits(static_cast<std::uint16_t>(from_number(Type, value))) {}

  constexpr operator float() const { return as_float<Type>(bits); }
};

}  // namespace detail

using bfloat16 = detail::StoredFloat<bf16>;
using float16 = detail::StoredFloat<f16>;

template <DType Type>
inline constexpr DType dtype_of<detail::StoredFloat<Type>> = Type;

/// What the elements of an array can be in the host's memory.
template <class T>
concept StoredElement = Element<T> || ComplexElement<T> || std::same_as<T, bfloat16> || std::same_as<T, float16>;

}  // namespace tessera

template <tessera::DType Type>
struct fmt::formatter<tessera::detail::StoredFloat<Type>> : fmt::formatter<float> {};
