#pragma once

#include <tessera/ir/draft.hpp>
#include <tessera/ir/shapes.hpp>

namespace tessera {

template <int>
Value reshape(const Value& x, Dims shape, Caller caller) {
  return detail::for_caller(caller, x, [&] {
    if (const std::int64_t free = detail::index_of(shape, -1); free >= 0) {
      shape[free] = 1;
      shape[free] = x.type().elements() / std::max<std::int64_t>(x.type().with_shape(shape).elements(), 1);
    }
    return shape == x.shape() ? x : detail::emit(detail::Reshape{std::move(shape)}, {x});
  });
}

template <int>
Value broadcast_in_dim(const Value& x, const Dims& shape, const Dims& dims, Caller caller) {
  return detail::for_caller(caller, x, [&] {
    const TensorType result = x.type().with_shape(shape);
    detail::require_dims("broadcast_in_dim", dims, result);
    detail::require(std::ssize(dims) == x.rank(), "broadcast_in_dim of {} needs {} dimensions, not {}", x.type(),
                    x.rank(), detail::list(dims));
    Dims kept;
    for (std::int64_t d = 0; d < x.rank(); ++d) {
      if (x.extent(d) == shape[dims[d]]) kept.push_back(d);
      else detail::require(x.extent(d) == 1, "cannot broadcast {} to {}", x.type(), result);
    }
    if (shape == x.shape() && std::is_sorted(dims.begin(), dims.end())) return x;
    return detail::emit(detail::View{detail::IndexMap::along(shape, detail::pick(dims, kept))},
                        {reshape(x, detail::pick(x.shape(), kept))});
  });
}

template <int>
Value broadcast(const Value& x, const Dims& shape, Caller caller) {
  return detail::for_caller(caller, x, [&] {
    detail::require(x.rank() <= std::ssize(shape), "cannot broadcast {} to {}", x.type(), detail::list(shape));
    return broadcast_in_dim(x, shape, detail::sequence(x.rank(), std::ssize(shape) - x.rank()));
  });
}

template <int>
Value transpose(const Value& x, const Dims& permutation, Caller caller) {
  return detail::for_caller(caller, x, [&] {
    detail::require(std::ssize(permutation) == x.rank() && detail::are_distinct_dims(permutation, x.rank()),
                    "transpose: {} is not a permutation of the dimensions of {}", detail::list(permutation), x.type());
    return broadcast_in_dim(
        x, detail::pick(x.shape(), permutation),
        detail::mapped(detail::sequence(x.rank()), [&](std::int64_t d) { return detail::index_of(permutation, d); }));
  });
}

template <int>
Value transpose(const Input& x) {
  return detail::for_caller(x.caller, x.value, [&] {
    Dims order = detail::sequence(x.value.rank());
    std::swap(order[detail::wrapped(-2, x.value)], order[detail::wrapped(-1, x.value)]);
    return transpose(x.value, order);
  });
}

template <int>
Value expand_dims(const Value& x, std::int64_t dim, Caller caller) {
  return detail::for_caller(caller, x, [&] {
    detail::require(dim >= -x.rank() - 1 && dim <= x.rank(), "expand_dims of {} has no place {}", x.type(), dim);
    Dims shape = x.shape();
    shape.insert(shape.begin() + (dim < 0 ? dim + x.rank() + 1 : dim), 1);
    return reshape(x, shape);
  });
}

template <int>
Value slice(const Value& x, const Dims& start, const Dims& limit, Dims strides, Caller caller) {
  return detail::for_caller(caller, x, [&] {
    if (strides.empty()) strides.assign(x.rank(), 1);
    detail::require_within("slice", "starts", start, x.rank(), 0);
    detail::require_within("slice", "limits", limit, x.rank(), 0);
    detail::require_within("slice", "strides", strides, x.rank(), 1);
    detail::IndexMap map = detail::IndexMap::identity(x.shape());
    for (std::int64_t d = 0; d < x.rank(); ++d) {
      detail::require(start[d] <= limit[d] && limit[d] <= x.extent(d), "slice {}:{} is outside dimension {} of {}",
                      start[d], limit[d], d, x.type());
      map.shape[d] = detail::ceil_div(limit[d] - start[d], strides[d]);
      map.reads[d] = {{{d, strides[d]}}, start[d]};
    }
    return map.shape == x.shape() ? x : detail::emit(detail::View{std::move(map)}, {x});
  });
}

template <int>
Value slice_in_dim(const Value& x, std::int64_t dim, std::int64_t start, std::int64_t limit, Caller caller) {
  return detail::for_caller(caller, x, [&] {
    Dims starts(x.rank(), 0);
    Dims limits = x.shape();
    starts[detail::wrapped(dim, x)] = start;
    limits[detail::wrapped(dim, x)] = limit;
    return slice(x, starts, limits);
  });
}

template <int>
Value reverse(const Value& x, const Dims& dims, Caller caller) {
  return detail::for_caller(caller, x, [&] {
    detail::require_dims("reverse", detail::wrapped(dims, x), x.type());
    detail::IndexMap map = detail::IndexMap::identity(x.shape());
    for (const std::int64_t d : detail::wrapped(dims, x)) map.reads[d] = {{{d, -1}}, x.extent(d) - 1};
    return dims.empty() ? x : detail::emit(detail::View{std::move(map)}, {x});
  });
}

template <int>
Value pad(const Value& x, const Value& fill, Dims low, Dims high, Dims interior, Caller caller) {
  return detail::for_caller(caller, x, [&] {
    if (interior.empty()) interior.assign(x.rank(), 0);
    return detail::emit(detail::Pad{std::move(low), std::move(high), std::move(interior)}, {x, fill});
  });
}

template <int>
Value concatenate(const Values& pieces, std::int64_t dim, Caller caller) {
  return detail::for_caller(caller, pieces, [&] {
    detail::require(!pieces.empty(), "concatenate needs an operand");
    return detail::emit(detail::Concatenate{detail::wrapped(dim, pieces[0])}, pieces);
  });
}

template <int>
Value stack(const Values& pieces, std::int64_t dim, Caller caller) {
  return detail::for_caller(caller, pieces, [&] {
    return concatenate(detail::mapped(pieces, [&](const Value& piece) { return expand_dims(piece, dim); }), dim);
  });
}

}  // namespace tessera
