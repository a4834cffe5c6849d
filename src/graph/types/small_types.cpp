#include "graph/types/small_types.hpp"

#include "graph/types/passes.hpp"

namespace tessera::detail {
namespace {

/// The bits move to their places in f16, whose conversion also deals with subnormal numbers.
Value decoded_float(const Value& held, DType dtype) {
  const NarrowFloat format(dtype);
  const NarrowFloat half(f16);
  const Value bits = convert(held, u16);
  const int shift = half.mantissa - format.mantissa;
  if (format.bias == half.bias) return convert(bitcast(bits << shift, f16), f32);
  const Value magnitude = bits & (format.sign - 1);
  const Value moved = select(equal(magnitude, format.infinity), half.sign - 1, magnitude << shift);
  const Value sign = (bits & format.sign) * (half.sign / format.sign);
  return convert(bitcast(moved | sign, f16), f32) * (1 << (half.bias - format.bias));
}

/// As `rounded_bits`.
Value encoded_float(const Value& x, DType dtype) {
  const NarrowFloat format(dtype);
  const NarrowFloat wide(f32);
  const int dropped = wide.mantissa - format.mantissa;
  const std::uint32_t bias_difference = (wide.bias - format.bias) << wide.mantissa;
  const std::uint32_t least_normal = bias_difference + (1U << wide.mantissa);
  const std::uint32_t shifter = least_normal + (dropped << wide.mantissa);

  const Value bits = bitcast(x, u32);
  const Value magnitude = bits & ~wide.sign;
  const Value normal =
      (magnitude - bias_difference + ((1U << (dropped - 1)) - 1) + ((magnitude >> dropped) & 1)) >> dropped;
  const Value subnormal = bitcast(abs(x) + std::bit_cast<float>(shifter), u32) - shifter;
  const Value finite = select(magnitude < least_normal, subnormal, minimum(normal, format.infinity));
  const Value rounded = select(magnitude > wide.infinity, low_word(from_double(dtype, not_a_number)), finite);
  return convert(rounded | ((bits >> (bit_width(f32) - bit_width(dtype))) & format.sign), u8);
}

}  // namespace

Bits stand_in_bits(DType dtype, Bits bits) { return dtype == i4 ? from_number(i8, sign_extended(dtype, bits)) : bits; }

Value computable(const Value& held, DType dtype) { return is_byte_float(dtype) ? decoded_float(held, dtype) : held; }

Value narrowed(const Value& x, DType dtype) {
  if (is_byte_float(dtype)) return encoded_float(convert(x, f32), dtype);
  const Value bytes = convert(x, stand_in(dtype));
  if (!is_packed(dtype)) return bytes;
  if (is_float(x.dtype())) {
    const auto bound = [&](Reduction kind) { return to_double(dtype, identity(kind, dtype)); };
    return minimum(maximum(bytes, bound(Reduction::max)), bound(Reduction::min));
  }
  const Value low = bytes & low_word(all_ones(dtype));
  return is_signed(dtype) ? (low ^ low_word(sign_bit(dtype))) - low_word(sign_bit(dtype)) : low;
}

Value apply_to_small(Fn fn, const Values& held, DType dtype) {
  Values operands = mapped(held, [&](const Value& x) { return computable(x, dtype); });
  // These see the bits above the fourth.
  if (fn == Fn::popcount || fn == Fn::leading_zeros || fn == Fn::shift_right_logical ||
      fn == Fn::shift_right_arithmetic)
    operands[0] = convert(narrowed(operands[0], fn == Fn::shift_right_arithmetic ? i4 : u4), stand_in(dtype));
  const Value result = emit(Elementwise{fn}, operands);
  if (is_comparison(fn)) return result;
  return narrowed(fn == Fn::leading_zeros ? result - packed_bits : result, dtype);
}

}  // namespace tessera::detail
