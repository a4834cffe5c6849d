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

/// One element as it is stored, zero-extended. It has room for a pair of f64.
using Bits = __uint128_t;

constexpr Bits all_ones(DType type) { return ~Bits{0} >> (8 * sizeof(Bits) - bit_width(type)); }
constexpr Bits sign_bit(DType type) { return Bits{1} << (bit_width(type) - 1); }
constexpr int64_t sign_extended(DType type, Bits bits) {
  return static_cast<int64_t>((bits ^ sign_bit(type)) - sign_bit(type));
}
/// All of an element that has at most 64 bits.
constexpr std::uint64_t low_word(Bits bits) { return static_cast<std::uint64_t>(bits); }

inline Bits load_bits(DType type, const void* from) {
  Bits bits = 0;
  std::memcpy(&bits, from, element_bytes(type));
  return bits;
}

/// Element number `index` of an array, which may be packed.
inline Bits load_element(DType type, const void* array, int64_t index) {
  const int64_t bit = index * traits_of(type).stored_bits;
  const Bits bits = load_bits(type, static_cast<const std::byte*>(array) + bit / 8);
  return is_packed(type) ? bits >> bit % 8 & all_ones(type) : bits;
}

inline void store_bits(DType type, void* to, Bits bits) { std::memcpy(to, &bits, element_bytes(type)); }

/// The bytes of an array of a packed type, from the low bits of one byte for each element.
inline std::string packed_bytes(std::string_view elements) {
  std::string packed(ceil_div(std::ssize(elements), 2), '\0');
  for (std::size_t n = 0; n < elements.size(); ++n)
    packed[n / 2] = static_cast<char>(packed[n / 2] | (elements[n] & 15) << n % 2 * 4);
  return packed;
}

/// The reverse, as elements of the `unpacked_type`.
inline std::string unpacked_bytes(DType type, const void* packed, int64_t count) {
  std::string elements(count, '\0');
  for (int64_t n = 0; n < count; ++n) {
    const Bits bits = load_element(type, packed, n);
    elements[n] = static_cast<char>(is_signed(type) ? sign_extended(type, bits) : bits);
  }
  return elements;
}

constexpr Bits real_bits(DType type, Bits bits) { return bits & all_ones(real_type(type)); }
constexpr Bits imaginary_bits(DType type, Bits bits) { return is_complex(type) ? bits >> bit_width(type) / 2 : 0; }
constexpr Bits complex_bits(DType type, Bits real, Bits imaginary) { return real | imaginary << bit_width(type) / 2; }

/// The bits of a float type that has fewer than f32, in IEEE 754's layout.
struct NarrowFloat {
  explicit constexpr NarrowFloat(DType type)
      : mantissa(mantissa_bits(type)),
        bias((1 << (traits_of(type).exponent_bits() - 1)) - 1),
        sign(1U << (bit_width(type) - 1)),
        has_infinity(type != f8E4M3FN),
        infinity(has_infinity ? (sign - 1) >> mantissa << mantissa : sign - 1) {}

  int mantissa;
  int bias;
  unsigned sign;
  bool has_infinity;
  unsigned infinity;  ///< Without one, the NaN that takes its place.
};

inline double from_narrow_float(DType type, Bits bits) {
  const NarrowFloat format(type);
  const unsigned magnitude = static_cast<unsigned>(bits) & (format.sign - 1);
  const double sign = (bits & format.sign) != 0 ? -1 : 1;
  if (magnitude > format.infinity || (magnitude == format.infinity && !format.has_infinity))
    return std::copysign(std::numeric_limits<double>::quiet_NaN(), sign);
  if (magnitude == format.infinity) return sign * HUGE_VAL;
  const int exponent = std::max(static_cast<int>(magnitude >> format.mantissa), 1);
  const unsigned units = magnitude - ((exponent - 1) << format.mantissa);
  return sign * std::ldexp(units, exponent - format.bias - format.mantissa);
}

/// Rounds to the nearest, ties to even.
inline Bits to_narrow_float(DType type, double value) {
  const NarrowFloat format(type);
  const unsigned sign = std::signbit(value) ? format.sign : 0;
  if (std::isnan(value)) return sign | format.infinity | 1U << (format.mantissa - 1);
  if (std::isinf(value)) return sign | format.infinity;
  const int least_exponent = 1 - format.bias;
  const int exponent = value == 0 ? least_exponent : std::max(std::ilogb(value), least_exponent);
  const auto units = static_cast<unsigned>(std::nearbyint(std::ldexp(std::abs(value), format.mantissa - exponent)));
  const unsigned magnitude = ((exponent - least_exponent) << format.mantissa) + units;
  return sign | std::min(format.infinity, magnitude);
}

/// Of a complex number, the real part.
inline double to_double(DType type, Bits bits) {
  if (is_complex(type)) return to_double(real_type(type), real_bits(type, bits));
  if (type == bf16) return std::bit_cast<float>(static_cast<std::uint32_t>(bits << 16));
  if (is_narrow_float(type)) return from_narrow_float(type, bits);
  if (type == f32) return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  if (type == f64) return std::bit_cast<double>(low_word(bits));
  return is_signed(type) ? static_cast<double>(sign_extended(type, bits)) : static_cast<double>(low_word(bits));
}

/// Rounds to a float type; truncates and saturates to an integer type.
inline Bits from_double(DType type, double value) {
  if (is_complex(type)) return from_double(real_type(type), value);
  if (is_narrow_float(type)) return to_narrow_float(type, value);
  if (type == f32) return std::bit_cast<std::uint32_t>(static_cast<float>(value));
  if (type == f64) return std::bit_cast<std::uint64_t>(value);
  if (type == i1) return value != 0 ? 1 : 0;
  if (std::isnan(value)) return 0;
  const double limit = std::ldexp(1.0, bit_width(type) - (is_signed(type) ? 1 : 0));
  if (is_unsigned(type)) return value <= 0 ? 0 : value >= limit ? all_ones(type) : static_cast<std::uint64_t>(value);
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

/// The nearest value of a float or complex type, or the same one of another type.
inline Bits checked_bits(DType type, Number number) {
  if (is_inexact(type)) return from_double(type, static_cast<double>(number));
  if (!is_value_of(type, number)) throw ProgramError("{} is not a value of {}", number_text(number), to_string(type));
  return number < 0 ? from_number(type, static_cast<int64_t>(number)) : static_cast<std::uint64_t>(number);
}

inline Bits identity(Reduction kind, DType type) {
  if (kind == Reduction::sum) return 0;
  if (kind == Reduction::product) return from_double(type, 1);
  if (kind == Reduction::max && type == i1) return 0;
  if (type == f8E4M3FN) return (NarrowFloat(type).infinity - 1) | (kind == Reduction::max ? sign_bit(type) : 0);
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
