#pragma once

#include <tessera/ir/primitives.hpp>
#include <tessera/ir/reductions.hpp>

namespace tessera {
namespace detail {

inline int64_t terms_along(const Value& x, const Dims& dims) {
  require_dims("reduce", wrapped(dims, x), x.type());
  return product(pick(x.shape(), wrapped(dims, x)));
}

}  // namespace detail

template <int>
Values reduce_with(const Values& inputs, const Values& initial, const Dims& dims, const Body& combine, Caller caller) {
  return detail::for_caller(caller, inputs, [&] {
    detail::Region body = detail::combiner_region(inputs, combine);
    return inputs[0].draft().add(detail::Reduce{detail::wrapped(dims, inputs[0])}, detail::joined(inputs, initial),
                                 {std::move(body)});
  });
}

template <int>
Value reduce(const Value& x, Reduction kind, const Dims& dims, KeepDims keep, Caller caller) {
  return detail::for_caller(caller, x, [&] {
    return detail::reduce_in_type(detail::accumulable(x, kind, detail::terms_along(x, dims)), kind, dims, keep);
  });
}

template <int>
Value mean(const Value& x, const Dims& dims, KeepDims keep, Caller caller) {
  return detail::for_caller(caller, x, [&] {
    const std::int64_t count = detail::terms_along(x, dims);
    if (x.dtype() == i1) return convert(sum(x, dims, keep), f32) / count;
    if (is_inexact(x.dtype())) return convert(sum(detail::widened(x), dims, keep) / count, x.dtype());
    detail::require(count > 0, "mean of {} has no elements along {}", x.type(), detail::list(dims));
    const Value wide = convert(x, is_signed(x.dtype()) ? i64 : u64);
    if (bit_width(x.dtype()) < 64) return convert(sum(wide, dims, keep) / count, x.dtype());
    // No type holds the sum, so quotients and remainders are summed apart. If their signs differ, the mean is just
    // short of the whole part.
    const Value remainders = sum(x % count, dims, keep);
    const Value whole_part = sum(x / count, dims, keep) + remainders / count;
    const Value fraction = sign(remainders % count);
    return select(sign(whole_part) * fraction < 0, whole_part + fraction, whole_part);
  });
}

template <int>
Value sum(const Input& x) {
  return detail::composed(x, [](const Value& y) { return sum(y, detail::sequence(y.rank())); });
}

template <int>
Value mean(const Input& x) {
  return detail::composed(x, [](const Value& y) { return mean(y, detail::sequence(y.rank())); });
}

template <int>
Value argmax(const Value& x, std::int64_t dim, Caller caller) {
  return detail::for_caller(caller, x, [&] {
    const Builder builder = x.builder();
    detail::require(x.extent(dim) > 0, "argmax of {} has no elements along dimension {}", x.type(), dim);
    const Value indices = builder.iota({detail::counter_type(x.extent(dim)), x.shape()}, detail::wrapped(dim, x));
    const Values initial{detail::identity_of(Reduction::max, x), detail::identity_of(Reduction::min, indices)};
    return reduce_with({x, indices}, initial, {dim}, [](const Values& v) {
      const Value tie = equal(v[0], v[2]) | (is_nan(v[0]) & is_nan(v[2]));
      const Value left = select(tie, v[1] < v[3], (v[0] > v[2]) | is_nan(v[0]));
      return Values{select(left, v[0], v[2]), select(left, v[1], v[3])};
    })[1];
  });
}

template <int>
Values reduce_window(const Values& inputs, const Values& initial, const Dims& sizes, const Window& window,
                     const Body& combine, Caller caller) {
  return detail::for_caller(caller, inputs, [&] {
    detail::Region body = detail::combiner_region(inputs, combine);
    return inputs[0].draft().add(detail::ReduceWindow{sizes, detail::with_defaults(window, sizes.size())},
                                 detail::joined(inputs, initial), {std::move(body)});
  });
}

template <int>
Value reduce_window(const Value& x, Reduction kind, const Dims& sizes, const Window& window, Caller caller) {
  return detail::for_caller(caller, x, [&] {
    detail::require_within("reduce_window", "window sizes", sizes, x.rank(), 1);
    const Value wide = detail::accumulable(x, kind, x.type().with_shape(sizes).elements());
    return reduce_window({wide}, {detail::identity_of(kind, wide)}, sizes, window, detail::combining(kind))[0];
  });
}

template <int>
Value cumulative(const Value& x, Reduction kind, std::int64_t dim, From from, Caller caller) {
  return detail::for_caller(caller, x, [&] {
    dim = detail::wrapped(dim, x);
    if (x.extent(dim) <= 1) return detail::accumulable(x, kind, 1);
    Dims sizes(x.rank(), 1);
    sizes[dim] = x.extent(dim);
    Window window = detail::with_defaults({}, x.rank());
    (from == From::start ? window.low : window.high)[dim] = sizes[dim] - 1;
    return reduce_window(x, kind, sizes, window);
  });
}

template <int>
Value select_and_scatter(const Value& x, const Value& source, const Value& initial, const Dims& sizes,
                         const Window& window, const Body& prefer_first, const Body& combine, Caller caller) {
  return detail::for_caller(caller, x, [&] {
    std::vector<detail::Region> regions{detail::combiner_region({x}, prefer_first),
                                        detail::combiner_region({x}, combine)};
    return x.draft().add(detail::SelectAndScatter{sizes, detail::with_defaults(window, sizes.size())},
                         {x, source, initial}, std::move(regions))[0];
  });
}

template <int>
Values sort(const Values& inputs, std::int64_t dim, const Body& before, Caller caller) {
  return detail::for_caller(caller, inputs, [&] {
    detail::require(!inputs.empty(), "sort needs an operand");
    detail::Types pairs;
    for (const Value& input : inputs) pairs.insert(pairs.end(), 2, input.dtype());
    detail::Draft& draft = inputs[0].draft();
    return draft.add(detail::Sort{detail::wrapped(dim, inputs[0])}, inputs,
                     {draft.region(pairs, before, detail::Draft::Scope::closed)});
  });
}

template <int>
TopK top_k(const Value& x, std::int64_t k, Caller caller) {
  return detail::for_caller(caller, x, [&]() -> TopK {
    detail::require(k >= 0 && k <= x.extent(-1), "top_k cannot take {} of {}", k, x.type());
    const Values sorted = sort({x, x.builder().iota({i32, x.shape()}, x.rank() - 1)}, -1,
                               [](const Values& v) { return Values{total_order_key(v[0]) > total_order_key(v[1])}; });
    return {slice_in_dim(sorted[0], -1, 0, k), slice_in_dim(sorted[1], -1, 0, k)};
  });
}

}  // namespace tessera
