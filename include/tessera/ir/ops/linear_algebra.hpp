#pragma once

// Ops on the matrices in the last two dimensions. They become loops and products before they are partitioned.

#include <tessera/ir/ops/op.hpp>

namespace tessera::detail {

inline Dims batch_of(const TensorType& matrices) { return {matrices.shape().begin(), matrices.shape().end() - 2}; }

inline void require_matrices(std::string_view op, const TensorType& type) {
  require(type.rank() >= 2 && is_inexact(type.dtype()), "{} needs matrices of floats or complex numbers, not {}", op,
          type);
}

inline void require_square(std::string_view op, const TensorType& type) {
  require_matrices(op, type);
  require(type.shape().back() == type.shape().end()[-2], "{} needs square matrices, not {}", op, type);
}

/// It reads and makes lower triangles.
struct Cholesky {
  static constexpr std::string_view name = "cholesky";

  static Types infer(const Signature& signature) {
    require_counts(name, signature, 1);
    require_square(name, signature.operands[0]);
    return signature.operands;
  }

  /// A product and two solves. The upper triangle gets nothing.
  void pull_back(Pullback& at) const;
};

/// The `x` for which the lower triangle of the first operand times `x` is the second.
struct TriangularSolve {
  static constexpr std::string_view name = "triangular_solve";
  bool unit_diagonal = false;

  static Types infer(const Signature& signature) {
    require_counts(name, signature, 2);
    const TensorType& a = signature.operands[0];
    const TensorType& b = signature.operands[1];
    require_square(name, a);
    require(b.rank() == a.rank() && b == a.with_shape(joined(batch_of(a), {a.shape().back(), b.shape().back()})),
            "triangular_solve of {} and {}: the types or the extents do not match", a, b);
    return {b};
  }

  /// A solve with the transpose, and a product.
  void pull_back(Pullback& at) const;
};

/// LAPACK's `geqrf`. Results: R with the vectors of Householder's reflectors below it, and their scales.
struct Reflectors {
  static constexpr std::string_view name = "reflectors";

  static Types infer(const Signature& signature) {
    require_counts(name, signature, 1);
    const TensorType& a = signature.operands[0];
    require_matrices("qr", a);
    return {a, a.with_shape(joined(batch_of(a), {std::min(a.shape().back(), a.shape().end()[-2])}))};
  }

  /// That of its algorithm.
  void pull_back(Pullback& at) const;
};

/// LAPACK's `orgqr`: the first columns of the product of such reflectors.
struct ReflectorProduct {
  static constexpr std::string_view name = "reflector_product";

  static Types infer(const Signature& signature) {
    require_counts(name, signature, 2);
    const TensorType& a = signature.operands[0];
    const TensorType& scales = signature.operands[1];
    require_matrices(name, a);
    require(scales.rank() + 1 == a.rank() && scales == a.with_shape(joined(batch_of(a), {scales.shape().back()})) &&
                scales.shape().back() <= a.shape().back() && a.shape().back() <= a.shape().end()[-2],
            "the reflectors {} need no fewer rows than columns, and no fewer columns than the scales {}", a, scales);
    return {a};
  }

  /// That of its algorithm.
  void pull_back(Pullback& at) const;
};

}  // namespace tessera::detail
