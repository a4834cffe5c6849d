#pragma once

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include <tessera/core/dtype.hpp>

namespace tessera {

/// How partial values combine. On `i1`, `sum` and `max` are "or", and `product` and `min` are "and".
enum class Reduction : std::uint8_t { sum, max, min, product };

namespace detail {
inline constexpr std::array<std::string_view, 4> reduction_names{"sum", "max", "min", "product"};
}

constexpr std::string_view to_string(Reduction kind) { return detail::reduction_names[static_cast<int>(kind)]; }

namespace detail {

static_assert(std::endian::native == std::endian::little, "elements are read as the low bytes of a word");

/// One element as it is stored, zero-extended.
using Bits = std::uint64_t;

constexpr Bits all_ones(DType type) { return ~Bits{0} >> (64 - bit_width(type)); }
constexpr Bits sign_bit(DType type) { return Bits{1} << (bit_width(type) - 1); }
constexpr int64_t sign_extended(DType type, Bits bits) {
  return static_cast<int64_t>((bits ^ sign_bit(type)) - sign_bit(type));
}

inline Bits load_bits(DType type, const void* from) {
  Bits bits = 0;
  std::memcpy(&bits, from, element_bytes(type));
  return bits;
}

inline void store_bits(DType type, void* to, Bits bits) { std::memcpy(to, &bits, element_bytes(type)); }

inline double from_f16(Bits bits) {
  const int exponent = static_cast<int>(bits >> 10 & 31);
  const auto fraction = static_cast<double>(bits & 1023);
  const double special = fraction == 0 ? HUGE_VAL : std::numeric_limits<double>::quiet_NaN();
  const double magnitude =
      exponent == 31 ? special : std::ldexp(fraction + (exponent != 0 ? 1024 : 0), std::max(exponent, 1) - 25);
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

/// Rounds to the nearest f16 or bf16, ties to even.
inline Bits to_half(DType type, double value) {
  const int mantissa = mantissa_bits(type);
  const int bias = (1 << (14 - mantissa)) - 1;
  const Bits sign = std::signbit(value) ? 0x8000 : 0;
  const Bits infinity = Bits{0x7FFF} >> mantissa << mantissa;
  if (std::isnan(value)) return sign | infinity | Bits{1} << (mantissa - 1);
  if (std::isinf(value)) return sign | infinity;
  const int exponent = value == 0 ? 1 - bias : std::max(std::ilogb(value), 1 - bias);
  const auto units = static_cast<Bits>(std::nearbyint(std::ldexp(std::abs(value), mantissa - exponent)));
  return sign | std::min(infinity, (static_cast<Bits>(exponent + bias - 1) << mantissa) + units);
}

inline double to_double(DType type, Bits bits) {
  switch (type) {
    case f16: return from_f16(bits);
    case bf16: return std::bit_cast<float>(static_cast<std::uint32_t>(bits << 16));
    case f32: return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
    case f64: return std::bit_cast<double>(bits);
    default: return is_signed(type) ? static_cast<double>(sign_extended(type, bits)) : static_cast<double>(bits);
  }
}

/// Rounds to a float type; truncates and saturates to an integer type.
inline Bits from_double(DType type, double value) {
  if (is_half(type)) return to_half(type, value);
  if (type == f32) return std::bit_cast<std::uint32_t>(static_cast<float>(value));
  if (type == f64) return std::bit_cast<Bits>(value);
  if (type == i1) return value != 0 ? 1 : 0;
  if (std::isnan(value)) return 0;
  const double limit = std::ldexp(1.0, bit_width(type) - (is_signed(type) ? 1 : 0));
  if (is_unsigned(type)) return value <= 0 ? 0 : value >= limit ? all_ones(type) : static_cast<Bits>(value);
  if (value >= limit) return sign_bit(type) - 1;
  return value <= -limit ? sign_bit(type) : static_cast<Bits>(static_cast<int64_t>(value)) & all_ones(type);
}

/// Integers wrap.
template <Element T>
Bits from_number(DType type, T value) {
  if (std::floating_point<T> || !is_integer(type)) return from_double(type, static_cast<double>(value));
  return static_cast<Bits>(value) & all_ones(type);  // NOLINT(bugprone-signed-char-misuse)
}

/// Holds every value of every element type exactly.
using Number = long double;
static_assert(std::numeric_limits<Number>::digits >= 64);

inline std::string number_text(Number number) {
  const auto nearest = static_cast<double>(number);
  return nearest == number ? formatted("{}", nearest) : formatted("{:.0f}", number);
}

/// Whether `number` is one of the values of `type`, which is not a float type.
inline bool is_value_of(DType type, Number number) {
  const Number least = is_signed(type) ? -static_cast<Number>(sign_bit(type)) : 0;
  return number == std::trunc(number) && number >= least && number <= least + static_cast<Number>(all_ones(type));
}

/// The nearest value of a float type, or the same one of another type.
inline Bits checked_bits(DType type, Number number) {
  if (is_float(type)) return from_double(type, static_cast<double>(number));
  if (!is_value_of(type, number)) throw ProgramError("{} is not a value of {}", number_text(number), to_string(type));
  return number < 0 ? from_number(type, static_cast<int64_t>(number)) : static_cast<Bits>(number);
}

inline Bits identity(Reduction kind, DType type) {
  if (kind == Reduction::sum) return 0;
  if (kind == Reduction::product) return from_double(type, 1);
  if (kind == Reduction::max && type == i1) return 0;
  return from_double(type, kind == Reduction::max ? -HUGE_VAL : HUGE_VAL);
}

/// As `identity`, but it also leaves a sum of -0 as it is.
inline Bits neutral_part(Reduction kind, DType type) {
  return kind == Reduction::sum ? from_double(type, -0.0) : identity(kind, type);
}

}  // namespace detail
}  // namespace tessera

template <>
struct fmt::formatter<tessera::Reduction> : tessera::detail::EnumFormatter<tessera::Reduction> {};
