// Functions of f64. Each takes whole multiples of a constant off its argument, and sums a power series of the rest.

#include <numbers>

#include "codegen/functions.hpp"
#include "codegen/polynomials.hpp"

namespace tessera::detail {
namespace {

constexpr int mantissa = mantissa_bits(f64);
constexpr int bias = 1023;
constexpr double shifter = 0x1.8p52;  ///< Adding it rounds to a whole number, and leaves that in the lowest bits.

// The high parts of constants have few enough bits that their multiples are exact.
constexpr double ln2_high = 0x1.62e42feep-1;
constexpr double ln2_low = 0x1.a39ef35793c76p-33;
constexpr std::array quarter_turn{0x1.921fb544p0, 0x1.0b4611a6p-34, 0x1.3198a2e037073p-69};

/// Of a whole number in the range of normal exponents.
Reg power_of_two(Reg n) { return n.code->bitcast(n.code->bitcast(n + (shifter + bias), u64) << mantissa, f64); }

/// `exp(x)` as `2^n * (1 + rest)`.
struct Exponential {
  explicit Exponential(Reg x) : n(mad(x, std::numbers::log2e, shifter) - shifter) {
    const Reg r = mad(n, -ln2_low, mad(n, -ln2_high, x));
    rest = mad(r * r, polynomial(r, inverse_factorials(2, 13, 1)), r);
  }

  Reg n;
  Reg rest;
};

/// It scales in two steps, so that results overflow and become subnormal as they should.
Reg exp(Reg x) {
  const auto [n, rest] = Exponential(clamped(x, 750));
  const Reg half = mad(n, 0.5, shifter) - shifter;
  return (rest + 1) * power_of_two(half) * power_of_two(n - half);
}

/// Requires: `x` is from -40 up to 710, and is not tiny.
Reg moderate_expm1(Reg x) {
  const auto [n, rest] = Exponential(x);
  const Reg half_power = power_of_two(n - 1);
  return mad(rest, half_power, half_power - 0.5) * 2;
}

Reg expm1(Reg x) {
  const Reg inside = choose(x < -40, -40, clamped(x, 710));
  return choose(magnitude(x) < 0x1p-54, x, moderate_expm1(inside));
}

/// Of the fraction `f`, that is `2 atanh(f / (2 + f))`, in an order that keeps the digits of its first terms.
Reg log(Reg x) {
  Code& code = *x.code;
  constexpr auto sqrt_half = std::bit_cast<std::uint64_t>(std::numbers::sqrt2 / 2);
  constexpr auto one = std::bit_cast<std::uint64_t>(1.0);
  constexpr int terms = 10;
  const Reg is_subnormal = x < std::numeric_limits<double>::min();
  const Reg bits = code.bitcast(choose(is_subnormal, x * 0x1p54, x), u64) + (one - sqrt_half);
  const Reg whole = code.bitcast((bits >> mantissa) | std::bit_cast<std::uint64_t>(shifter), f64) - (shifter + bias);
  const Reg n = choose(is_subnormal, whole - 54, whole);
  const Reg f = code.bitcast((bits & ((std::uint64_t{1} << mantissa) - 1)) + sqrt_half, f64) - 1;

  const Reg s = f / (f + 2);
  const Reg tail = s * s * polynomial(s * s, mapped(sequence(terms), [](int64_t k) {
                                        return 2.0 / static_cast<double>(2 * (terms - k) + 1);
                                      }));
  const Reg half_square = f * f * 0.5;
  const Reg result = mad(n, ln2_high, f - (half_square - mad(s, half_square + tail, n * ln2_low)));
  return choose(same(x, 0), -HUGE_VAL, choose(x < 0, not_a_number, choose(x < HUGE_VAL, result, x)));
}

/// The quotient makes up for the rounding of `1 + x`.
Reg log1p(Reg x) {
  const Reg sum = x + 1;
  const Reg correction = choose(same(sum, 0), 0, (x - (sum - 1)) / sum);
  return choose(same(sum, 1) | same(x, HUGE_VAL), x, log(sum) + correction);
}

Reg tanh(Reg x) {
  const Reg size = magnitude(x);
  const Reg grown = moderate_expm1(choose(size > 20, 20, size) * 2);
  const Reg positive = grown / (grown + 2);
  return choose(size < 0x1p-27, x, choose(x < 0, x.code->primitive(Fn::negate, positive), positive));
}

Reg sine_or_cosine(Fn fn, Reg x) {
  Code& code = *x.code;
  const Reg shifted = mad(x, 2 * std::numbers::inv_pi, shifter);
  Reg r = x;
  for (const double part : quarter_turn) r = mad(shifted - shifter, -part, r);
  const Reg square = r * r;
  const Reg sine = mad(code.primitive(Fn::negate, r * square), polynomial(square, inverse_factorials(3, 17, 2, -1)), r);
  const Reg cosine = mad(code.primitive(Fn::negate, square), polynomial(square, inverse_factorials(2, 16, 2, -1)), 1);
  const Reg quadrant = code.bitcast(shifted, u64) + (fn == Fn::cos ? 1 : 0);
  const Reg value =
      code.bitcast(code.bitcast(choose(same(quadrant & 1, 0), sine, cosine), u64) ^ ((quadrant & 2) << 62), f64);
  return or_library(fn, {x}, magnitude(x) < 0x1p20, fn == Fn::sin ? choose(same(x, 0), x, value) : value);
}

}  // namespace

Reg emit_double_approximation(Fn fn, Reg x) {
  switch (fn) {
    case Fn::exp: return exp(x);
    case Fn::expm1: return expm1(x);
    case Fn::log: return log(x);
    case Fn::log1p: return log1p(x);
    case Fn::tanh: return tanh(x);
    case Fn::sin:
    case Fn::cos: return sine_or_cosine(fn, x);
    default: return {};
  }
}

}  // namespace tessera::detail
