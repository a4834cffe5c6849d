#pragma once

// What the algorithms on matrices share. The matrices are in the last two dimensions.

#include <tessera/ir/control.hpp>
#include <tessera/ir/linear_algebra.hpp>
#include <tessera/ir/primitives.hpp>
#include <tessera/ir/products.hpp>

namespace tessera::detail {

inline constexpr int64_t row_dim = -2;
inline constexpr int64_t column_dim = -1;

/// Each element's index along `dim`.
inline Value indices_along(const Value& x, int64_t dim) { return x.builder().iota({i32, x.shape()}, wrapped(dim, x)); }
/// By how many rows each element lies below the diagonal.
inline Value below_diagonal(const Value& x) { return indices_along(x, row_dim) - indices_along(x, column_dim); }
inline Value adjoint(const Value& x) { return conj(transpose(x)); }

inline Value up_to(const Value& x, int64_t dim, int64_t end) { return slice_in_dim(x, dim, 0, end); }
inline Value from_on(const Value& x, int64_t dim, int64_t start) { return slice_in_dim(x, dim, start, x.extent(dim)); }
/// The rows and columns from `start` on.
inline Value corner_from(const Value& x, int64_t start) {
  return from_on(from_on(x, row_dim, start), column_dim, start);
}

/// `x` with zeros before it along `dim`, up to `extent`.
inline Value after_zeros(const Value& x, int64_t dim, int64_t extent) {
  Dims low(x.rank(), 0);
  low[wrapped(dim, x)] = extent - x.extent(dim);
  return pad(x, 0, low, Dims(x.rank(), 0));
}

/// How many lines a loop works through one by one, before a product brings the rest of the matrix up to date. Each such
/// block has code of its own, so their number is bounded.
inline int64_t block_lines(int64_t extent) {
  constexpr int64_t usual = 32;
  constexpr int64_t most_blocks = 32;
  return round_up(ceil_div(extent, most_blocks), usual);
}

}  // namespace tessera::detail
