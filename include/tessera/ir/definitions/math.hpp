#pragma once

#include <tessera/ir/draft.hpp>
#include <tessera/ir/math.hpp>

namespace tessera {

namespace detail {

inline Value broadcast_and_apply(Fn fn, Values operands) {
  Dims shape;
  for (const Value& operand : operands) {
    if (operand.rank() > std::ssize(shape)) shape.insert(shape.begin(), operand.rank() - shape.size(), 1);
    for (int64_t d = -operand.rank(); d < 0; ++d) {
      int64_t& extent = shape.end()[d];
      if (extent == 1) extent = operand.extent(d);
      if (operand.extent(d) != extent && operand.extent(d) != 1)
        throw ProgramError("{} of {}: the shapes do not broadcast", short_name(fn), list(types_of(operands)));
    }
  }
  const bool mixed = operands.end()[-2].dtype() != operands.back().dtype();
  if (mixed)
    throw ProgramError("{} of {}: the element types differ; convert one", short_name(fn), list(types_of(operands)));
  for (Value& operand : operands) operand = broadcast(operand, shape);
  return emit(Elementwise{fn}, operands);
}

/// The narrowest type, from the float type `dtype` up, in which `fn` can take `number` without losing it. A comparison
/// rounds it, so that an array of 0.1 equals 0.1.
inline DType type_to_meet(Fn fn, Number number, DType dtype) {
  if (dtype == f64) return f64;
  const double rounded = to_double(dtype, checked_bits(dtype, number));
  const bool lost = (rounded == 0 || !std::isfinite(rounded)) && rounded != number && !std::isnan(number);
  if (!is_narrow_float(dtype)) return lost ? f64 : f32;
  return lost || (!is_comparison(fn) && rounded != number) ? type_to_meet(fn, number, f32) : dtype;
}

enum class NumberIs : std::uint8_t { first, second };

/// Whether the result is the same for all numbers that have the same low bits.
constexpr bool is_modular(Fn fn) {
  return fn == Fn::add || fn == Fn::subtract || fn == Fn::multiply || (fn >= Fn::bit_and && fn <= Fn::bit_xor);
}

inline Value apply_with_number(Fn fn, const Value& x, Number number, NumberIs place) {
  const Builder builder = x.builder();
  const DType dtype = x.dtype();
  const auto with = [&](const Value& array, Bits bits) {
    const Value scalar = builder.full_of_bits(array.dtype(), bits);
    return broadcast_and_apply(fn, place == NumberIs::first ? Values{scalar, array} : Values{array, scalar});
  };
  if (is_complex(dtype) || fn == Fn::make_complex) return with(x, checked_bits(dtype, number));
  if (is_float(dtype)) {
    const DType wide = type_to_meet(fn, number, dtype);
    const Value result = with(convert(x, wide), checked_bits(wide, number));
    return is_comparison(fn) ? result : convert(result, dtype);
  }
  if (is_value_of(dtype, number)) return with(x, checked_bits(dtype, number));

  if (number == std::trunc(number)) {
    // It lies to one side of all elements.
    const double side = number > 0 ? 1 : -1;
    if (is_comparison(fn)) {
      const double holds = place == NumberIs::first ? info(fn).real(side, 0) : info(fn).real(0, side);
      return builder.full({i1, x.shape()}, holds);
    }
    if (fn == (side > 0 ? Fn::minimum : Fn::maximum)) return x;
    const bool is_count = fn >= Fn::shift_left && fn <= Fn::shift_right_arithmetic && place == NumberIs::second;
    if (is_count) return with(x, all_ones(dtype));
    const DType twin = is_signed(dtype) ? unsigned_of_width(bit_width(dtype)) : signed_of_width(bit_width(dtype));
    if (dtype != i1 && is_modular(fn) && is_value_of(twin, number)) return with(x, checked_bits(twin, number));
  }
  throw ProgramError("{} is not a value of {}; convert {} first", number_text(number), dtype, x.type());
}

template <int>
Value apply(Fn fn, const Input& x) {
  return for_caller(x.caller, x.value, [&] { return emit(Elementwise{fn}, {x.value}); });
}

template <int>
Value apply(Fn fn, const Operand& a, const Operand& b) {
  Values arrays;
  if (a.value()) arrays.push_back(*a.value());
  if (b.value()) arrays.push_back(*b.value());
  return for_caller(b.caller(), arrays, [&] {
    if (arrays.empty()) throw ProgramError("{} needs a Value", short_name(fn));
    if (!a.value()) return apply_with_number(fn, arrays[0], a.number(), NumberIs::first);
    if (!b.value()) return apply_with_number(fn, arrays[0], b.number(), NumberIs::second);
    return broadcast_and_apply(fn, arrays);
  });
}

template <int>
Value with_derivative(Derivative derivative, const Value& result, const Values& arguments, const Dims& attributes) {
  Draft& draft = result.draft();
  if (!is_inexact(result.dtype()) || draft.in_combiner()) return result;
  const Values spread = mapped(arguments, [&](const Value& argument) { return broadcast(argument, result.shape()); });
  return emit(KnownGradient{derivative, attributes}, joined({result}, spread));
}

}  // namespace detail

template <int>
Value convert(const Value& x, DType to, Caller caller) {
  return detail::for_caller(
      caller, x, [&] { return x.dtype() == to ? x : detail::emit(detail::Elementwise{detail::Fn::convert, to}, {x}); });
}

template <int>
Value select(const Value& condition, const Operand& if_true, const Operand& if_false) {
  return detail::for_caller(if_false.caller(), condition, [&] {
    const std::optional<Value>& peer = if_true.value() ? if_true.value() : if_false.value();
    const DType dtype = peer ? peer->dtype() : f32;
    const auto choice = [&](const Operand& given) {
      if (given.value()) return *given.value();
      return condition.builder().full_of_bits(dtype, detail::checked_bits(dtype, given.number()));
    };
    return detail::broadcast_and_apply(detail::Fn::select, {condition, choice(if_true), choice(if_false)});
  });
}

template <int>
Value bitcast(const Value& x, DType to, Caller caller) {
  return detail::for_caller(caller, x, [&] {
    const int from_bits = bit_width(x.dtype());
    const int to_bits = bit_width(to);
    detail::require(x.dtype() == to || (!is_complex(x.dtype()) && !is_complex(to)),
                    "bitcast_convert of {} to {}: take complex numbers apart, or make them, by their parts", x.type(),
                    to);
    if (from_bits == to_bits)
      return x.dtype() == to ? x : detail::emit(detail::Elementwise{detail::Fn::bitcast, to}, {x});
    const auto raw = [](int bits) { return bits == 1 ? i1 : detail::unsigned_of_width(bits); };
    const Value bits = bitcast(x, raw(from_bits));
    if (from_bits > to_bits) {
      const Value shifts = x.builder().iota({bits.dtype(), {from_bits / to_bits}}) * to_bits;
      return bitcast(
          convert((expand_dims(bits, -1) >> shifts) & detail::low_word(detail::all_ones(raw(to_bits))), raw(to_bits)),
          to);
    }
    detail::require(x.rank() > 0 && x.extent(-1) * from_bits == to_bits,
                    "bitcast_convert of {} to {} needs a last extent of {}", x.type(), to, to_bits / from_bits);
    Value word = convert(slice_in_dim(bits, -1, 0, 1), raw(to_bits));
    for (std::int64_t n = 1; n < x.extent(-1); ++n)
      word = word | (convert(slice_in_dim(bits, -1, n, n + 1), raw(to_bits)) << (n * from_bits));
    return bitcast(reshape(word, detail::pick(x.shape(), detail::sequence(x.rank() - 1))), to);
  });
}

}  // namespace tessera
