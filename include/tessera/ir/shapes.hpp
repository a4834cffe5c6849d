#pragma once

// Rearranging arrays. Negative dimension numbers count from the end.

#include <tessera/ir/builder.hpp>

namespace tessera {

/// One extent may be -1, for whatever is left.
TESSERA_DEFERRED Value reshape(const Value& x, Dims shape, Caller caller = {});

/// Dimension `d` of `x` becomes dimension `dims[d]` of the result. Extents of 1 stretch.
TESSERA_DEFERRED Value broadcast_in_dim(const Value& x, const Dims& shape, const Dims& dims, Caller caller = {});

/// Broadcasts as NumPy does, with the last dimensions aligned.
TESSERA_DEFERRED Value broadcast(const Value& x, const Dims& shape, Caller caller = {});

/// Dimension `d` of the result is dimension `permutation[d]` of `x`.
TESSERA_DEFERRED Value transpose(const Value& x, const Dims& permutation, Caller caller = {});

/// Swaps the last two dimensions.
TESSERA_DEFERRED Value transpose(const Input& x);

/// Adds a dimension of extent 1, which is dimension `dim` of the result.
TESSERA_DEFERRED Value expand_dims(const Value& x, std::int64_t dim, Caller caller = {});

/// Every `strides[d]`th index from `start[d]` up to `limit[d]`. The strides are 1 unless given.
TESSERA_DEFERRED Value slice(const Value& x, const Dims& start, const Dims& limit, Dims strides = {},
                             Caller caller = {});

/// The indices from `start` up to `limit` along one dimension.
TESSERA_DEFERRED Value slice_in_dim(const Value& x, std::int64_t dim, std::int64_t start, std::int64_t limit,
                                    Caller caller = {});

/// Reverses the order of the elements along each of `dims`.
TESSERA_DEFERRED Value reverse(const Value& x, const Dims& dims, Caller caller = {});

/// Adds `low` and `high` copies of the scalar `fill` at the edges, where negative amounts cut, and `interior` between
/// the elements.
TESSERA_DEFERRED Value pad(const Value& x, const Value& fill, Dims low, Dims high, Dims interior = {},
                           Caller caller = {});
template <Element T>
Value pad(const Value& x, T fill, Dims low, Dims high, Dims interior = {}, Caller caller = {}) {
  return detail::for_caller(caller, x, [&] {
    return pad(x, x.builder().full(x.dtype(), fill), std::move(low), std::move(high), std::move(interior));
  });
}

/// Joins arrays along `dim`, the only dimension in which they may differ.
TESSERA_DEFERRED Value concatenate(const Values& pieces, std::int64_t dim, Caller caller = {});

/// Joins arrays of one shape along a new dimension.
TESSERA_DEFERRED Value stack(const Values& pieces, std::int64_t dim, Caller caller = {});

}  // namespace tessera
