#pragma once

// Factorisations and solves of the matrices in the last two dimensions, which hold floats or complex numbers. Narrow
// floats are computed in f32. The other dimensions may be split over devices.

#include <tessera/ir/builder.hpp>

namespace tessera {

/// The lower triangular `l` with `l l* = a`. It reads the lower triangle. If a matrix is not positive definite, the
/// triangle of its result is NaN.
TESSERA_DEFERRED Value cholesky(const Input& a);

struct SolveOptions {
  bool lower = true;           ///< Which triangle of `a` is read.
  bool transposed = false;     ///< The transpose of that takes its place.
  bool unit_diagonal = false;  ///< The diagonal is not read, and counts as ones.
  bool from_right = false;     ///< The equation is `x a = b`.
};

/// The `x` with `a x = b`. The columns of `b`, or from the right its rows, may be split too.
TESSERA_DEFERRED Value triangular_solve(const Value& a, const Value& b, const SolveOptions& options = {},
                                        Caller caller = {});

struct Qr {
  Value q;  ///< Orthonormal columns, as many as `a` has rows or columns, whichever are fewer.
  Value r;  ///< Upper triangular, with the signs that LAPACK gives.
};
TESSERA_DEFERRED Qr qr(const Input& a);

}  // namespace tessera
