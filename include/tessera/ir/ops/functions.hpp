#pragma once

#include <tessera/core/scalar.hpp>

namespace tessera::detail {

// clang-format off
/// The functions of single elements, in the order of the rows below.
enum class Fn : std::uint8_t {
  abs, negate, sign, bit_not, popcount, leading_zeros,
  floor, ceil, round_even, round_away, sqrt, rsqrt, cbrt, exp, expm1, log, log1p, logistic,
  sin, cos, tan, asin, acos, atan, sinh, cosh, tanh, asinh, acosh, atanh, erf, erfc, lgamma,
  real_part, imaginary_part, make_complex,
  add, subtract, multiply, divide, remainder, power, atan2, maximum, minimum,
  bit_and, bit_or, bit_xor, shift_left, shift_right_logical, shift_right_arithmetic,
  eq, ne, lt, le, gt, ge, select, convert, bitcast,
};
// clang-format on

/// The derivatives of functions that are composed of others, where the chain rule would not do.
enum class Derivative : std::uint8_t {
  zero,
  relu,      ///< Of a maximum that gives nothing at a tie.
  clamp,     ///< Likewise of the minimum of a maximum.
  identity,  ///< The argument gets the cotangent as it is.
  rounded,   ///< Or with the precision that the function has.
  erf_inv,
  digamma,
  bessel_i1e,
  polygamma,
  zeta,
};

enum class Domain : std::uint8_t { any, number, real, integer, bits, complex };

struct FnInfo {
  std::string_view name;  ///< In StableHLO. For a comparison, its direction.
  int arity;
  Domain domain;
  int cost;                        ///< Roughly, in vector instructions.
  double (*real)(double, double);  ///< What it is on floats.
  std::string_view libm;           ///< The C function that kernels call where they have no code of their own.
};

inline const FnInfo& info(Fn fn) {
  using enum Domain;
  // clang-format off
#define TESSERA_REAL(expression) []([[maybe_unused]] double a, [[maybe_unused]] double b) -> double { return expression; }
#define TESSERA_LIBM(name, cost, function) FnInfo{name, 1, real, cost, TESSERA_REAL(std::function(a)), #function}
  static constexpr std::array rows{
      FnInfo{"stablehlo.abs", 1, number, 1, TESSERA_REAL(std::abs(a)), ""},
      FnInfo{"stablehlo.negate", 1, number, 1, TESSERA_REAL(-a), ""},
      FnInfo{"stablehlo.sign", 1, number, 3, TESSERA_REAL(a > 0 ? 1 : a < 0 ? -1 : a), ""},
      FnInfo{"stablehlo.not", 1, bits, 1, nullptr, ""},
      FnInfo{"stablehlo.popcnt", 1, integer, 6, nullptr, ""},
      FnInfo{"stablehlo.count_leading_zeros", 1, integer, 6, nullptr, ""},
      TESSERA_LIBM("stablehlo.floor", 1, floor),
      TESSERA_LIBM("stablehlo.ceil", 1, ceil),
      TESSERA_LIBM("stablehlo.round_nearest_even", 1, nearbyint),
      TESSERA_LIBM("stablehlo.round_nearest_afz", 4, round),
      TESSERA_LIBM("stablehlo.sqrt", 12, sqrt),
      FnInfo{"stablehlo.rsqrt", 1, real, 20, TESSERA_REAL(1 / std::sqrt(a)), ""},
      TESSERA_LIBM("stablehlo.cbrt", 400, cbrt),
      TESSERA_LIBM("stablehlo.exponential", 16, exp),
      TESSERA_LIBM("stablehlo.exponential_minus_one", 28, expm1),
      TESSERA_LIBM("stablehlo.log", 28, log),
      TESSERA_LIBM("stablehlo.log_plus_one", 40, log1p),
      FnInfo{"stablehlo.logistic", 1, real, 28, TESSERA_REAL(1 / (1 + std::exp(-a))), ""},
      TESSERA_LIBM("stablehlo.sine", 60, sin),
      TESSERA_LIBM("stablehlo.cosine", 60, cos),
      TESSERA_LIBM("stablehlo.tan", 400, tan),
      TESSERA_LIBM("chlo.asin", 400, asin),
      TESSERA_LIBM("chlo.acos", 400, acos),
      TESSERA_LIBM("chlo.atan", 400, atan),
      TESSERA_LIBM("chlo.sinh", 400, sinh),
      TESSERA_LIBM("chlo.cosh", 400, cosh),
      TESSERA_LIBM("stablehlo.tanh", 32, tanh),
      TESSERA_LIBM("chlo.asinh", 400, asinh),
      TESSERA_LIBM("chlo.acosh", 400, acosh),
      TESSERA_LIBM("chlo.atanh", 400, atanh),
      TESSERA_LIBM("chlo.erf", 40, erf),
      TESSERA_LIBM("chlo.erfc", 48, erfc),
      TESSERA_LIBM("chlo.lgamma", 400, lgamma),
      FnInfo{"stablehlo.real", 1, complex, 0, nullptr, ""},
      FnInfo{"stablehlo.imag", 1, complex, 0, nullptr, ""},
      FnInfo{"stablehlo.complex", 2, real, 0, nullptr, ""},
      FnInfo{"stablehlo.add", 2, any, 1, TESSERA_REAL(a + b), ""},
      FnInfo{"stablehlo.subtract", 2, number, 1, TESSERA_REAL(a - b), ""},
      FnInfo{"stablehlo.multiply", 2, any, 1, TESSERA_REAL(a * b), ""},
      FnInfo{"stablehlo.divide", 2, number, 8, TESSERA_REAL(a / b), ""},
      FnInfo{"stablehlo.remainder", 2, number, 40, TESSERA_REAL(std::fmod(a, b)), "fmod"},
      FnInfo{"stablehlo.power", 2, number, 90, TESSERA_REAL(std::pow(a, b)), "pow"},
      FnInfo{"stablehlo.atan2", 2, real, 400, TESSERA_REAL(std::atan2(a, b)), "atan2"},
      FnInfo{"stablehlo.maximum", 2, any, 2, TESSERA_REAL(a > b || a != a || (a == b && std::signbit(b)) ? a : b), ""},
      FnInfo{"stablehlo.minimum", 2, any, 2, TESSERA_REAL(a < b || a != a || (a == b && std::signbit(a)) ? a : b), ""},
      FnInfo{"stablehlo.and", 2, bits, 1, nullptr, ""},
      FnInfo{"stablehlo.or", 2, bits, 1, nullptr, ""},
      FnInfo{"stablehlo.xor", 2, bits, 1, nullptr, ""},
      FnInfo{"stablehlo.shift_left", 2, integer, 1, nullptr, ""},
      FnInfo{"stablehlo.shift_right_logical", 2, integer, 1, nullptr, ""},
      FnInfo{"stablehlo.shift_right_arithmetic", 2, integer, 1, nullptr, ""},
      FnInfo{"EQ", 2, any, 1, TESSERA_REAL(a == b), ""},
      FnInfo{"NE", 2, any, 1, TESSERA_REAL(a != b), ""},
      FnInfo{"LT", 2, any, 1, TESSERA_REAL(a < b), ""},
      FnInfo{"LE", 2, any, 1, TESSERA_REAL(a <= b), ""},
      FnInfo{"GT", 2, any, 1, TESSERA_REAL(a > b), ""},
      FnInfo{"GE", 2, any, 1, TESSERA_REAL(a >= b), ""},
      FnInfo{"stablehlo.select", 3, any, 1, nullptr, ""},
      FnInfo{"stablehlo.convert", 1, any, 1, nullptr, ""},
      FnInfo{"stablehlo.bitcast_convert", 1, any, 0, nullptr, ""},
  };
#undef TESSERA_LIBM
#undef TESSERA_REAL
  // clang-format on
  static_assert(rows.size() == static_cast<std::size_t>(Fn::bitcast) + 1);
  return rows.at(static_cast<std::size_t>(fn));
}

constexpr bool is_comparison(Fn fn) { return fn >= Fn::eq && fn <= Fn::ge; }

constexpr bool takes_complex(Fn fn) {
  return fn <= Fn::sign || (fn >= Fn::sqrt && fn <= Fn::atanh) || fn == Fn::real_part || fn == Fn::imaginary_part ||
         (fn >= Fn::add && fn <= Fn::minimum && fn != Fn::remainder) || (fn >= Fn::eq && fn <= Fn::convert);
}

/// The function that StableHLO calls `name`.
inline std::optional<Fn> find_fn(std::string_view name) {
  for (int n = 0; n <= static_cast<int>(Fn::bitcast); ++n) {
    if (info(static_cast<Fn>(n)).name == name) return static_cast<Fn>(n);
  }
  return std::nullopt;
}

constexpr Fn combiner(Reduction kind) {
  return std::array{Fn::add, Fn::maximum, Fn::minimum, Fn::multiply}[static_cast<int>(kind)];
}

inline std::string short_name(Fn fn) {
  const std::string_view name = info(fn).name;
  return is_comparison(fn) ? formatted("compare {}", name) : std::string(name.substr(name.find('.') + 1));
}

}  // namespace tessera::detail
