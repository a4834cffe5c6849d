#pragma once

#include <tessera/ir/primitives.hpp>
#include <tessera/ir/products.hpp>
#include <tessera/ir/quantized.hpp>

namespace tessera {
namespace detail {

inline constexpr int nibble_bits = 4;
inline constexpr int nibble_offset = 8;
inline constexpr int largest_nibble = 15;

inline void check_format(std::string_view op, const Quantization& format) {
  require(format.bits == nibble_bits || format.bits == bit_width(i8), "{} takes 4 or 8 bits, not {}", op, format.bits);
  require(format.group > 0 && format.group * format.bits % bit_width(i8) == 0,
          "{} cannot have groups of {} with {} bits", op, format.group, format.bits);
}

}  // namespace detail

template <int>
Quantized quantize(const Value& weights, const Quantization& format, Caller caller) {
  return detail::for_caller(caller, weights, [&]() -> Quantized {
    detail::check_format("quantize", format);
    detail::require(is_float(weights.dtype()) && weights.rank() > 0 && weights.extent(-1) % format.group == 0,
                    "quantize needs floats whose last dimension is a multiple of the group of {}, not {}", format.group,
                    weights.type());
    Dims shape = weights.shape();
    shape.back() /= format.group;
    const Value groups = reshape(convert(weights, f32), detail::joined(shape, {format.group}));
    const Value highest = max(groups, {-1});
    const Value lowest = min(groups, {-1});
    const auto rounded = [&](const Value& scales, int least, int most) {
      const Value scale = expand_dims(convert(scales, f32), -1);
      return clamp(round_even(select(equal(scale, 0), 0, groups / scale)), least, most);
    };
    if (format.bits != detail::nibble_bits) {
      const Value scales = convert(maximum(highest, -lowest) / INT8_MAX, f16);
      return {convert(rounded(scales, -INT8_MAX, INT8_MAX), i8), scales};
    }

    // The weight that is farthest from zero gets the code -8, so that all 16 are of use.
    constexpr int offset = detail::nibble_offset;
    const Value scales = convert(select(highest > -lowest, highest, lowest) / -offset, f16);
    const Value nibbles = convert(rounded(scales, -offset, offset - 1) + offset, u8);
    const Value first = slice_in_dim(nibbles, -1, 0, format.group / 2);
    const Value second = slice_in_dim(nibbles, -1, format.group / 2, format.group);
    return {first | second << detail::nibble_bits, scales};
  });
}

template <int>
Value dequantize(const Value& codes, const Value& scales, const Quantization& format, Caller caller) {
  return detail::for_caller(caller, codes, [&] {
    detail::check_format("dequantize", format);
    detail::require(is_float(scales.dtype()) && scales.rank() > 0,
                    "the scales of weights must be an array of floats, not {}", scales.type());
    const bool has_nibbles = format.bits == detail::nibble_bits;
    const TensorType expected(has_nibbles ? u8 : i8,
                              detail::joined(scales.shape(), {has_nibbles ? format.group / 2 : format.group}));
    detail::require(codes.type() == expected, "with {} bits in groups of {}, the scales {} need codes of {}, not {}",
                    format.bits, format.group, scales.type(), expected, codes.type());
    const auto unpacked = [&] {
      const Value nibbles = concatenate({codes & detail::largest_nibble, codes >> detail::nibble_bits}, -1);
      return convert(nibbles, f32) - detail::nibble_offset;
    };
    Dims shape = scales.shape();
    shape.back() *= format.group;
    return reshape((has_nibbles ? unpacked() : convert(codes, f32)) * expand_dims(convert(scales, f32), -1), shape);
  });
}

template <int>
Value quantized_matmul(const Value& x, const Value& codes, const Value& scales, const Quantization& format,
                       Caller caller) {
  return detail::for_caller(caller, x, [&] {
    const Value weights = dequantize(codes, scales, format);
    detail::require(is_float(x.dtype()) && x.rank() > 0 && weights.rank() == 2 && x.extent(-1) == weights.extent(1),
                    "quantized_matmul needs floats of [..., inputs] and weights of [outputs, inputs], not {} and {}",
                    x.type(), weights.type());
    return dot_general(x, convert(weights, x.dtype()), {{x.rank() - 1}, {1}});
  });
}

}  // namespace tessera
