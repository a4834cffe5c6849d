#pragma once

#include <tessera/ir/random.hpp>
#include <tessera/ir/reductions.hpp>
#include <tessera/ir/special.hpp>

namespace tessera {
namespace detail {

/// f32 or f64, in the middles of equal steps from 0 to 1.
inline RandomValue random_fraction(const Value& state, const TensorType& type) {
  const DType dtype = traits_of(type.dtype()).computed_in;
  const int digits = mantissa_bits(dtype);
  const auto [next, bits] = random_bits(state, type.with_dtype(unsigned_of_width(bit_width(dtype))));
  const Value step = convert(bitcast(bits >> (bit_width(dtype) - digits), signed_of_width(bit_width(dtype))), dtype);
  return {next, (step + 0.5) * std::ldexp(1.0, -digits)};
}

/// The least float of that type which is not below `x`.
inline double float_from(DType dtype, double x) {
  const Bits nearest = from_double(dtype, x);
  const Bits above = x > 0 ? nearest + 1 : nearest - 1;
  return to_double(dtype, to_double(dtype, nearest) < x ? above : nearest);
}

inline RandomValue random_floats(const Value& state, const TensorType& type, double least, double limit) {
  const DType dtype = type.dtype();
  const double first = float_from(dtype, least);
  const double last = -float_from(dtype, std::nextafter(-limit, HUGE_VAL));
  const bool fits = std::isfinite(to_double(dtype, from_double(dtype, std::max(-least, limit))));
  require(fits && first <= last, "random_uniform cannot give {} from {} up to {}", type, least, limit);
  const auto [next, fraction] = random_fraction(state, type);
  // The whole span may overflow, and rounding may leave the range.
  const Value drawn = convert(2 * (least / 2 + fraction * ((limit - least) / 2)), dtype);
  return {next, clamp(drawn, first, last)};
}

inline RandomValue random_integers(const Value& state, const TensorType& type, double least, double limit) {
  const Number last = Number{limit} - 1;
  require(is_value_of(type.dtype(), least) && is_value_of(type.dtype(), last),
          "random_uniform cannot give {} from {} up to {}", type, least, limit);
  const auto [next, bits] = random_bits(state, type.with_dtype(u64));
  const auto span = static_cast<std::uint64_t>(last - least);
  const Value offset = span == UINT64_MAX ? bits : bits % (span + 1);
  return {next, convert(offset + low_word(checked_bits(type.dtype(), least)), type.dtype())};
}

}  // namespace detail

template <int>
RandomValue random_uniform(const Value& state, const TensorType& type, double least, double limit, Caller caller) {
  return detail::for_caller(caller, state, [&]() -> RandomValue {
    detail::require(least < limit && std::isfinite(limit - least),
                    "random_uniform needs a finite range, not {} up to {}", least, limit);
    return (is_float(type.dtype()) ? detail::random_floats : detail::random_integers)(state, type, least, limit);
  });
}

template <int>
RandomValue random_normal(const Value& state, const TensorType& type, Caller caller) {
  return detail::for_caller(caller, state, [&]() -> RandomValue {
    detail::require(is_float(type.dtype()), "random_normal cannot make {}", type);
    const auto [next, fraction] = detail::random_fraction(state, type);
    return {next, convert(std::numbers::sqrt2 * erf_inv(2 * fraction - 1), type.dtype())};
  });
}

template <int>
RandomValue random_categorical(const Value& state, const Value& logits, std::int64_t dim, Caller caller) {
  return detail::for_caller(caller, state, [&]() -> RandomValue {
    detail::require(is_float(logits.dtype()), "random_categorical needs floats as logits, not {}", logits.type());
    const auto [next, fraction] = detail::random_fraction(state, logits.type());
    const Value gumbel_noise = -log(-log(fraction));
    return {next, argmax(detail::widened(logits) + gumbel_noise, dim)};
  });
}

}  // namespace tessera
