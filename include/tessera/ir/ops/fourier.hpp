#pragma once

#include <tessera/ir/ops/op.hpp>

namespace tessera::detail {

/// The discrete Fourier transform along one dimension. Its operand is complex, or once those are lowered, has the two
/// parts along a last dimension of its own.
struct Fft {
  static constexpr std::string_view name = "fft";
  static constexpr int64_t largest_radix = 13;

  int64_t dim = 0;
  bool inverse = false;  ///< It also divides by the length.

  /// Whether one kernel can do it. That holds a line twice, in the memory that any block of a GPU has.
  static bool fits_kernel(int64_t length, DType dtype) {
    constexpr int64_t longest_line_bytes = int64_t{16} << 10;
    return length * element_bytes(complex_type(dtype)) <= longest_line_bytes && has_small_factors(length);
  }
  static bool has_small_factors(int64_t length) {
    for (int64_t radix = 2; radix <= largest_radix; ++radix) {
      while (length > 1 && length % radix == 0) length /= radix;
    }
    return length == 1;
  }

  Types infer(const Signature& signature) const {
    require_counts(name, signature, 1);
    const TensorType& type = signature.operands[0];
    require_dims(name, {dim}, type);
    const bool has_parts =
        (type.dtype() == f32 || type.dtype() == f64) && dim + 1 < type.rank() && type.shape().back() == 2;
    require(is_complex(type.dtype()) || has_parts, "fft needs complex numbers, not {}", type);
    return {type};
  }

  /// The result is split as the operand is, but in between the transformed dimension gives its axes to another.
  Factors factors(const Signature& signature) const {
    Dims tensor = sequence(signature.operands[0].rank());
    Factors rule = Factors::passing(std::ssize(tensor));
    rule.kinds[dim] = FactorKind::window;
    if (!is_complex(signature.operands[0].dtype())) tensor.back() = Factors::none;
    rule.tensors = {tensor, tensor};
    return rule;
  }

  /// The same transform, whose matrix is symmetric.
  void pull_back(Pullback& at) const;
};

}  // namespace tessera::detail
