// Coefficients that are not a series are minimax fits, each to a relative error below 3e-8 on the range where it is
// used.

#include <numbers>

#include "codegen/functions.hpp"
#include "codegen/polynomials.hpp"

namespace tessera::detail {
namespace {

constexpr double ln2_high = 0.693359375;  // Few enough bits that its multiples are exact.
constexpr double ln2_low = std::numbers::ln2 - ln2_high;

/// `exp(r) - 1` for `|r|` up to half of ln 2.
Reg small_expm1(Reg r) {
  return mad(r * r,
             polynomial(r, {1.385157213e-03, 8.368208585e-03, 4.166773156e-02, 1.666652611e-01, 4.999999613e-01}), r);
}

/// Results below the normal range are 0.
Reg exp(Reg x) {
  Code& code = *x.code;
  // Adding this rounds to a whole number, and leaves that in the lowest bits.
  constexpr double shifter = 0x1.8p23;
  const Reg shifted = mad(x, std::numbers::log2e, shifter);
  const Reg n = shifted - shifter;
  const Reg fraction = small_expm1(mad(n, -ln2_low, mad(n, -ln2_high, x))) + 1;
  const Reg scaled = code.bitcast(code.bitcast(fraction, u32) + (code.bitcast(shifted, u32) << 23), f32);
  return choose(x < -87.33654, 0, choose(x <= 88.72283, scaled, x + HUGE_VAL));
}

Reg expm1(Reg x) {
  return choose(magnitude(x) < 0x1p-24, x, choose(magnitude(x) < 0.3465, small_expm1(x), exp(x) - 1));
}

Reg log(Reg x) {
  Code& code = *x.code;
  constexpr std::int32_t sqrt_half = 0x3F3504F3;
  const Reg subnormal = x < 0x1p-126;
  const Reg bits = code.bitcast(choose(subnormal, x * 0x1p23, x), i32) - sqrt_half;
  const Reg whole = code.cast(code.primitive(Fn::shift_right_arithmetic, bits, code.constant(i32, 23)), f32);
  const Reg n = choose(subnormal, whole - 23, whole);
  const Reg r = code.bitcast((bits & 0x7FFFFF) + sqrt_half, f32) - 1;
  const Reg tail = polynomial(r, {-7.861623268e-02, 1.288382145e-01, -1.312901077e-01, 1.418090770e-01,
                                  -1.662450224e-01, 2.000229716e-01, -2.500081198e-01, 3.333331661e-01, -0.5});
  const Reg result = mad(n, ln2_high, mad(r * r, tail, n * ln2_low) + r);
  return choose(same(x, 0), -HUGE_VAL, choose(x < 0, not_a_number, choose(x < HUGE_VAL, result, x)));
}

/// The quotient undoes the rounding of `1 + x`.
Reg log1p(Reg x) {
  const Reg sum = x + 1;
  return choose(same(sum, 1) | same(x, HUGE_VAL), x, log(sum) * (x / (sum - 1)));
}

/// From `exp(2 x) - 1`, whose error fades where the result nears 1. The gradient `1 - tanh^2` would magnify it there.
Reg tanh(Reg x) {
  Code& code = *x.code;
  constexpr double saturated = 9.02;
  constexpr double shifter = 0x1.8p23 + 127;  // With the bias of exponents.
  const Reg size = magnitude(x);
  const Reg doubled = choose(size > saturated, saturated, size) * 2;
  const Reg shifted = mad(doubled, std::numbers::log2e, shifter);
  const Reg power = code.bitcast(code.bitcast(shifted, u32) << 23, f32);
  const Reg grown = mad(small_expm1(mad(shifted - shifter, -std::numbers::ln2, doubled)), power, power - 1);
  return code.bitcast(code.bitcast(grown / (grown + 2), u32) | (code.bitcast(x, u32) & 0x80000000), f32);
}

Reg erf(Reg x) {
  constexpr double saturated = 3.92;
  const Reg inside = clamped(x, saturated);
  const Reg square = inside * inside;
  const Reg above = polynomial(
      square, {2.050089059e-06, 2.848832405e-04, 3.765628177e-03, 5.274875915e-02, 1.904066924e-01, 1.128379146});
  const Reg below =
      polynomial(square, {3.809176023e-05, 1.162538710e-03, 1.496923905e-02, 1.141092105e-01, 5.020762785e-01, 1});
  return clamped(x * above / below, 1);
}

Reg erfc(Reg x) {
  Code& code = *x.code;
  const Reg z = magnitude(clamped(x, 10));
  const Reg t = code.number(f32, 2) / (z + 2);
  const Reg scaled =
      t * polynomial(t - 0.5, {1.198171112e-02, -6.773155170e-02, 4.648691061e-02, 9.737340577e-02, -1.029634100e-01,
                               -1.720225207e-01, 1.457436075e-01, 5.589430392e-01, 6.871609249e-01, 5.107913570e-01});
  // The square of the upper half of the bits is exact, and the rest is small.
  const Reg high = code.bitcast(code.bitcast(z, u32) & 0xFFFFF000, f32);
  const Reg positive =
      exp(high * code.primitive(Fn::negate, high)) * mad(small_expm1((high - z) * (high + z)), scaled, scaled);
  return choose(x < 0, code.number(f32, 2) - positive, positive);
}

/// Takes whole quarter turns off in f64, and uses the series for the rest.
Reg sine_or_cosine(Fn fn, Reg x) {
  Code& code = *x.code;
  constexpr double shifter = 0x1.8p23;
  constexpr double quarter_high = 0x1.921FB544p0;  // Few enough bits that its multiples are exact.
  constexpr double quarter_low = 0x1.0B4611A626331p-34;
  const Reg shifted = mad(x, 2 * std::numbers::inv_pi, shifter);
  const Reg turns = code.cast(shifted - shifter, f64);
  const Reg r = code.cast(mad(turns, -quarter_low, mad(turns, -quarter_high, code.cast(x, f64))), f32);
  const Reg square = r * r;
  const Reg sine = mad(r * square, polynomial(square, {1.0 / 362880, -1.0 / 5040, 1.0 / 120, -1.0 / 6}), r);
  const Reg cosine = polynomial(square, {-1.0 / 3628800, 1.0 / 40320, -1.0 / 720, 1.0 / 24, -0.5, 1});
  const Reg quadrant = code.bitcast(shifted, u32) + (fn == Fn::cos ? 1 : 0);
  const Reg value =
      code.bitcast(code.bitcast(choose(same(quadrant & 1, 0), sine, cosine), u32) ^ ((quadrant & 2) << 30), f32);
  return or_library(fn, {x}, magnitude(x) < 0x1p18, fn == Fn::sin ? choose(same(x, 0), x, value) : value);
}

/// Two to the `y log2(x)`, by series in f64, for a positive `x`.
Reg power(Reg x, Reg y) {
  Code& code = *x.code;
  constexpr std::int32_t sqrt_half = 0x3F3504F3;
  constexpr double shifter = 0x1.8p52;
  const Reg bits = code.bitcast(x, i32) - sqrt_half;
  const Reg exponent = code.cast(code.primitive(Fn::shift_right_arithmetic, bits, code.constant(i32, 23)), f64);
  const Reg fraction = code.cast(code.bitcast((bits & 0x7FFFFF) + sqrt_half, f32), f64);
  const Reg t = (fraction - 1) / (fraction + 1);
  const Reg logarithm = t * polynomial(t * t, {1.0 / 13, 1.0 / 11, 1.0 / 9, 1.0 / 7, 1.0 / 5, 1.0 / 3, 1});
  const Reg z = clamped(code.cast(y, f64) * mad(logarithm, 2 * std::numbers::log2e, exponent), 200);
  const Reg shifted = z + shifter;
  const Reg rest = polynomial((z - (shifted - shifter)) * std::numbers::ln2,
                              {1.0 / 40320, 1.0 / 5040, 1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6, 0.5, 1, 1});
  const Reg scaled = code.bitcast(code.bitcast(rest, u64) + (code.bitcast(shifted, u64) << 52), f64);
  return or_library(Fn::power, {x, y}, (x >= 0x1p-126) & (x < HUGE_VAL) & (magnitude(y) < HUGE_VAL),
                    code.cast(scaled, f32));
}

}  // namespace

Reg emit_exp_up_to_one(Reg x) {
  constexpr double lowest = -88;              // Its power of two has an exponent of 0, and so is 0.
  constexpr double shifter = 0x1.8p23 + 127;  // With the bias of exponents.
  const Reg not_above = choose(x > 0, 0, x);
  const Reg inside = choose(not_above < lowest, lowest, not_above);
  const Reg shifted = mad(inside, std::numbers::log2e, shifter);
  const Reg n = shifted - shifter;
  const Reg power = x.code->bitcast(x.code->bitcast(shifted, u32) << 23, f32);
  return mad(small_expm1(mad(n, -ln2_low, mad(n, -ln2_high, inside))), power, power);
}

Reg emit_approximation(Fn fn, const Regs& arguments) {
  const Reg x = arguments[0];
  const bool may_use_f64 = x.code->has_quick_f64();
  if (may_use_f64 && (fn == Fn::sin || fn == Fn::cos)) return sine_or_cosine(fn, x);
  if (may_use_f64 && fn == Fn::power) return power(x, arguments[1]);
  switch (fn) {
    case Fn::exp: return exp(x);
    case Fn::expm1: return expm1(x);
    case Fn::log: return log(x);
    case Fn::log1p: return log1p(x);
    case Fn::tanh: return tanh(x);
    case Fn::erf: return erf(x);
    case Fn::erfc: return erfc(x);
    default: return {};
  }
}

}  // namespace tessera::detail
