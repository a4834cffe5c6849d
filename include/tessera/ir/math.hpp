#pragma once

// Functions of single elements. Operands broadcast as in NumPy, and the result has the type of the Value beside a C++
// number. A number that this type cannot hold is not wrapped: the result is right, or the call throws.

#include <numbers>

#include <tessera/ir/ops/functions.hpp>
#include <tessera/ir/shapes.hpp>

namespace tessera {

/// A Value or a C++ number, with its Caller.
class Operand {
public:
  Operand(Value value, Caller caller = {}) : value_(std::move(value)), caller_(caller) {}
  template <Element T>
  Operand(T number, Caller caller = {}) : number_(number), caller_(caller) {}

  const std::optional<Value>& value() const { return value_; }
  /// Requires: it is not a Value.
  detail::Number number() const { return number_; }
  Caller caller() const { return caller_; }

private:
  std::optional<Value> value_;
  detail::Number number_ = 0;
  Caller caller_;
};

namespace detail {
TESSERA_DEFERRED Value apply(Fn fn, const Input& x);
/// For the caller of `b`.
TESSERA_DEFERRED Value apply(Fn fn, const Operand& a, const Operand& b);
/// `result`, whose gradient with respect to the `arguments` follows from `derivative`. They broadcast to it.
TESSERA_DEFERRED Value with_derivative(Derivative derivative, const Value& result, const Values& arguments = {},
                                       const Dims& attributes = {});
}  // namespace detail

/// Integers wrap, and floats saturate when they become integers. A complex number that becomes real loses its other
/// part.
TESSERA_DEFERRED Value convert(const Value& x, DType to, Caller caller = {});

namespace detail {

/// The body of a public function of one array.
template <class Function>
Value composed(const Input& x, const Function& function) {
  return for_caller(x.caller, x.value, [&] { return function(x.value); });
}

/// Narrower floats as f32.
inline Value widened(const Value& x) { return is_narrow_float(x.dtype()) ? convert(x, f32) : x; }

/// As `composed`, but f16 and bf16 are rounded once, at the end.
template <class Function>
Value composed_in_f32(const Input& x, const Function& function) {
  return composed(x, [&](const Value& narrow) { return convert(function(widened(narrow)), narrow.dtype()); });
}

}  // namespace detail

// clang-format off
#define TESSERA_UNARY(name, fn) inline Value name(const Input& x) { return detail::apply(detail::Fn::fn, x); }
#define TESSERA_BINARY(name, fn) inline Value name(const Operand& a, const Operand& b) { return detail::apply(detail::Fn::fn, a, b); }
// An operator needs a Value on one side, so that it never competes with the built-in ones.
#define TESSERA_OPERATOR(symbol, fn)                                                                                   \
  inline Value operator symbol(const Value& a, const Operand& b) { return detail::apply(detail::Fn::fn, a, b); }       \
  template <Element T> Value operator symbol(T a, const Input& b) { return detail::apply(detail::Fn::fn, a, {b.value, b.caller}); }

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
TESSERA_BINARY(make_complex, make_complex)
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
  const bool has_sign = detail::for_caller(count.caller(), x, [&] { return is_signed(x.dtype()); });
  return has_sign ? shift_right_arithmetic(x, count) : shift_right_logical(x, count);
}
// clang-format on

/// If both choices are numbers, the result is f32.
TESSERA_DEFERRED Value select(const Value& condition, const Operand& if_true, const Operand& if_false);

/// The parts and the conjugate of numbers, which need not be complex.
inline Value real(const Input& x) {
  return detail::composed(
      x, [](const Value& z) { return is_complex(z.dtype()) ? detail::apply(detail::Fn::real_part, z) : z; });
}
inline Value imag(const Input& x) {
  return detail::composed(x, [](const Value& z) {
    return is_complex(z.dtype()) ? detail::apply(detail::Fn::imaginary_part, z) : z.builder().full(z.type(), 0);
  });
}
inline Value conj(const Input& x) {
  return detail::composed(x,
                          [](const Value& z) { return is_complex(z.dtype()) ? make_complex(real(z), -imag(z)) : z; });
}

/// On a border its gradient is 0.
inline Value clamp(const Value& x, const Operand& least, const Operand& most) {
  return detail::with_derivative(detail::Derivative::clamp, minimum(maximum(x, least), most));
}
inline Value square(const Input& x) {
  return detail::composed(x, [](const Value& y) { return y * y; });
}
inline Value is_nan(const Input& x) {
  return detail::composed(x, [](const Value& y) { return not_equal(y, y); });
}
inline Value is_finite(const Input& x) {
  return detail::composed(x, [](const Value& y) -> Value {
    if (is_complex(y.dtype())) return is_finite(real(y)) & is_finite(imag(y));
    return (is_float(y.dtype()) ? abs(y) : y) < HUGE_VAL;
  });
}

/// Reads the same bits as another type. A narrower type adds a last dimension, and a wider one consumes it.
TESSERA_DEFERRED Value bitcast(const Value& x, DType to, Caller caller = {});

/// Integers that compare as `x` does in the total order of floats, where -NaN < -inf < -0 < 0 < inf < NaN.
inline Value total_order_key(const Input& x) {
  return detail::composed(x, [](const Value& y) {
    if (!is_float(y.dtype())) return y;
    const Value bits = bitcast(y, detail::signed_of_width(bit_width(y.dtype())));
    return bits ^ shift_right_logical(bits >> (bit_width(y.dtype()) - 1), 1);
  });
}

/// At 0 its gradient is 0.
inline Value relu(const Input& x) {
  return detail::composed(
      x, [](const Value& y) { return detail::with_derivative(detail::Derivative::relu, maximum(y, 0)); });
}
inline Value silu(const Input& x) {
  return detail::composed_in_f32(x, [](const Value& y) { return y * sigmoid(y); });
}
inline Value softplus(const Input& x) {
  return detail::composed_in_f32(x, [](const Value& y) { return maximum(y, 0) + log1p(exp(-abs(y))); });
}
/// The tanh approximation.
inline Value gelu(const Input& x) {
  return detail::composed_in_f32(x, [](const Value& y) {
    return y * (0.5 + 0.5 * tanh(y * (0.7978845608028654 + 0.035677408136300125 * square(y))));
  });
}
inline Value gelu_exact(const Input& x) {
  return detail::composed_in_f32(x, [](const Value& y) { return 0.5 * y * erfc(y * -(std::numbers::sqrt2 / 2)); });
}

}  // namespace tessera
