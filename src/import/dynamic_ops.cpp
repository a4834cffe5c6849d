// The ops that take sizes as operands. The static shape of the result says what those must be.

#include <tessera/ir/spelling.hpp>

#include "import/importer.hpp"

namespace tessera::detail {
namespace {

/// The elements of operand `n`, one for each dimension of the first, as scalars.
Values entries(const Use& use, std::size_t n) {
  require(use[n].shape() == Dims{use[0].rank()} && use.result().rank() == use[0].rank(),
          "{} does not have an entry for each dimension of {} and {}", use[n].type(), use[0].type(), use.result());
  return mapped(sequence(use[0].rank()), [&](int64_t d) { return slab_at(use[n], 0, d); });
}

/// As `take`, along `dim`.
Value take_along(const Value& x, int64_t dim, const Value& indices) {
  Dims sizes = x.shape();
  sizes[dim] = 1;
  return gather(x, indices,
                {.window_dims = other_dims(x.rank(), {dim}),
                 .collapsed_dims = {dim},
                 .indexed_dims = {dim},
                 .index_vector_dim = 1},
                sizes);
}

/// `index` along `dim`, and 0 along the others.
Values starts_of_slab(const Value& x, int64_t dim, const Value& index) {
  Values starts(x.rank(), x.builder().full(index.type(), 0));
  starts[wrapped(dim, x)] = index;
  return starts;
}

Values slice_op(const Use& use) {
  const Values starts = entries(use, 1);
  const Values strides = entries(use, 3);
  const Dims shape = use.result().shape();
  if (use.constant(3) == Dims(shape.size(), 1)) return {dynamic_slice(use[0], starts, shape)};
  if (use.result().elements() == 0) return {use.builder.full(use.result(), 0)};
  Value x = use[0];
  for (int64_t d = 0; d < x.rank(); ++d)
    x = take_along(x, d, as_index(starts[d]) + use.builder.iota({i64, {shape[d]}}) * as_index(strides[d]));
  return {x};
}

Values pad_op(const Use& use) {
  const std::optional<Dims> low = use.constant(2);
  const std::optional<Dims> high = use.constant(3);
  const std::optional<Dims> interior = use.constant(4);
  if (low && high && interior) return {pad(use[0], use[1], *low, *high, *interior)};
  return {pad_dynamically(use[0], use[1], entries(use, 2), entries(use, 4), use.result().shape())};
}

Values gather_op(const Use& use) {
  const IndexingDims dims = indexing_of(use.attributes, gather_keys);
  const Dims windowed = other_dims(use[0].rank(), joined(dims.collapsed_dims, dims.table_batch_dims));
  require_dims("dynamic_gather", dims.window_dims, use.result());
  require(windowed.size() == dims.window_dims.size(), "the offset_dims of dynamic_gather do not fit {}", use[0].type());
  Dims sizes = mapped(use[0].shape(), [](int64_t extent) { return std::min<int64_t>(extent, 1); });
  for (std::size_t n = 0; n < windowed.size(); ++n) sizes[windowed[n]] = use.result().extent(dims.window_dims[n]);
  return {gather(use[0], use[1], dims, sizes)};
}

}  // namespace

Value dynamic_slab(const Value& x, int64_t dim, const Value& index) {
  const Values starts = starts_of_slab(x, dim, index);
  Dims sizes = x.shape();
  sizes[dim] = 1;
  return reshape(dynamic_slice(x, starts, sizes), pick(sizes, other_dims(x.rank(), {dim})));
}

Value with_dynamic_slab(const Value& x, int64_t dim, const Value& index, const Value& slab) {
  const Values starts = starts_of_slab(x, dim, index);
  return dynamic_update_slice(x, expand_dims(slab, dim), starts);
}

Value pad_dynamically(const Value& x, const Value& fill, const Values& low, const Values& interior, const Dims& shape) {
  if (x.type().elements() == 0) return broadcast(fill, shape);
  Value padded = x;
  for (int64_t d = 0; d < x.rank(); ++d) {
    const Value step = maximum(as_index(interior[d]), 0) + 1;
    const Value offset = x.builder().iota({i64, {shape[d]}}) - as_index(low[d]);
    const Value is_element = (offset >= 0) & equal(offset % step, 0) & (offset / step < x.extent(d));
    const Value nearest = take_along(padded, d, offset / step);
    padded = select(broadcast_in_dim(is_element, nearest.shape(), {d}), nearest, fill);
  }
  return padded;
}

const Converters& dynamic_converters() {
  using U = const Use&;
  static const Converters converters{
      {"stablehlo.dynamic_broadcast_in_dim", [](U use) { return convert_as("stablehlo.broadcast_in_dim", use); }},
      {"stablehlo.dynamic_iota", [](U use) { return convert_as("stablehlo.iota", use); }},
      {"stablehlo.dynamic_reshape", [](U use) { return convert_as("stablehlo.reshape", use); }},
      {"stablehlo.dynamic_gather", gather_op},
      {"stablehlo.dynamic_pad", pad_op},
      {"stablehlo.real_dynamic_slice", slice_op},
      {"stablehlo.set_dimension_size", [](U use) -> Values { return {use[0]}; }},
  };
  return converters;
}

}  // namespace tessera::detail
