#pragma once

// Reading and writing at places that come from data.

#include <tessera/ir/reductions.hpp>

namespace tessera {

/// The dimension numbers of StableHLO's gather and scatter. The slices are a gather's result or a scatter's updates.
struct IndexingDims {
  Dims window_dims{};       ///< Of the slices: those that run along the table. The others run along the indices.
  Dims collapsed_dims{};    ///< Of the table: those with a window of one, which the slices lack.
  Dims table_batch_dims{};  ///< Of the table: those that go with `index_batch_dims`.
  Dims index_batch_dims{};
  Dims indexed_dims{};  ///< Of the table: the one that each entry of an index vector addresses.
  std::optional<std::int64_t>
      index_vector_dim{};           ///< Of the indices; the last if not given. One past it means scalars.
  bool indices_are_sorted = false;  ///< A promise. Today no kernel relies on it.
  bool unique_indices = false;      ///< Of a scatter: a promise that no two updates meet.
};

/// StableHLO's gather. Starts are clamped so that each window of `slice_sizes` lies inside the table.
TESSERA_DEFERRED Value gather(const Value& table, Value indices, const IndexingDims& dims, const Dims& slice_sizes,
                              Caller caller = {});

/// StableHLO's scatter. `combine` is given the tables' scalars, then the updates'. As in JAX, a window that is not
/// wholly inside the table is dropped.
TESSERA_DEFERRED Values scatter(const Values& tables, Value indices, const Values& updates, const IndexingDims& dims,
                                const Body& combine, Caller caller = {});
/// Combines by `kind`, or without one replaces.
TESSERA_DEFERRED Value scatter(const Value& table, const Value& indices, const Value& updates, const IndexingDims& dims,
                               std::optional<Reduction> kind = {}, Caller caller = {});

/// The rows of `table` that `ids` number, clamped to its first dimension.
TESSERA_DEFERRED Value take(const Value& table, const Value& ids, Caller caller = {});

/// As NumPy's: for each of `indices`, the element of `x` at that index along `dim` and at the same place along the
/// other dimensions, which broadcast. Indices are clamped.
TESSERA_DEFERRED Value take_along_axis(const Value& x, const Value& indices, std::int64_t dim, Caller caller = {});

/// `x` with `values`, which broadcast, in those places; or combined with them by `kind`. Indices outside `x` are
/// dropped.
TESSERA_DEFERRED Value put_along_axis(const Value& x, const Value& indices, const Operand& values, std::int64_t dim,
                                      std::optional<Reduction> kind = {}, Caller caller = {});

/// The window of `sizes` at `starts`, one scalar per dimension, clamped to fit.
TESSERA_DEFERRED Value dynamic_slice(const Value& x, const Values& starts, const Dims& sizes, Caller caller = {});

/// `x` with `update` written at `starts`, one scalar per dimension, clamped to fit.
TESSERA_DEFERRED Value dynamic_update_slice(const Value& x, const Value& update, const Values& starts,
                                            Caller caller = {});

}  // namespace tessera
