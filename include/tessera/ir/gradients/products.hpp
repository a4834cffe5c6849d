#pragma once

#include <tessera/ir/gradients/pullback.hpp>
#include <tessera/ir/products.hpp>

namespace tessera::detail {

/// The narrowest that holds both.
inline DType common_float(DType a, DType b) {
  if (a == b || !is_inexact(b)) return a;
  if (is_complex(a) || is_complex(b)) return complex_type(common_float(real_type(a), real_type(b)));
  return a == f64 || b == f64 ? f64 : f32;
}

/// The product that makes the cotangent of operand `n` from that of the result and the other operand.
struct TransposedProduct {
  TransposedProduct(const Pullback& at, std::size_t n)
      : target(unrounded(at, at.operand(n))),
        g(convert(at.cotangent(), common_float(at.result().dtype(), at.operand(1 - n).dtype()))),
        other(convert(at.operand(1 - n), g.dtype())),
        dtype(common_float(g.dtype(), target.dtype())) {}

  /// Weights that were rounded for the product get all digits of their gradient, whose partial sums can then be added
  /// to others before they are reduced.
  static Value unrounded(const Pullback& at, const Value& x) {
    const Values wide = at.operands_of(Fn::convert, x);
    const bool was_rounded = !wide.empty() && wide[0].dtype() == f32 && is_narrow_float(x.dtype());
    return was_rounded && is_weight(at.draft, x.id()) ? wide[0] : x;
  }

  Value target;
  Value g;
  Value other;
  DType dtype;  ///< Of its result.
};

using Multiply = std::function<Value(const TransposedProduct&)>;

/// Gives operand `n` what `multiply` makes.
inline void give_product(Pullback& at, std::size_t n, const Multiply& multiply) {
  if (!at.wants(at.operand(n))) return;
  const TransposedProduct product(at, n);
  at.totals.add(product.target, convert(multiply(product), product.target.dtype()));
}

/// The second is mostly the weights. Their cotangent is the last use of the first, whose memory is then free.
inline constexpr std::array<std::size_t, 2> order_of_operands{1, 0};

inline void Dot::pull_back(Pullback& at) const {
  for (const std::size_t n : order_of_operands) {
    give_product(at, n, [&](const TransposedProduct& product) {
      const Dims& own = n == 0 ? lhs : rhs;
      std::array sides{std::pair(product.g, result), std::pair(product.other, n == 0 ? rhs : lhs)};
      // So that the rows of the result run along the second.
      if (!own.empty() && contains(result, own.back())) std::swap(sides[0], sides[1]);
      const auto& [first, left] = sides[0];
      const auto& [second, right] = sides[1];
      DotDims dims{.precision = precision};
      for (const int64_t label : without(left, without(left, right))) {
        const bool is_batch = contains(own, label);
        (is_batch ? dims.lhs_batch : dims.lhs_contracting).push_back(index_of(left, label));
        (is_batch ? dims.rhs_batch : dims.rhs_contracting).push_back(index_of(right, label));
      }
      const Dims made = joined(joined(pick(left, dims.lhs_batch), without(left, right)), without(right, left));
      const Dims order = mapped(own, [&](int64_t label) { return index_of(made, label); });
      return transpose(dot_general(first, second, dims, product.dtype), order);
    });
  }
}

inline void RaggedDot::pull_back(Pullback& at) const {
  const auto multiply = [&](bool sums, const Value& first, const Value& second, DType wide) {
    return emit(RaggedDot{sums, wide, precision}, {first, second, at.operand(2), at.operand(3)});
  };
  give_product(at, 1, [&](const TransposedProduct& by) { return multiply(!sums_rows, by.other, by.g, by.dtype); });
  give_product(at, 0, [&](const TransposedProduct& by) {
    return multiply(false, sums_rows ? by.other : by.g, transpose(sums_rows ? by.g : by.other), by.dtype);
  });
}

/// Dimension `from` has that many groups, one after another. They move to dimension `to`.
inline Value with_groups_moved(const Value& x, int64_t groups, int64_t from, int64_t to) {
  if (groups == 1) return x;
  Dims shape = x.shape();
  shape[from] /= groups;
  Dims apart = shape;
  apart.insert(apart.begin() + from, groups);
  Dims order = other_dims(x.rank() + 1, {from});
  order.insert(order.begin() + to, from);
  shape[to] *= groups;
  return reshape(transpose(reshape(x, apart), order), shape);
}

/// From the first element to the last.
constexpr int64_t dilated_extent(int64_t extent, int64_t dilation) { return (extent - 1) * dilation + 1; }

/// The window that slides over the `places` of another, and meets those that met each of the `extents` of its input.
/// Its taps are in the opposite order.
inline Window transposed_window(const Window& window, const Dims& sizes, const Dims& extents, const Dims& places) {
  Window back{
      .strides = window.base_dilation, .base_dilation = window.strides, .window_dilation = window.window_dilation};
  for (std::size_t d = 0; d < sizes.size(); ++d) {
    back.low.push_back(dilated_extent(sizes[d], window.window_dilation[d]) - 1 - window.low[d]);
    back.high.push_back(dilated_extent(extents[d], window.base_dilation[d]) + window.low[d] -
                        dilated_extent(places[d], window.strides[d]));
  }
  return back;
}

inline void Convolution::pull_back(Pullback& at) const {
  if (at.operand(0).type().elements() == 0 || at.operand(1).type().elements() == 0) return;
  const auto spatial = [](const Dims& order) { return Dims(order.begin() + 2, order.end()); };
  const auto swapped = [&](const Dims& order) { return joined({order[1], order[0]}, spatial(order)); };
  const Dims extents = pick(at.operand(0).shape(), spatial(dims.input));
  const Dims taps = pick(at.operand(1).shape(), spatial(dims.filter));
  const Dims places = pick(at.result().shape(), spatial(dims.output));
  const int64_t groups = feature_groups * batch_groups;

  const auto of_input = [&](const TransposedProduct& product) {
    const Value filter = with_groups_moved(product.other, groups, dims.filter[0], dims.filter[1]);
    const Value spread = convolution(product.g, reverse(filter, spatial(dims.filter)),
                                     {.window = transposed_window(window, taps, extents, places),
                                      .dims = {dims.output, swapped(dims.filter), dims.input},
                                      .feature_groups = groups,
                                      .dtype = product.dtype,
                                      .precision = precision});
    return with_groups_moved(spread, batch_groups, dims.input[1], dims.input[0]);
  };
  const auto of_filter = [&](const TransposedProduct& product) {
    Window over_input = window;
    std::swap(over_input.strides, over_input.window_dilation);
    for (std::size_t d = 0; d < taps.size(); ++d) {
      const int64_t span = dilated_extent(taps[d], window.window_dilation[d]) + (places[d] - 1) * window.strides[d];
      over_input.high[d] = span - window.low[d] - dilated_extent(extents[d], window.base_dilation[d]);
    }
    return convolution(product.other, product.g,
                       {.window = over_input,
                        .dims = {swapped(dims.input), swapped(dims.output), swapped(dims.filter)},
                        .feature_groups = batch_groups,
                        .batch_groups = feature_groups,
                        .dtype = product.dtype,
                        .precision = precision});
  };
  for (const std::size_t n : order_of_operands) give_product(at, n, n == 0 ? Multiply(of_input) : of_filter);
}

}  // namespace tessera::detail
