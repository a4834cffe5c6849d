#pragma once

#include <tessera/ir/primitives.hpp>
#include <tessera/ir/products.hpp>

namespace tessera {

template <int>
Value dot_general(const Value& lhs, const Value& rhs, const DotDims& dims, std::optional<DType> dtype, Caller caller) {
  return detail::for_caller(caller, lhs, [&] {
    const Dims left = detail::joined(dims.lhs_batch, dims.lhs_contracting);
    const Dims right = detail::joined(dims.rhs_batch, dims.rhs_contracting);
    detail::require_dims("dot_general", left, lhs.type());
    detail::require_dims("dot_general", right, rhs.type());
    detail::require(left.size() == right.size() && dims.lhs_batch.size() == dims.rhs_batch.size(),
                    "dot_general of {} and {} must batch and contract as many dimensions of each", lhs.type(),
                    rhs.type());
    detail::require(dtype || lhs.dtype() == rhs.dtype(),
                    "dot_general of {} and {}: the element types differ; convert one", lhs.type(), rhs.type());
    detail::Dot dot{detail::sequence(lhs.rank()),
                    {},
                    detail::joined(dims.lhs_batch, detail::other_dims(lhs.rank(), left)),
                    dtype.value_or(lhs.dtype()),
                    dims.precision};
    for (std::int64_t d = 0, next = lhs.rank(); d < rhs.rank(); ++d) {
      const std::int64_t pair = detail::index_of(right, d);
      dot.rhs.push_back(pair >= 0 ? left[pair] : next++);
      if (pair < 0) dot.result.push_back(dot.rhs.back());
    }
    return detail::emit(std::move(dot), {lhs, rhs});
  });
}

template <int>
Value matmul(const Value& a, const Value& b, std::optional<DType> dtype, Caller caller) {
  return detail::for_caller(caller, a, [&] {
    detail::require(a.rank() > 0 && b.rank() > 0, "matmul of {} and {}: a scalar is not a matrix", a.type(), b.type());
    if (a.rank() == 1 || b.rank() <= 2)
      return dot_general(a, b, {{a.rank() - 1}, {std::max<std::int64_t>(b.rank() - 2, 0)}}, dtype);
    const std::int64_t batch = std::max(a.rank(), b.rank()) - 2;
    const auto widened = [&](const Value& x, const Value& other) {
      Dims shape = x.shape();
      shape.insert(shape.begin(), batch + 2 - x.rank(), 1);
      for (std::int64_t d = -other.rank(); d < -2; ++d) {
        if (shape.end()[d] == 1) shape.end()[d] = other.extent(d);
      }
      return broadcast(x, shape);
    };
    return dot_general(widened(a, b), widened(b, a),
                       {{batch + 1}, {batch}, detail::sequence(batch), detail::sequence(batch)}, dtype);
  });
}

template <int>
Value convolution(const Value& input, const Value& filter, ConvolutionOptions options, Caller caller) {
  return detail::for_caller(caller, input, [&] {
    const std::int64_t spatial = std::max<std::int64_t>(input.rank() - 2, 0);
    ConvolutionDims& dims = options.dims;
    if (dims.input.empty()) dims.input = detail::joined({0, spatial + 1}, detail::sequence(spatial, 1));
    if (dims.filter.empty()) dims.filter = detail::joined({spatial + 1, spatial}, detail::sequence(spatial));
    if (dims.output.empty()) dims.output = dims.input;
    detail::require(options.dtype || input.dtype() == filter.dtype(),
                    "convolution of {} with {}: the element types differ; convert one", input.type(), filter.type());
    return detail::emit(
        detail::Convolution{dims, detail::with_defaults(options.window, spatial), options.feature_groups,
                            options.batch_groups, options.dtype.value_or(input.dtype()), options.precision},
        {input, filter});
  });
}

}  // namespace tessera
