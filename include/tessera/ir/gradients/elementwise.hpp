#pragma once

#include <tessera/core/codec.hpp>
#include <tessera/ir/gradients/pullback.hpp>
#include <tessera/ir/special.hpp>

namespace tessera::detail {

/// With a whole number as the exponent, derivatives of a higher order than that are zero, also at 0.
inline std::optional<Value> base_cotangent(const Value& g, const Value& base, const Value& exponent) {
  const std::optional<double> known = constant_in(exponent);
  if (known == 0.0) return std::nullopt;
  return g * (exponent * pow(base, known ? base.builder().full(base.type(), *known - 1) : exponent - 1));
}

/// The cotangent of the first operand of `y = fn(a, b)`, from the cotangent `g` of `y`. Empty if it is zero.
inline std::optional<Value> first_cotangent(Fn fn, const Value& g, const Value& y, const Value& a, const Value& b) {
  constexpr double erf_slope = 2 * std::numbers::inv_sqrtpi;
  switch (fn) {
    case Fn::abs:
      return is_complex(a.dtype()) ? convert(g, a.dtype()) * conj(a) / convert(select(equal(y, 0), 1, y), a.dtype())
                                   : select(a >= 0, g, -g);
    case Fn::real_part: return convert(g, a.dtype());
    case Fn::imaginary_part: return make_complex(0, -g);
    case Fn::make_complex: return real(g);
    case Fn::negate: return -g;
    case Fn::sqrt: return g * (0.5 / y);
    case Fn::rsqrt: return g * (-0.5 * (y / a));
    case Fn::cbrt: return g / (3 * square(y));
    case Fn::exp: return g * y;
    case Fn::expm1: return g * (y + 1);
    case Fn::log: return g / a;
    case Fn::log1p: return g / (a + 1);
    case Fn::logistic: return g * (y * (1 - y));
    case Fn::sin: return g * cos(a);
    case Fn::cos: return -(g * sin(a));
    case Fn::tan: return g * (1 + square(y));
    case Fn::asin: return g * rsqrt(1 - square(a));
    case Fn::acos: return g * -rsqrt(1 - square(a));
    case Fn::atan: return g / (1 + square(a));
    case Fn::sinh: return g * cosh(a);
    case Fn::cosh: return g * sinh(a);
    case Fn::tanh: return g * ((1 + y) * (1 - y));
    case Fn::asinh: return g * rsqrt(square(a) + 1);
    case Fn::acosh: return g * (rsqrt(a - 1) * rsqrt(a + 1));
    case Fn::atanh: return g / ((1 + a) * (1 - a));
    case Fn::erf: return erf_slope * (g * exp(-square(a)));
    case Fn::erfc: return -erf_slope * (g * exp(-square(a)));
    case Fn::lgamma: return g * digamma(a);
    case Fn::add:
    case Fn::subtract:
    case Fn::remainder: return g;
    case Fn::multiply: return g * b;
    case Fn::divide: return g / b;
    case Fn::power: return base_cotangent(g, a, b);
    case Fn::atan2: return g * (b / (square(a) + square(b)));
    case Fn::maximum: return g * select(equal(a, b), 0.5, convert(a > b, g.dtype()));
    case Fn::minimum: return g * select(equal(a, b), 0.5, convert(a < b, g.dtype()));
    case Fn::convert:
      return convert(g, a.dtype());
      // clang-format off
    case Fn::sign: case Fn::floor: case Fn::ceil: case Fn::round_even: case Fn::round_away: case Fn::bitcast:
    case Fn::bit_not: case Fn::popcount: case Fn::leading_zeros: case Fn::bit_and: case Fn::bit_or: case Fn::bit_xor:
    case Fn::shift_left: case Fn::shift_right_logical: case Fn::shift_right_arithmetic:
    case Fn::eq: case Fn::ne: case Fn::lt: case Fn::le: case Fn::gt: case Fn::ge: case Fn::select: break;
      // clang-format on
  }
  return std::nullopt;
}

/// Likewise of the second.
inline std::optional<Value> second_cotangent(Fn fn, const Value& g, const Value& y, const Value& a, const Value& b) {
  switch (fn) {
    case Fn::make_complex: return -imag(g);
    case Fn::subtract: return -g;
    case Fn::divide: return -(g * (1 / square(b)) * a);
    case Fn::remainder: return -g * (sign(a / b) * floor(abs(a / b)));
    case Fn::power: return g * (log(select(equal(a, 0), 1, a)) * y);
    case Fn::atan2: return g * (-a / (square(a) + square(b)));
    default: return first_cotangent(fn, g, y, b, a);  // The others are symmetric.
  }
}

/// Whether they are one value, or are broadcast from one in the same way.
inline bool are_same(const Value& a, const Value& b) {
  if (a.id() == b.id() || (constant_in(a) && constant_in(a) == constant_in(b))) return true;
  Draft& draft = a.draft();
  const Node* one = draft.producer(a.id());
  const Node* other = draft.producer(b.id());
  if (one == nullptr || other == nullptr || a.type() != b.type() || one->op.index() != other->op.index()) return false;
  const auto* view = one->as<View>();
  const bool is_same_op = one->is<Reshape>() || (view != nullptr && encoded(*view) == encoded(*other->as<View>()));
  return is_same_op && are_same(draft.value(one->operands[0]), draft.value(other->operands[0]));
}

/// Takes a constant factor out of `x`, if that is a product with one.
inline double take_factor(Value& x, const Pullback& at) {
  const Values factors = at.operands_of(Fn::multiply, x);
  for (std::size_t n = 0; n < factors.size(); ++n) {
    const std::optional<double> number = at.wants(factors[n]) ? std::nullopt : constant_in(factors[n]);
    if (!number) continue;
    x = factors[1 - n];
    return *number;
  }
  return 1;
}

/// `log(exp(k a) + exp(k b)) / k`, and so a softplus, is written `maximum(a, b) + log1p(exp(k * -abs(a - b))) / k`.
/// Both terms have a kink where `a` equals `b`, and their sum has none. Returns false if these are other terms.
inline bool pull_back_log_add_exp(const Value& greater, Value rest, Pullback& at) {
  const Values sides = at.operands_of(Fn::maximum, greater);
  if (sides.empty()) return false;
  const double outer_factor = take_factor(rest, at);
  double k = 1;
  for (const Fn fn : {Fn::log1p, Fn::exp, Fn::negate, Fn::abs}) {
    const Values inner = at.operands_of(fn, rest);
    if (inner.empty()) return false;
    rest = inner[0];
    if (fn == Fn::exp) k = take_factor(rest, at);
  }
  const double rounding = std::ldexp(2, -mantissa_bits(rest.dtype()));
  if (!(k > 0 && std::abs(k * outer_factor - 1) <= rounding)) return false;
  const Values terms = at.operands_of(Fn::subtract, rest);
  const bool is_difference = !terms.empty() && are_same(terms[0], sides[0]) && are_same(terms[1], sides[1]);
  if (!is_difference && !(are_same(rest, sides[0]) && constant_in(sides[1]) == 0.0)) return false;
  at.give(sides[0], [&] { return at.cotangent() * sigmoid(k * rest); });
  at.give(sides[1], [&] { return at.cotangent() * sigmoid(-k * rest); });
  return true;
}

/// A sigmoid is written `1 / (1 + exp(u))`. Where the exponential is large, the chain rule would multiply it by 0.
/// Returns false if the divisor is something else.
inline bool pull_back_sigmoid(Pullback& at) {
  const Value divisor = at.operand(1);
  const Values terms = at.operands_of(Fn::add, divisor);
  for (std::size_t n = 0; n < terms.size(); ++n) {
    const Values exponent = at.operands_of(Fn::exp, terms[n]);
    if (exponent.empty() || constant_in(terms[1 - n]) != 1.0 || at.wants(terms[1 - n])) continue;
    at.give(0, [&] { return at.cotangent() / divisor; });
    at.give(exponent[0], [&] { return at.cotangent() * (at.result() * (1 / divisor - 1)); });
    return true;
  }
  return false;
}

inline void Elementwise::pull_back(Pullback& at) const {
  const Value g = at.cotangent();
  const Values in = at.operands();
  if (fn == Fn::select) {
    at.give(1, [&] { return select(in[0], g, 0); });
    at.give(2, [&] { return select(in[0], 0, g); });
    return;
  }
  if (fn == Fn::add && (pull_back_log_add_exp(in[0], in[1], at) || pull_back_log_add_exp(in[1], in[0], at))) return;
  if (fn == Fn::divide && pull_back_sigmoid(at)) return;
  for (std::size_t n = 0; n < in.size(); ++n) {
    const auto rule = n == 0 ? first_cotangent : second_cotangent;
    if (!at.wants(in[n])) continue;
    if (const std::optional<Value> cotangent = rule(fn, g, at.result(), in[0], in.back()))
      at.totals.add(in[n], *cotangent);
  }
}

}  // namespace tessera::detail
