#pragma once

// Functions of single elements. Operands broadcast as in NumPy, and a C++ number takes the type of the Value beside it.

#include <numbers>

#include <tessera/ir/ops/functions.hpp>
#include <tessera/ir/shapes.hpp>

namespace tessera {

/// A Value or a C++ number.
class TESSERA_API Operand {
public:
  Operand(Value value) : value_(std::move(value)) {}
  template <Element T>
  Operand(T number) : bits_(detail::from_number(wide<T>, number)), dtype_(wide<T>) {}

  const std::optional<Value>& value() const { return value_; }

  /// Itself, or its number as a scalar of `dtype` in the builder of `peer`.
  Value beside(const Value& peer, DType dtype) const;

private:
  template <class T>
  static constexpr DType wide = std::floating_point<T> ? f64
                                : std::is_signed_v<T>  ? i64
                                                       : u64;

  std::optional<Value> value_;
  detail::Bits bits_ = 0;
  DType dtype_ = f64;
};

namespace detail {

TESSERA_API Value apply(Fn fn, const Value& x);
TESSERA_API Value apply(Fn fn, const Operand& a, const Operand& b);

}  // namespace detail

/// Integers wrap, and floats saturate when they become integers.
TESSERA_API Value convert(const Value& x, DType to);

// clang-format off
#define TESSERA_UNARY(name, fn) inline Value name(const Value& x) { return detail::apply(detail::Fn::fn, x); }
#define TESSERA_BINARY(name, fn) inline Value name(const Operand& a, const Operand& b) { return detail::apply(detail::Fn::fn, a, b); }
// An operator needs a Value on one side, so that it never competes with the built-in ones.
#define TESSERA_OPERATOR(symbol, fn)                                                                                   \
  inline Value operator symbol(const Value& a, const Operand& b) { return detail::apply(detail::Fn::fn, a, b); }       \
  template <Element T> Value operator symbol(T a, const Value& b) { return detail::apply(detail::Fn::fn, a, b); }

TESSERA_UNARY(operator-, negate)   TESSERA_UNARY(operator~, bit_not)  TESSERA_UNARY(abs, abs)
TESSERA_UNARY(sign, sign)          TESSERA_UNARY(popcount, popcount)  TESSERA_UNARY(leading_zeros, leading_zeros)
TESSERA_UNARY(floor, floor)        TESSERA_UNARY(ceil, ceil)          TESSERA_UNARY(round_even, round_even)
TESSERA_UNARY(round, round_away)   TESSERA_UNARY(sqrt, sqrt)          TESSERA_UNARY(rsqrt, rsqrt)
TESSERA_UNARY(cbrt, cbrt)          TESSERA_UNARY(exp, exp)            TESSERA_UNARY(expm1, expm1)
TESSERA_UNARY(log, log)            TESSERA_UNARY(log1p, log1p)        TESSERA_UNARY(sigmoid, logistic)
TESSERA_UNARY(sin, sin)            TESSERA_UNARY(cos, cos)            TESSERA_UNARY(tan, tan)
TESSERA_UNARY(asin, asin)          TESSERA_UNARY(acos, acos)          TESSERA_UNARY(atan, atan)
TESSERA_UNARY(sinh, sinh)          TESSERA_UNARY(cosh, cosh)          TESSERA_UNARY(tanh, tanh)
TESSERA_UNARY(asinh, asinh)        TESSERA_UNARY(acosh, acosh)        TESSERA_UNARY(atanh, atanh)
TESSERA_UNARY(erf, erf)            TESSERA_UNARY(erfc, erfc)          TESSERA_UNARY(lgamma, lgamma)

TESSERA_BINARY(pow, power)         TESSERA_BINARY(atan2, atan2)
TESSERA_BINARY(maximum, maximum)   TESSERA_BINARY(minimum, minimum)
TESSERA_BINARY(equal, eq)          TESSERA_BINARY(not_equal, ne)
TESSERA_BINARY(shift_right_logical, shift_right_logical)
TESSERA_BINARY(shift_right_arithmetic, shift_right_arithmetic)

TESSERA_OPERATOR(+, add)           TESSERA_OPERATOR(-, subtract)      TESSERA_OPERATOR(*, multiply)
TESSERA_OPERATOR(/, divide)        TESSERA_OPERATOR(%, remainder)     TESSERA_OPERATOR(<<, shift_left)
TESSERA_OPERATOR(&, bit_and)       TESSERA_OPERATOR(|, bit_or)        TESSERA_OPERATOR(^, bit_xor)
TESSERA_OPERATOR(<, lt)            TESSERA_OPERATOR(<=, le)           TESSERA_OPERATOR(>, gt)
TESSERA_OPERATOR(>=, ge)
#undef TESSERA_UNARY
#undef TESSERA_BINARY
#undef TESSERA_OPERATOR

/// Arithmetic on signed integers, logical on unsigned ones.
inline Value operator>>(const Value& x, const Operand& count) {
  return is_signed(x.dtype()) ? shift_right_arithmetic(x, count) : shift_right_logical(x, count);
}
// clang-format on

/// If both choices are numbers, the result is f32.
TESSERA_API Value select(const Value& condition, const Operand& if_true, const Operand& if_false);

inline Value clamp(const Value& x, const Operand& least, const Operand& most) {
  return minimum(maximum(x, least), most);
}
inline Value square(const Value& x) { return x * x; }
inline Value is_nan(const Value& x) { return not_equal(x, x); }
inline Value is_finite(const Value& x) { return abs(x) < HUGE_VAL; }

/// Reads the same bits as another type. A narrower type adds a last dimension, and a wider one consumes it.
TESSERA_API Value bitcast(const Value& x, DType to);

/// Integers that compare as `x` does in the total order of floats, where -NaN < -inf < -0 < 0 < inf < NaN.
inline Value total_order_key(const Value& x) {
  if (!is_float(x.dtype())) return x;
  const Value bits = bitcast(x, detail::signed_of_width(bit_width(x.dtype())));
  return bits ^ shift_right_logical(bits >> (bit_width(x.dtype()) - 1), 1);
}

inline Value relu(const Value& x) { return maximum(x, 0); }
inline Value silu(const Value& x) { return x * sigmoid(x); }
inline Value softplus(const Value& x) { return relu(x) + log1p(exp(-abs(x))); }
/// The tanh approximation.
inline Value gelu(const Value& x) {
  return x * (0.5 + 0.5 * tanh(x * (0.7978845608028654 + 0.035677408136300125 * square(x))));
}
inline Value gelu_exact(const Value& x) { return 0.5 * x * erfc(x * -(std::numbers::sqrt2 / 2)); }

}  // namespace tessera
