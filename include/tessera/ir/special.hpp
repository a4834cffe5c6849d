#pragma once

// Special functions, composed of the elementwise ones.

#include <tessera/ir/math.hpp>

namespace tessera {
namespace detail {

/// `coefficients` go from the highest power down.
inline Value polynomial(const Value& x, const std::vector<double>& coefficients) {
  Value total = x.builder().full(x.dtype(), coefficients.front());
  for (const double coefficient : std::span(coefficients).subspan(1)) total = total * x + coefficient;
  return total;
}

/// The terms `sign^n / k!` for k from `first` up to `last` in steps of `step`, from the last down.
inline std::vector<double> inverse_factorials(int first, int last, int step, double sign = 1) {
  std::vector<double> terms;
  double factorial = 1;
  for (int k = 1; k <= last; ++k) {
    factorial *= k;
    if (k >= first && (k - first) % step == 0) terms.insert(terms.begin(), std::pow(sign, terms.size()) / factorial);
  }
  return terms;
}

inline void require_float(std::string_view op, const Value& x) {
  require(is_float(x.dtype()), "{} is not defined for {}", op, x.type());
}

inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

}  // namespace detail

/// The representable value next to `x` in the direction of `towards`.
inline Value next_after(const Value& x, const Value& towards, Caller caller = {}) {
  return detail::for_caller(caller, x, [&] {
    detail::require_float("next_after", x);
    const DType word = detail::unsigned_of_width(bit_width(x.dtype()));
    const Value bits = bitcast(x, word);
    const Value smallest = (bitcast(towards, word) & detail::low_word(detail::sign_bit(word))) | 1;
    const Value key = total_order_key(x);
    const Value stepped = select((key < total_order_key(towards)) ^ (key < 0), bits + 1, bits - 1);
    const Value moved = bitcast(select(equal(bits << 1, 0), smallest, stepped), x.dtype());
    const Value next = select(is_nan(x) | is_nan(towards), x + towards, select(equal(x, towards), towards, moved));
    return detail::with_derivative(detail::Derivative::identity, next, {x});
  });
}

/// Rounds to a float format with fewer bits, ties to even, and keeps the type.
inline Value reduce_precision(const Value& x, std::int64_t exponent_bits, std::int64_t mantissa_bits,
                              Caller caller = {}) {
  return detail::for_caller(caller, x, [&] {
    detail::require_float("reduce_precision", x);
    detail::require(exponent_bits >= 1 && mantissa_bits >= 0,
                    "reduce_precision cannot keep {} exponent bits and {} mantissa bits", exponent_bits, mantissa_bits);
    if (detail::is_byte_float(x.dtype()))
      return convert(reduce_precision(convert(x, f32), exponent_bits, mantissa_bits), x.dtype());
    const DType word = detail::unsigned_of_width(bit_width(x.dtype()));
    const int mantissa = detail::mantissa_bits(x.dtype());
    const int exponent = bit_width(word) - 1 - mantissa;
    const std::uint64_t one = 1;
    Value bits = bitcast(x, word);
    if (const std::int64_t dropped = mantissa - mantissa_bits; dropped > 0)
      bits = (bits + (((bits >> dropped) & 1) + ((one << (dropped - 1)) - 1))) &
             (detail::low_word(detail::all_ones(word)) >> dropped << dropped);
    if (exponent_bits < exponent) {
      const std::uint64_t field = ((one << exponent) - 1) << mantissa;
      const std::uint64_t bias = (one << (exponent - 1)) - 1;
      const std::uint64_t new_bias = (one << (exponent_bits - 1)) - 1;
      const Value zero = bits & detail::low_word(detail::sign_bit(word));
      bits = select((bits & field) > ((bias + new_bias) << mantissa), zero | field,
                    select((bits & field) <= ((bias - new_bias) << mantissa), zero, bits));
    }
    const Value rounded = select(is_nan(x), x, bitcast(bits, x.dtype()));
    return detail::with_derivative(detail::Derivative::rounded, rounded, {x}, {exponent_bits, mantissa_bits});
  });
}

/// The derivative of `lgamma`.
inline Value digamma(const Input& input) {
  return detail::composed(input, [](const Value& x) {
    detail::require_float("digamma", x);
    const Value wide = convert(x, f64);
    // Reflect to the right, step up to where the asymptotic series holds, and sum it.
    const Value reflect = wide < 0.5;
    const Value z = select(reflect, 1 - wide, wide);
    Value steps = 1 / z;
    for (int n = 1; n < 12; ++n) steps = steps + 1 / (z + n);
    const Value inverse = 1 / (z + 12);
    const Value series = detail::polynomial(
        square(inverse), {1.0 / 12, -691.0 / 32760, 1.0 / 132, -1.0 / 240, 1.0 / 252, -1.0 / 120, 1.0 / 12, 0});
    const Value right = log(z + 12) - 0.5 * inverse - series - steps;
    const Value left = right - std::numbers::pi / tan(std::numbers::pi * (wide - round_even(wide)));
    const Value pole = (wide <= 0) & equal(wide, floor(wide));
    const Value result = select(pole, detail::not_a_number, select(reflect, left, right));
    return detail::with_derivative(detail::Derivative::digamma, convert(result, x.dtype()), {x});
  });
}

/// The Hurwitz zeta function: the sum of `(q + n)^-s` over all natural `n`.
inline Value zeta(const Value& s, const Value& q, Caller caller = {}) {
  return detail::for_caller(caller, s, [&] {
    detail::require_float("zeta", s);
    const Value power = convert(s, f64);
    const Value start = convert(q, f64);
    constexpr int direct_terms = 12;
    Value total = pow(start, -power);
    for (int n = 1; n < direct_terms; ++n) total = total + pow(start + n, -power);
    // The Euler-Maclaurin tail; the divisors are (2k)! over the Bernoulli number B(2k).
    const Value rest = start + direct_terms;
    const Value last = pow(rest, -power);
    total = total + last * (rest / (power - 1) + 0.5);
    Value term = last * power / rest;
    int order = 1;
    for (const double divisor : {12.0, -720.0, 30240.0, -1209600.0, 47900160.0, -1307674368000.0 / 691, 74724249600.0,
                                 -10670622842880000.0 / 3617}) {
      total = total + term / divisor;
      term = term * (power + order) * (power + (order + 1)) / square(rest);
      order += 2;
    }
    const Value pole = (start <= 0) & equal(start, floor(start));
    total = select((power < 1) | ((start <= 0) & not_equal(power, floor(power))), detail::not_a_number, total);
    total = select(pole, select(equal(power % 2, 0), s.builder().full(f64, HUGE_VAL), detail::not_a_number), total);
    total = select(equal(power, 1), HUGE_VAL, total);
    return detail::with_derivative(detail::Derivative::zeta, convert(total, s.dtype()), {s, q});
  });
}

/// The `n`th derivative of digamma.
inline Value polygamma(const Value& n, const Value& x, Caller caller = {}) {
  return detail::for_caller(caller, n, [&] {
    detail::require_float("polygamma", x);
    const Value order = convert(n, f64);
    const Value higher = (2 * (order % 2) - 1) * exp(lgamma(order + 1)) * zeta(order + 1, convert(x, f64));
    const Value result = select(equal(order, 0), digamma(x), convert(higher, x.dtype()));
    const Value is_undefined = (order < 0) | not_equal(order, floor(order));
    return detail::with_derivative(detail::Derivative::polygamma, select(is_undefined, detail::not_a_number, result),
                                   {n, x});
  });
}

/// The inverse of erf. The polynomials are those of Giles, "Approximating the erfinv function" (2010).
inline Value erf_inv(const Input& input) {
  return detail::composed(input, [](const Value& x) {
    detail::require_float("erf_inv", x);
    const Value y = convert(x, x.dtype() == f64 ? f64 : f32);
    const Value w = -log1p(y * -y);
    const Value central =
        detail::polynomial(w - 2.5, {2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06, 0.00021858087,
                                     -0.00125372503, -0.00417768164, 0.246640727, 1.50140941});
    const Value tail =
        detail::polynomial(sqrt(w) - 3, {-0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844, 0.00573950773,
                                         -0.0076224613, 0.00943887047, 1.00167406, 2.83297682});
    Value root = select(w < 5, central, tail) * y;
    if (x.dtype() == f64) {
      // Past the range of f32 start from the asymptote. Then take Halley steps, on erfc where erf has lost its digits.
      const Value size = abs(y);
      const Value far = -log(1 - size);
      root = select(w > 16, sqrt(far - 0.5 * log(std::numbers::pi * far)), abs(root));
      for (int step = 0; step < 3; ++step) {
        const Value ratio = select(size < 0.5, erf(root) - size, (1 - size) - erfc(root)) * exp(square(root)) *
                            (0.5 / std::numbers::inv_sqrtpi);
        root = root - ratio / (1 + root * ratio);
      }
      root = root * sign(y);
    }
    root = select(equal(abs(y), 1), y * HUGE_VAL, root);
    return detail::with_derivative(detail::Derivative::erf_inv, convert(root, x.dtype()), {x});
  });
}

namespace detail {

/// The modified Bessel function of the first kind and of `order` 0 or 1, at `size` from 0 up, times `exp(-size)`.
/// It is the power series below a switch and the asymptotic one above, both nested from their last terms.
inline Value scaled_bessel(int order, const Value& size, DType precision) {
  const bool precise = precision == f64;
  const Value is_small = size < (precise ? 20 : 10);
  const Value small = select(is_small, size, 0);  // Neither series may overflow where it is not chosen.
  const Value large = select(is_small, 1, size);
  const Value quarter_square = square(small) / 4;
  const Value inverse = 1 / large;
  Value power = size.builder().full(f64, 1);
  Value asymptotic = power;
  for (int k = precise ? 40 : 22; k > 0; --k) power = 1 + power * quarter_square * (1.0 / (k * (k + order)));
  for (int k = precise ? 24 : 12; k > 0; --k)
    asymptotic = 1 + asymptotic * inverse * (((2 * k - 1) * (2 * k - 1) - 4 * order) / (8.0 * k));
  if (order == 1) power = power * small / 2;
  return select(is_small, power * exp(-small), asymptotic * rsqrt(2 * std::numbers::pi * large));
}

}  // namespace detail

/// The modified Bessel function of the first kind and order 1, times `exp(-|x|)`.
inline Value bessel_i1e(const Input& input) {
  return detail::composed(input, [](const Value& x) {
    detail::require_float("bessel_i1e", x);
    const Value wide = convert(x, f64);
    const Value result = detail::scaled_bessel(1, abs(wide), x.dtype()) * sign(wide);
    return detail::with_derivative(detail::Derivative::bessel_i1e, convert(result, x.dtype()), {x});
  });
}

}  // namespace tessera
