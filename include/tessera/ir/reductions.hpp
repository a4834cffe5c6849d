#pragma once

#include <tessera/ir/math.hpp>

namespace tessera {
namespace detail {

/// A region that combines two elements of each of `like`: it is given all the left ones, then all the right ones.
inline Region combiner_region(const Values& like, const Body& body) {
  require(!like.empty(), "a reduction needs an operand");
  const Types scalars = scalars_of(types_of(like));
  return like[0].draft().region(joined(scalars, scalars), body, Draft::Scope::closed);
}

inline Body combining(Reduction kind) {
  return [kind](const Values& pair) { return Values{apply(combiner(kind), pair[0], pair[1])}; };
}

inline Value identity_of(Reduction kind, const Value& x) {
  return x.builder().full_of_bits(x.dtype(), identity(kind, x.dtype()));
}

}  // namespace detail

/// Reduces several arrays at once. `combine` is given all the left scalars, then all the right ones, in any grouping
/// and order. Each initial value counts once.
inline Values reduce_with(const Values& inputs, const Values& initial, const Dims& dims, const Body& combine) {
  detail::Region body = detail::combiner_region(inputs, combine);
  return inputs[0].draft().add(detail::Reduce{detail::wrapped(dims, inputs[0])}, detail::joined(inputs, initial),
                               {std::move(body)});
}

/// Whether reduced dimensions stay, with extent 1.
enum class KeepDims : std::uint8_t { no, yes };
inline constexpr KeepDims keep_dims = KeepDims::yes;

inline Value reduce(const Value& x, Reduction kind, const Dims& dims, KeepDims keep = KeepDims::no) {
  const Value reduced = reduce_with({x}, {detail::identity_of(kind, x)}, dims, detail::combining(kind))[0];
  Dims shape = x.shape();
  for (const std::int64_t dim : detail::wrapped(dims, x)) shape[dim] = 1;
  return keep == keep_dims ? reshape(reduced, shape) : reduced;
}

inline Value sum(const Value& x, const Dims& dims, KeepDims keep = KeepDims::no) {
  return reduce(x, Reduction::sum, dims, keep);
}
inline Value max(const Value& x, const Dims& dims, KeepDims keep = KeepDims::no) {
  return reduce(x, Reduction::max, dims, keep);
}
inline Value min(const Value& x, const Dims& dims, KeepDims keep = KeepDims::no) {
  return reduce(x, Reduction::min, dims, keep);
}
inline Value mean(const Value& x, const Dims& dims, KeepDims keep = KeepDims::no) {
  return sum(x, dims, keep) / detail::product(detail::pick(x.shape(), detail::wrapped(dims, x)));
}
/// Over all dimensions.
inline Value sum(const Value& x) { return sum(x, detail::sequence(x.rank())); }
inline Value mean(const Value& x) { return mean(x, detail::sequence(x.rank())); }

/// The i32 index of the first largest element along `dim`. NaN counts as the largest.
inline Value argmax(const Value& x, std::int64_t dim) {
  const Builder builder = x.builder();
  const Values initial{detail::identity_of(Reduction::max, x),
                       builder.full(i32, std::numeric_limits<std::int32_t>::max())};
  return reduce_with({x, builder.iota({i32, x.shape()}, detail::wrapped(dim, x))}, initial, {dim}, [](const Values& v) {
    const Value tie = equal(v[0], v[2]) | (is_nan(v[0]) & is_nan(v[2]));
    const Value left = select(tie, v[1] < v[3], (v[0] > v[2]) | is_nan(v[0]));
    return Values{select(left, v[0], v[2]), select(left, v[1], v[3])};
  })[1];
}

inline Value softmax(const Value& x, std::int64_t dim = -1) {
  const Value weights = exp(x - max(x, {dim}, keep_dims));
  return weights / sum(weights, {dim}, keep_dims);
}

inline Value log_softmax(const Value& x, std::int64_t dim = -1) {
  const Value shifted = x - max(x, {dim}, keep_dims);
  return shifted - log(sum(exp(shifted), {dim}, keep_dims));
}

/// To mean 0 and variance 1 along the last dimension.
inline Value layer_norm(const Value& x, double epsilon = 1e-5) {
  const Value centred = x - mean(x, {-1}, keep_dims);
  return centred * rsqrt(mean(square(centred), {-1}, keep_dims) + epsilon);
}

/// Reduces every window of `sizes`. Padding takes no part.
inline Values reduce_window(const Values& inputs, const Values& initial, const Dims& sizes, const Window& window,
                            const Body& combine) {
  detail::Region body = detail::combiner_region(inputs, combine);
  return inputs[0].draft().add(detail::ReduceWindow{sizes, detail::with_defaults(window, sizes.size())},
                               detail::joined(inputs, initial), {std::move(body)});
}
inline Value reduce_window(const Value& x, Reduction kind, const Dims& sizes, const Window& window = {}) {
  return reduce_window({x}, {detail::identity_of(kind, x)}, sizes, window, detail::combining(kind))[0];
}

/// Which end a running reduction starts from.
enum class From : std::uint8_t { start, end };

/// The running reduction along `dim`, such as a cumulative sum.
inline Value cumulative(const Value& x, Reduction kind, std::int64_t dim, From from = From::start) {
  dim = detail::wrapped(dim, x);
  if (x.extent(dim) <= 1) return x;
  Dims sizes(x.rank(), 1);
  sizes[dim] = x.extent(dim);
  Window window = detail::with_defaults({}, x.rank());
  (from == From::start ? window.low : window.high)[dim] = sizes[dim] - 1;
  return reduce_window(x, kind, sizes, window);
}

/// In each window of `x`, `prefer_first` picks an element; the window's element of `source` is combined into that place
/// of the result, which starts as `initial`. With "greater or equal" and a sum it is the gradient of max pooling.
inline Value select_and_scatter(const Value& x, const Value& source, const Value& initial, const Dims& sizes,
                                const Window& window, const Body& prefer_first, const Body& combine) {
  std::vector<detail::Region> regions{detail::combiner_region({x}, prefer_first),
                                      detail::combiner_region({x}, combine)};
  return x.draft().add(detail::SelectAndScatter{sizes, detail::with_defaults(window, sizes.size())},
                       {x, source, initial}, std::move(regions))[0];
}

/// Sorts several arrays together, stably. `before` is given two scalars of each array in turn.
inline Values sort(const Values& inputs, std::int64_t dim, const Body& before) {
  detail::require(!inputs.empty(), "sort needs an operand");
  detail::Types pairs;
  for (const Value& input : inputs) pairs.insert(pairs.end(), 2, input.dtype());
  detail::Draft& draft = inputs[0].draft();
  return draft.add(detail::Sort{detail::wrapped(dim, inputs[0])}, inputs,
                   {draft.region(pairs, before, detail::Draft::Scope::closed)});
}

/// Ascending, in the total order of floats.
inline Value sort(const Value& x, std::int64_t dim = -1) {
  return sort({x}, dim, [](const Values& v) { return Values{total_order_key(v[0]) < total_order_key(v[1])}; })[0];
}

struct TopK {
  Value values;
  Value indices;
};

/// The `k` largest along the last dimension, in descending order, with their i32 indices. Ties go to the lower index.
inline TopK top_k(const Value& x, std::int64_t k) {
  detail::require(k >= 0 && k <= x.extent(-1), "top_k cannot take {} of {}", k, x.type());
  const Values sorted = sort({x, x.builder().iota({i32, x.shape()}, x.rank() - 1)}, -1,
                             [](const Values& v) { return Values{total_order_key(v[0]) > total_order_key(v[1])}; });
  return {slice_in_dim(sorted[0], -1, 0, k), slice_in_dim(sorted[1], -1, 0, k)};
}

}  // namespace tessera
