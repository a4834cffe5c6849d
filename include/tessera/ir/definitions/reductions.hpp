#pragma once

#include <tessera/ir/primitives.hpp>
#include <tessera/ir/reductions.hpp>

namespace tessera {

TESSERA_INLINE Values reduce_with(const Values& inputs, const Values& initial, const Dims& dims, const Body& combine) {
  detail::Region body = detail::combiner_region(inputs, combine);
  return inputs[0].draft().add(detail::Reduce{detail::wrapped(dims, inputs[0])}, detail::joined(inputs, initial),
                               {std::move(body)});
}

TESSERA_INLINE Value reduce(const Value& x, Reduction kind, const Dims& dims, KeepDims keep) {
  const Value reduced = reduce_with({x}, {detail::identity_of(kind, x)}, dims, detail::combining(kind))[0];
  Dims shape = x.shape();
  for (const std::int64_t dim : detail::wrapped(dims, x)) shape[dim] = 1;
  return keep == keep_dims ? reshape(reduced, shape) : reduced;
}

TESSERA_INLINE Value mean(const Value& x, const Dims& dims, KeepDims keep) {
  return sum(x, dims, keep) / detail::product(detail::pick(x.shape(), detail::wrapped(dims, x)));
}

TESSERA_INLINE Value sum(const Value& x) { return sum(x, detail::sequence(x.rank())); }

TESSERA_INLINE Value mean(const Value& x) { return mean(x, detail::sequence(x.rank())); }

TESSERA_INLINE Value argmax(const Value& x, std::int64_t dim) {
  const Builder builder = x.builder();
  const Values initial{detail::identity_of(Reduction::max, x),
                       builder.full(i32, std::numeric_limits<std::int32_t>::max())};
  return reduce_with({x, builder.iota({i32, x.shape()}, detail::wrapped(dim, x))}, initial, {dim}, [](const Values& v) {
    const Value tie = equal(v[0], v[2]) | (is_nan(v[0]) & is_nan(v[2]));
    const Value left = select(tie, v[1] < v[3], (v[0] > v[2]) | is_nan(v[0]));
    return Values{select(left, v[0], v[2]), select(left, v[1], v[3])};
  })[1];
}

TESSERA_INLINE Values reduce_window(const Values& inputs, const Values& initial, const Dims& sizes,
                                    const Window& window, const Body& combine) {
  detail::Region body = detail::combiner_region(inputs, combine);
  return inputs[0].draft().add(detail::ReduceWindow{sizes, detail::with_defaults(window, sizes.size())},
                               detail::joined(inputs, initial), {std::move(body)});
}

TESSERA_INLINE Value reduce_window(const Value& x, Reduction kind, const Dims& sizes, const Window& window) {
  return reduce_window({x}, {detail::identity_of(kind, x)}, sizes, window, detail::combining(kind))[0];
}

TESSERA_INLINE Value cumulative(const Value& x, Reduction kind, std::int64_t dim, From from) {
  dim = detail::wrapped(dim, x);
  if (x.extent(dim) <= 1) return x;
  Dims sizes(x.rank(), 1);
  sizes[dim] = x.extent(dim);
  Window window = detail::with_defaults({}, x.rank());
  (from == From::start ? window.low : window.high)[dim] = sizes[dim] - 1;
  return reduce_window(x, kind, sizes, window);
}

TESSERA_INLINE Value select_and_scatter(const Value& x, const Value& source, const Value& initial, const Dims& sizes,
                                        const Window& window, const Body& prefer_first, const Body& combine) {
  std::vector<detail::Region> regions{detail::combiner_region({x}, prefer_first),
                                      detail::combiner_region({x}, combine)};
  return x.draft().add(detail::SelectAndScatter{sizes, detail::with_defaults(window, sizes.size())},
                       {x, source, initial}, std::move(regions))[0];
}

TESSERA_INLINE Values sort(const Values& inputs, std::int64_t dim, const Body& before) {
  detail::require(!inputs.empty(), "sort needs an operand");
  detail::Types pairs;
  for (const Value& input : inputs) pairs.insert(pairs.end(), 2, input.dtype());
  detail::Draft& draft = inputs[0].draft();
  return draft.add(detail::Sort{detail::wrapped(dim, inputs[0])}, inputs,
                   {draft.region(pairs, before, detail::Draft::Scope::closed)});
}

TESSERA_INLINE TopK top_k(const Value& x, std::int64_t k) {
  detail::require(k >= 0 && k <= x.extent(-1), "top_k cannot take {} of {}", k, x.type());
  const Values sorted = sort({x, x.builder().iota({i32, x.shape()}, x.rank() - 1)}, -1,
                             [](const Values& v) { return Values{total_order_key(v[0]) > total_order_key(v[1])}; });
  return {slice_in_dim(sorted[0], -1, 0, k), slice_in_dim(sorted[1], -1, 0, k)};
}

}  // namespace tessera
