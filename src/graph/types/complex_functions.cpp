// The inverse functions and tanh follow W. Kahan, "Branch Cuts for Complex Elementary Functions", 1987.

#include "graph/types/complex_functions.hpp"

#include <tessera/ir/special.hpp>

namespace tessera::detail {
namespace {

using std::numbers::ln2;
using std::numbers::pi;

// What depends on the type of the parts.
double epsilon_of(const Value& x) { return std::ldexp(1.0, -mantissa_bits(x.dtype())); }
int greatest_exponent(const Value& x) { return (1 << (traits_of(x.dtype()).exponent_bits() - 1)) - 1; }
Value bits_of(const Value& x) { return bitcast(x, unsigned_of_width(bit_width(x.dtype()))); }

Value number_like(const Value& x, double number) { return x.builder().full(x.type(), number); }
Value is_infinite(const Value& x) { return equal(abs(x), HUGE_VAL); }
Value with_sign_of(const Value& magnitude, const Value& model) {
  return bitcast(bits_of(abs(magnitude)) | (bits_of(model) & low_word(sign_bit(model.dtype()))), model.dtype());
}

Complex choose(const Value& condition, const Complex& a, const Complex& b) {
  return {select(condition, a.re, b.re), select(condition, a.im, b.im)};
}
Complex scaled(const Complex& z, const Operand& factor) { return {z.re * factor, z.im * factor}; }
Complex times_i(const Complex& z) { return {-z.im, z.re}; }
Complex over_i(const Complex& z) { return {z.im, -z.re}; }
Complex one_like(const Complex& z) { return {number_like(z.re, 1), number_like(z.re, 0)}; }
Value is_zero(const Complex& z) { return equal(z.re, 0) & equal(z.im, 0); }
Value has_infinity(const Complex& z) { return is_infinite(z.re) | is_infinite(z.im); }
Value larger_part(const Complex& z) { return maximum(abs(z.re), abs(z.im)); }

/// The square of the smaller part over the larger.
Value squared_slope(const Complex& z) {
  const Value smaller = minimum(abs(z.re), abs(z.im));
  return square(select(equal(smaller, larger_part(z)), 1, smaller / larger_part(z)));
}

Value magnitude(const Complex& z) {
  return select(has_infinity(z), HUGE_VAL, larger_part(z) * sqrt(1 + squared_slope(z)));
}

Complex multiplied(const Complex& a, const Complex& b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

/// The signs of its infinite parts, and zeros for the others.
Complex direction_of_infinity(const Complex& z) {
  const auto unit = [](const Value& x) { return with_sign_of(convert(is_infinite(x), x.dtype()), x); };
  return {unit(z.re), unit(z.im)};
}

/// Smith's, which squares nothing. Halves keep its sums finite.
Complex divided(const Complex& numerator, const Complex& denominator) {
  const Value is_huge =
      maximum(larger_part(numerator), larger_part(denominator)) >= std::ldexp(1.0, greatest_exponent(numerator.re));
  const Value factor = select(is_huge, 0.5, number_like(numerator.re, 1));
  const Value is_steep = abs(denominator.re) < abs(denominator.im);
  const Complex a = scaled(choose(is_steep, over_i(numerator), numerator), factor);
  const Complex b = scaled(choose(is_steep, over_i(denominator), denominator), factor);
  const Value slope = b.im / b.re;
  const Value divisor = b.re + b.im * slope;
  const Complex usual{(a.re + a.im * slope) / divisor, (a.im - a.re * slope) / divisor};

  const Complex top = choose(has_infinity(numerator), direction_of_infinity(numerator), numerator);
  const Complex bottom = choose(has_infinity(denominator), direction_of_infinity(denominator), denominator);
  const Value size =
      select(has_infinity(denominator), select(has_infinity(numerator), not_a_number, number_like(slope, 0)), HUGE_VAL);
  const Complex at_infinity = scaled(multiplied(top, {bottom.re, -bottom.im}), size);
  const Complex by_zero = scaled(numerator, with_sign_of(number_like(slope, HUGE_VAL), denominator.re));
  return choose(is_nan(usual.re) & is_nan(usual.im), choose(is_zero(denominator), by_zero, at_infinity), usual);
}

Complex direction(const Complex& z) {
  const Complex finite = choose(has_infinity(z), direction_of_infinity(z), z);
  const Complex near{finite.re / larger_part(finite), finite.im / larger_part(finite)};
  const Value length = select(is_nan(z.re) | is_nan(z.im), not_a_number, magnitude(near));
  return choose(is_zero(z), z, {near.re / length, near.im / length});
}

Complex root(const Complex& z) {
  // Powers of 4 keep the sum below from overflowing, and from losing digits.
  const double tiny_root = epsilon_of(z.re);
  const Value larger = larger_part(z);
  const Value shrinking = select(larger > 1, 0.5, number_like(larger, 1 / tiny_root));
  const Complex w = scaled(z, square(shrinking));
  const Value major = sqrt((abs(w.re) + magnitude(w)) * 0.5) / shrinking;
  const Value minor = select(is_zero(z), 0, abs(z.im) / (2 * major));
  const Value is_right = z.re >= 0;
  const Complex finite{select(is_right, major, minor), with_sign_of(select(is_right, minor, major), z.im)};
  return choose(is_infinite(z.im), {abs(z.im), z.im}, finite);
}

Complex reciprocal_root(const Complex& z) {
  const Complex w = root(z);
  const Value length = magnitude(w);
  const Complex at_infinity{number_like(length, 0), with_sign_of(number_like(length, 0), -z.im)};
  const Complex finite{w.re / length / length, -w.im / length / length};
  return choose(has_infinity(z), at_infinity, {select(is_zero(z), HUGE_VAL, finite.re), finite.im});
}

/// `exp(x) * factor`, also where only the first overflows.
Value times_exp(const Value& x, const Value& factor) {
  const Value whole = exp(x);
  const Value half = exp(x * 0.5);
  return select(is_infinite(whole), half * factor * half, whole * factor);
}

Complex exponential(const Complex& z) {
  const Value has_no_angle = is_infinite(z.re) & ~is_finite(z.im);
  const Complex usual{times_exp(z.re, cos(z.im)), select(equal(z.im, 0), z.im, times_exp(z.re, sin(z.im)))};
  return choose(has_no_angle, {exp(z.re), select(z.re < 0, 0, usual.im)}, usual);
}

Complex exponential_minus_one(const Complex& z) {
  const Complex whole = exponential(z);
  const Value near_zero = expm1(z.re) * cos(z.im) - 2 * square(sin(z.im * 0.5));
  return {select(abs(z.re) < 1, near_zero, whole.re - 1), whole.im};
}

/// `first + x^2 + y^2` with twice the digits, since its terms cancel near the unit circle.
Value plus_squares(const Value& first, const Complex& z) {
  const int low_bits = (mantissa_bits(first.dtype()) + 2) / 2;
  Values terms;
  Values small_terms;
  for (const Value& x : {larger_part(z), minimum(abs(z.re), abs(z.im))}) {
    const Value high = bitcast(bits_of(x) >> low_bits << low_bits, x.dtype());
    const Value low = x - high;
    terms.push_back(square(high));
    small_terms.insert(small_terms.end(), {2 * high * low, square(low)});
  }
  Value total = first;
  Value lost = number_like(first, 0);
  for (const Value& term : joined(terms, small_terms)) {
    const Value next = total + term;
    const Value taken = next - total;
    lost = lost + ((total - (next - taken)) + (term - taken));
    total = next;
  }
  return total + lost;
}

/// Without digits to spare near the unit circle.
Value rough_log_magnitude(const Complex& z) {
  return select(has_infinity(z), HUGE_VAL, log(larger_part(z)) + 0.5 * log1p(squared_slope(z)));
}

Value is_near_circle(const Complex& z) { return (larger_part(z) > 0.5) & (larger_part(z) < 2); }

Complex logarithm(const Complex& z) {
  const Value near_circle = 0.5 * log1p(plus_squares(number_like(z.re, -1), z));
  return {select(is_near_circle(z), near_circle, rough_log_magnitude(z)), atan2(z.im, z.re)};
}

Complex logarithm_of_one_plus(const Complex& z) {
  const Complex w{z.re + 1, z.im};
  return {select(is_near_circle(w), 0.5 * log1p(plus_squares(2 * z.re, z)), rough_log_magnitude(w)), atan2(w.im, w.re)};
}

Complex power(const Complex& base, const Complex& exponent) {
  const Complex log = logarithm(base);
  // A zero part of the exponent counts for nothing, even beside an infinite logarithm.
  const auto term = [](const Value& a, const Value& b) { return select(equal(a, 0) | equal(b, 0), 0, a * b); };
  const Complex usual = exponential(
      {term(exponent.re, log.re) - term(exponent.im, log.im), term(exponent.re, log.im) + term(exponent.im, log.re)});
  const Value at_zero = select(exponent.re > 0, 0, number_like(log.re, not_a_number));
  return choose(is_zero(exponent), one_like(base), choose(is_zero(base), {at_zero, at_zero}, usual));
}

/// From here on, `exp(-x)` is nothing beside `exp(x)`.
double far_from_zero(const Value& x) { return -std::log(epsilon_of(x)); }

/// `cosh(x) * factor` and `sinh(x) * factor`. A zero in either place stays one.
Value times_cosh(const Value& x, const Value& factor) {
  const Value product = select(abs(x) > far_from_zero(x), times_exp(abs(x), factor * 0.5), cosh(x) * factor);
  return select(equal(factor, 0), factor, product);
}
Value times_sinh(const Value& x, const Value& factor) {
  const Value signed_factor = factor * with_sign_of(number_like(x, 1), x);
  const Value product = select(abs(x) > far_from_zero(x), times_exp(abs(x), signed_factor * 0.5), sinh(x) * factor);
  return select(equal(factor, 0), signed_factor, select(equal(x, 0) & is_nan(factor), x, product));
}

Complex hyperbolic_sine(const Complex& z) {
  return {select(is_infinite(z.re) & ~is_finite(z.im), z.re, times_sinh(z.re, cos(z.im))), times_cosh(z.re, sin(z.im))};
}
Complex hyperbolic_cosine(const Complex& z) {
  return {select(is_infinite(z.re) & ~is_finite(z.im), HUGE_VAL, times_cosh(z.re, cos(z.im))),
          times_sinh(z.re, sin(z.im))};
}

Complex hyperbolic_tangent(const Complex& z) {
  const Value t = tan(z.im);
  const Value beta = 1 + square(t);
  const Value s = sinh(z.re);
  const Value divisor = 1 + beta * square(s);
  const Complex near{select(equal(z.re, 0), z.re, beta * sqrt(1 + square(s)) * s / divisor), t / divisor};
  const Value fading = select(is_infinite(z.re) & is_nan(t), 0, 4 * t / beta * exp(-2 * abs(z.re)));
  const Complex far{select(is_nan(fading), fading, sign(z.re)), fading};
  const Complex any = choose(abs(z.re) > far_from_zero(t), far, near);
  return {any.re, select(equal(z.im, 0), z.im, any.im)};
}

/// So far out that 1 is nothing beside it.
Value is_remote(const Complex& z) { return has_infinity(z) | (larger_part(z) > 1 / epsilon_of(z.re)); }

/// The arc sine and the arc cosine, whose imaginary parts differ only in their signs.
struct Arcs {
  explicit Arcs(const Complex& z) {
    const Complex below = root({1 - z.re, -z.im});
    const Complex above = root({1 + z.re, z.im});
    const Value near = asinh(below.re * above.im - below.im * above.re);
    const Value height = with_sign_of(select(is_remote(z), rough_log_magnitude(z) + ln2, near), z.im);
    const Value is_upright = equal(z.re, 0);
    const Value sine_angle = atan2(z.re, select(is_remote(z), abs(z.im), below.re * above.re - below.im * above.im));
    const Value cosine_angle = select(is_remote(z), atan2(abs(z.im), z.re), 2 * atan2(below.re, above.re));
    sine = {select(is_upright, z.re, sine_angle), height};
    cosine = {select(is_upright, pi / 2, cosine_angle), -height};
  }

  Complex sine;
  Complex cosine;
};

Complex hyperbolic_arc_cosine(const Complex& z) {
  const Complex angle = Arcs(z).cosine;
  return {abs(angle.im), with_sign_of(angle.re, z.im)};
}

Complex hyperbolic_arc_tangent(const Complex& z) {
  const Value x = abs(z.re);
  const Value to_pole = magnitude({1 - x, z.im});
  const Value by_pole = 0.5 * (log(magnitude({1 + x, z.im})) - log(to_pole));
  const Value near = select(to_pole < epsilon_of(x), by_pole, 0.25 * log1p(4 * x / square(to_pole)));
  const Value half_length = magnitude(scaled(z, 0.5));
  const Value remote = select(has_infinity(z), 0, 0.25 * x / half_length / half_length);
  const Value length = select(equal(x, 0), 0, select(is_remote(z), remote, near));
  const Value angle =
      select(is_remote(z) & ~is_nan(z.im), pi / 2, 0.5 * atan2(2 * z.im, (1 - x) * (1 + x) - square(z.im)));
  return {with_sign_of(length, z.re), with_sign_of(angle, z.im)};
}

Complex angle_of(const Complex& y, const Complex& x) {
  const Complex xx = multiplied(x, x);
  const Complex yy = multiplied(y, y);
  return over_i(logarithm(divided({x.re - y.im, x.im + y.re}, root({xx.re + yy.re, xx.im + yy.im}))));
}

Complex logistic(const Complex& z) {
  const Complex w = exponential({-z.re, -z.im});
  return divided(one_like(z), {1 + w.re, w.im});
}

/// By the real parts first.
Value compared(Fn fn, const Complex& a, const Complex& b) {
  return select(equal(a.re, b.re), apply(fn, a.im, b.im), apply(fn, a.re, b.re));
}

Complex complex_result(Fn fn, const Complex& a, const Complex& b) {
  switch (fn) {
    case Fn::negate: return {-a.re, -a.im};
    case Fn::sign: return direction(a);
    case Fn::sqrt: return root(a);
    case Fn::rsqrt: return reciprocal_root(a);
    case Fn::cbrt: return exponential(scaled(logarithm(a), 1.0 / 3));
    case Fn::exp: return exponential(a);
    case Fn::expm1: return exponential_minus_one(a);
    case Fn::log: return logarithm(a);
    case Fn::log1p: return logarithm_of_one_plus(a);
    case Fn::logistic: return logistic(a);
    case Fn::sin: return over_i(hyperbolic_sine(times_i(a)));
    case Fn::cos: return hyperbolic_cosine(times_i(a));
    case Fn::tan: return over_i(hyperbolic_tangent(times_i(a)));
    case Fn::asin: return Arcs(a).sine;
    case Fn::acos: return Arcs(a).cosine;
    case Fn::atan: return over_i(hyperbolic_arc_tangent(times_i(a)));
    case Fn::sinh: return hyperbolic_sine(a);
    case Fn::cosh: return hyperbolic_cosine(a);
    case Fn::tanh: return hyperbolic_tangent(a);
    case Fn::asinh: return times_i(Arcs(over_i(a)).sine);
    case Fn::acosh: return hyperbolic_arc_cosine(a);
    case Fn::atanh: return hyperbolic_arc_tangent(a);
    case Fn::add: return {a.re + b.re, a.im + b.im};
    case Fn::subtract: return {a.re - b.re, a.im - b.im};
    case Fn::multiply: return multiplied(a, b);
    case Fn::divide: return divided(a, b);
    case Fn::power: return power(a, b);
    case Fn::atan2: return angle_of(a, b);
    case Fn::maximum: return choose(compared(Fn::gt, a, b) | is_nan(a.re) | is_nan(a.im), a, b);
    case Fn::minimum: return choose(compared(Fn::lt, a, b) | is_nan(a.re) | is_nan(a.im), a, b);
    default: throw InternalError("{} has no form for complex numbers", short_name(fn));
  }
}

}  // namespace

Values apply_to_complex(Fn fn, const Complex& a, const Complex& b) {
  if (is_comparison(fn)) return {compared(fn, a, b)};
  if (fn == Fn::abs) return {magnitude(a)};
  if (fn == Fn::real_part || fn == Fn::imaginary_part) return {fn == Fn::real_part ? a.re : a.im};
  const Complex result = complex_result(fn, a, b);
  return {result.re, result.im};
}

}  // namespace tessera::detail
