#pragma once

#include <tessera/ir/indexing.hpp>
#include <tessera/ir/primitives.hpp>

namespace tessera {
namespace detail {

/// The canonical form of `dims`, for which it moves the index vectors of `indices` to the end.
inline Addressing addressing_of(std::string_view op, const IndexingDims& dims, const Value& table, Value& indices) {
  const int64_t vector_dim = dims.index_vector_dim.value_or(indices.rank() - 1);
  if (vector_dim == indices.rank()) indices = expand_dims(indices, -1);
  require_dims(op, joined(dims.index_batch_dims, {vector_dim}), indices.type());
  const Dims batch_order = other_dims(indices.rank(), {vector_dim});
  indices = transpose(indices, joined(batch_order, {vector_dim}));
  const Dims without_window = joined(dims.collapsed_dims, dims.table_batch_dims);
  require_dims(op, without_window, table.type());
  const Dims windowed = other_dims(table.rank(), without_window);
  const int64_t rank = std::ssize(batch_order) + std::ssize(dims.window_dims);
  require(windowed.size() == dims.window_dims.size() && are_distinct_dims(dims.window_dims, rank) &&
              std::is_sorted(dims.window_dims.begin(), dims.window_dims.end()) &&
              dims.table_batch_dims.size() == dims.index_batch_dims.size(),
          "{}: the window dimensions {} and the batching dimensions do not fit {}", op, list(dims.window_dims),
          table.type());
  Addressing addressing{dims.indexed_dims, Dims(table.rank(), -1), other_dims(rank, dims.window_dims),
                        dims.indices_are_sorted, dims.unique_indices};
  for (std::size_t n = 0; n < windowed.size(); ++n) addressing.along[windowed[n]] = dims.window_dims[n];
  for (std::size_t n = 0; n < dims.table_batch_dims.size(); ++n)
    addressing.along[dims.table_batch_dims[n]] = addressing.batch[index_of(batch_order, dims.index_batch_dims[n])];
  return addressing;
}

/// The dimensions in which a window of `sizes` can move over `x`, and its clamped start along each.
inline std::pair<Dims, Value> window_start(std::string_view op, const Value& x, const Values& starts,
                                           const Dims& sizes) {
  require(std::ssize(starts) == x.rank() && std::ssize(sizes) == x.rank(), "{} of {} needs {} starts and sizes", op,
          x.type(), x.rank());
  Dims moving;
  Values clamped;
  for (int64_t d = 0; d < x.rank(); ++d) {
    require(starts[d].rank() == 0 && is_integer(starts[d].dtype()), "{} needs integer scalars as starts, not {}", op,
            starts[d].type());
    require(sizes[d] >= 0 && sizes[d] <= x.extent(d), "{}: a window of {} does not fit dimension {} of {}", op,
            sizes[d], d, x.type());
    if (sizes[d] == x.extent(d)) continue;
    moving.push_back(d);
    clamped.push_back(clamp(as_index(starts[d]), 0, x.extent(d) - sizes[d]));
  }
  return {moving, moving.empty() ? Value{} : stack(clamped, 0)};
}

/// With a scalar index for each element of the slices, along `dim`.
inline IndexingDims along_axis(int64_t rank, int64_t dim) {
  const Dims others = other_dims(rank, {dim});
  return {.collapsed_dims = {dim},
          .table_batch_dims = others,
          .index_batch_dims = others,
          .indexed_dims = {dim},
          .index_vector_dim = rank};
}

/// The shape to which `x` and its `indices` broadcast, with the extent of the indices along `dim`.
inline Dims shape_along_axis(std::string_view op, const Value& x, const Value& indices, int64_t dim) {
  require(is_integer(indices.dtype()) && indices.rank() == x.rank(), "{} of {} needs integers of rank {}, not {}", op,
          x.type(), x.rank(), indices.type());
  Dims shape = indices.shape();
  for (const int64_t d : other_dims(x.rank(), {dim})) {
    require(shape[d] == x.extent(d) || shape[d] == 1 || x.extent(d) == 1,
            "{} of {} with the indices {}: dimension {} does not broadcast", op, x.type(), indices.type(), d);
    if (shape[d] == 1) shape[d] = x.extent(d);
  }
  return shape;
}

inline Values take_update(const Values& pair) { return {pair.begin() + std::ssize(pair) / 2, pair.end()}; }

}  // namespace detail

template <int>
Value gather(const Value& table, Value indices, const IndexingDims& dims, const Dims& slice_sizes, Caller caller) {
  return detail::for_caller(caller, table, [&] {
    detail::Addressing addressing = detail::addressing_of("gather", dims, table, indices);
    addressing.unique = false;
    detail::require_within("gather", "slice sizes", slice_sizes, table.rank(), 0);
    Dims shape(addressing.batch.size() + dims.window_dims.size());
    for (std::int64_t d = 0; d < table.rank(); ++d) {
      if (detail::contains(dims.window_dims, addressing.along[d])) shape[addressing.along[d]] = slice_sizes[d];
      else
        detail::require(slice_sizes[d] <= 1,
                        "gather collapses or batches dimension {} of {}, so its slice size must be 1", d, table.type());
    }
    for (std::int64_t n = 0; n < std::ssize(addressing.batch); ++n) shape[addressing.batch[n]] = indices.extent(n);
    return detail::emit(detail::Gather{std::move(addressing), std::move(shape)}, {table, indices});
  });
}

template <int>
Values scatter(const Values& tables, Value indices, const Values& updates, const IndexingDims& dims,
               const Body& combine, Caller caller) {
  return detail::for_caller(caller, tables, [&] {
    detail::Region body = detail::combiner_region(tables, combine);
    detail::Addressing addressing = detail::addressing_of("scatter", dims, tables[0], indices);
    return indices.draft().add(detail::Scatter{std::move(addressing)},
                               detail::joined(detail::joined(tables, {indices}), updates), {std::move(body)});
  });
}

template <int>
Value scatter(const Value& table, const Value& indices, const Value& updates, const IndexingDims& dims,
              std::optional<Reduction> kind, Caller caller) {
  return detail::for_caller(caller, table, [&] {
    return scatter(Values{table}, indices, Values{updates}, dims,
                   kind ? detail::combining(*kind) : detail::take_update)[0];
  });
}

template <int>
Value take(const Value& table, const Value& ids, Caller caller) {
  return detail::for_caller(caller, table, [&] {
    Dims sizes = table.shape();
    sizes[detail::wrapped(0, table)] = 1;
    return gather(table, ids,
                  {.window_dims = detail::sequence(table.rank() - 1, ids.rank()),
                   .collapsed_dims = {0},
                   .indexed_dims = {0},
                   .index_vector_dim = ids.rank()},
                  sizes);
  });
}

template <int>
Value take_along_axis(const Value& x, const Value& indices, std::int64_t dim, Caller caller) {
  return detail::for_caller(caller, x, [&] {
    const std::int64_t along = detail::wrapped(dim, x);
    const Dims shape = detail::shape_along_axis("take_along_axis", x, indices, along);
    Dims table = shape;
    table[along] = x.extent(along);
    detail::require(x.extent(along) > 0, "take_along_axis cannot take from the empty dimension {} of {}", along,
                    x.type());
    return gather(broadcast(x, table), broadcast(indices, shape), detail::along_axis(x.rank(), along),
                  Dims(x.rank(), 1));
  });
}

template <int>
Value put_along_axis(const Value& x, const Value& indices, const Operand& values, std::int64_t dim,
                     std::optional<Reduction> kind, Caller caller) {
  return detail::for_caller(caller, x, [&] {
    const std::int64_t along = detail::wrapped(dim, x);
    const Dims shape = detail::shape_along_axis("put_along_axis", x, indices, along);
    Dims table = shape;
    table[along] = x.extent(along);
    detail::require(table == x.shape(), "put_along_axis cannot broadcast {} to the indices {}", x.type(),
                    indices.type());
    if (x.type().elements() == 0) return x;
    const std::optional<Value>& given = values.value();
    const Value updates =
        given ? *given : x.builder().full_of_bits(x.dtype(), detail::checked_bits(x.dtype(), values.number()));
    return scatter(x, broadcast(indices, shape), broadcast(updates, shape), detail::along_axis(x.rank(), along), kind);
  });
}

template <int>
Value dynamic_slice(const Value& x, const Values& starts, const Dims& sizes, Caller caller) {
  return detail::for_caller(caller, x, [&] {
    const auto [moving, start] = detail::window_start("dynamic_slice", x, starts, sizes);
    return moving.empty()
               ? x
               : gather(x, start, {.window_dims = detail::sequence(x.rank()), .indexed_dims = moving}, sizes);
  });
}

template <int>
Value dynamic_update_slice(const Value& x, const Value& update, const Values& starts, Caller caller) {
  return detail::for_caller(caller, x, [&] {
    detail::require(x.dtype() == update.dtype(), "dynamic_update_slice of {} with {}: the element types differ",
                    x.type(), update.type());
    const auto [moving, start] = detail::window_start("dynamic_update_slice", x, starts, update.shape());
    return moving.empty()
               ? update
               : scatter(x, start, update, {.window_dims = detail::sequence(x.rank()), .indexed_dims = moving});
  });
}

}  // namespace tessera
