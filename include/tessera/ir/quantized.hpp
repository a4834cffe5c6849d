#pragma once

// Weights as small integers, with a scale for each group of neighbours along their last dimension. These functions are
// made of plain ops, and get nothing that a program from JAX does not.

#include <tessera/ir/builder.hpp>

namespace tessera {

/// With groups of 32, codes and scales mean what they do in GGUF's Q8_0 and Q4_0.
struct Quantization {
  std::int64_t bits = 8;    ///< 8 or 4.
  std::int64_t group = 32;  ///< It divides the last dimension. With 4 bits it is even.
};

/// A weight is its code times the scale of its group.
struct Quantized {
  /// i8 of [..., groups, group]. With 4 bits, u8 of [..., groups, group / 2]: each code plus 8, with the first half of
  /// a group in the low bits.
  Value codes;
  Value scales;  ///< Floats of [..., groups].
};

/// Rounds each weight to the nearest. The scales are f16, so a group with a weight over 65504 times the largest
/// code becomes NaN.
TESSERA_DEFERRED Quantized quantize(const Value& weights, const Quantization& format = {}, Caller caller = {});

/// The weights, in f32.
TESSERA_DEFERRED Value dequantize(const Value& codes, const Value& scales, const Quantization& format = {},
                                  Caller caller = {});

/// `x` of [..., inputs] times weights of [outputs, inputs], which gives [..., outputs] in the type of `x`.
TESSERA_DEFERRED Value quantized_matmul(const Value& x, const Value& codes, const Value& scales,
                                        const Quantization& format = {}, Caller caller = {});

}  // namespace tessera
