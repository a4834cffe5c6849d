#pragma once

// Ops that apply a region to the elements along some dimensions.

#include <tessera/core/index_map.hpp>
#include <tessera/ir/ops/products.hpp>

namespace tessera::detail {

/// Checks inputs, one initial value for each, and a combiner. Returns the inputs.
inline Types reduced_inputs(std::string_view op, const Signature& signature) {
  const auto count = std::max<std::ptrdiff_t>(std::ssize(signature.operands) / 2, 1);
  require_counts(op, signature, 2 * count, 1);
  Types inputs(signature.operands.begin(), signature.operands.begin() + count);
  require_same_shapes(op, inputs);
  require(signature.operands == joined(inputs, scalars_of(inputs)), "{} of {} needs the initial values {}", op,
          list(inputs), list(scalars_of(inputs)));
  require_combiner(op, signature.regions[0], inputs);
  return inputs;
}

inline Types with_shape(const Types& types, const Dims& shape) {
  return mapped(types, [&](const TensorType& type) { return type.with_shape(shape); });
}

struct Reduce {
  static constexpr std::string_view name = "reduce";
  Dims dims;

  Types infer(const Signature& signature) const {
    const Types inputs = reduced_inputs(name, signature);
    require_dims(name, dims, inputs[0]);
    return with_shape(inputs, pick(inputs[0].shape(), other_dims(inputs[0].rank(), dims)));
  }

  Factors factors(const Signature& signature) const {
    const int64_t rank = signature.operands[0].rank();
    Factors rule = Factors::passing(rank);
    for (const int64_t dim : dims) rule.kinds[dim] = FactorKind::reduce;
    for (const Dims& tensor : {sequence(rank), Dims{}, other_dims(rank, dims)})
      rule.tensors.insert(rule.tensors.end(), signature.results.size(), tensor);
    return rule;
  }

  /// Equal extremes share alike. A product, or a combiner of the user's, counts as a tree of elementwise ops.
  void pull_back(Pullback& at) const;
};

/// Padding takes no part, so the initial value counts once. Becomes a View and a Reduce, or a Scan.
struct ReduceWindow {
  static constexpr std::string_view name = "reduce_window";
  Dims sizes;
  Window window;

  Types infer(const Signature& signature) const {
    const Types inputs = reduced_inputs(name, signature);
    require_within(name, "window sizes", sizes, inputs[0].rank(), 1);
    return with_shape(inputs, window_counts(name, window, sizes, inputs[0].shape()));
  }

  /// Of equal extremes, the first counts.
  void pull_back(Pullback& at) const;
};

/// Operands: input, source, initial value. Regions: select, scatter. Becomes simpler ops before it is partitioned.
struct SelectAndScatter {
  static constexpr std::string_view name = "select_and_scatter";
  Dims sizes;
  Window window;

  Types infer(const Signature& signature) const {
    require_counts(name, signature, 3, 2);
    const TensorType& input = signature.operands[0];
    const TensorType scalar(input.dtype());
    require_within(name, "window sizes", sizes, input.rank(), 1);
    const Types expected{input, input.with_shape(window_counts(name, window, sizes, input.shape())), scalar};
    require(signature.operands == expected, "select_and_scatter needs the operands {}, not {}", list(expected),
            list(signature.operands));
    require(product(window.base_dilation) == 1 && product(window.window_dilation) == 1,
            "select_and_scatter has no dilation");
    require_region(name, signature.regions[0], {scalar, scalar}, {TensorType(i1)});
    require_combiner(name, signature.regions[1], {input});
    return {input};
  }

  /// That of a scatter to the places that were picked.
  void pull_back(Pullback& at) const;
};

/// Each result element combines the input elements up to it, or from it on.
struct Scan {
  static constexpr std::string_view name = "scan";
  int64_t dim = 0;
  bool reverse = false;

  Types infer(const Signature& signature) const {
    require_counts(name, signature, signature.operands.size(), 1);
    require_same_shapes(name, signature.operands);
    require_dims(name, {dim}, signature.operands[0]);
    require_combiner(name, signature.regions[0], signature.operands);
    return signature.operands;
  }

  Factors factors(const Signature& signature) const {
    Dims tensor = sequence(signature.operands[0].rank());
    if (!signature.regions[0].reduction) tensor[dim] = Factors::none;
    return {Factors::passing(std::ssize(tensor)).kinds, std::vector(2 * signature.operands.size(), tensor)};
  }

  /// A sum runs the other way. Any other counts as a tree of elementwise ops.
  void pull_back(Pullback& at) const;
};

/// Reads `x` at every place of a window: the view's dimensions are the places, and then the window's.
inline IndexMap unfolded(const Dims& counts, const Dims& sizes, const Window& window) {
  IndexMap map{joined(counts, sizes)};
  const int64_t rank = std::ssize(counts);
  for (int64_t d = 0; d < rank; ++d)
    map.reads.push_back(
        {{{d, window.strides[d]}, {rank + d, window.window_dilation[d]}}, -window.low[d], window.base_dilation[d]});
  return map;
}

/// The Scan that a window is, if it covers all up to its place or all from there on.
inline std::optional<Scan> as_scan(const ReduceWindow& op, const Dims& shape) {
  const int64_t dim = std::max_element(op.sizes.begin(), op.sizes.end()) - op.sizes.begin();
  if (shape.empty() || shape[dim] < 2 || op.sizes[dim] < shape[dim] || product(op.sizes) != op.sizes[dim])
    return std::nullopt;
  const bool reverse = op.window.low[dim] == 0;
  Window running = with_defaults({}, shape.size());
  (reverse ? running.high : running.low)[dim] = op.sizes[dim] - 1;
  const auto all = [](const Window& window) {
    return std::tie(window.strides, window.low, window.high, window.base_dilation, window.window_dilation);
  };
  return all(running) == all(op.window) ? std::optional(Scan{dim, reverse}) : std::nullopt;
}

/// A stable sort. The region takes two elements of each operand in turn and says whether the first comes earlier.
struct Sort {
  static constexpr std::string_view name = "sort";
  int64_t dim = 0;
  /// Only this many are wanted: from the start, or from where one more operand says, a scalar that is clamped to fit.
  std::optional<int64_t> keep{};

  Types infer(const Signature& signature) const {
    require_counts(name, signature, signature.operands.size(), 1);
    Types arrays = signature.operands;
    if (keep && arrays.size() > 1 && arrays.back() == TensorType(i64)) arrays.pop_back();
    require_same_shapes(name, arrays);
    require_dims(name, {dim}, arrays[0]);
    Types pairs;
    for (const TensorType& array : arrays) pairs.insert(pairs.end(), 2, array.dtype());
    require_region(name, signature.regions[0], pairs, {TensorType(i1)});
    Dims shape = arrays[0].shape();
    shape[dim] = std::min(keep.value_or(shape[dim]), shape[dim]);
    return with_shape(arrays, shape);
  }

  Factors factors(const Signature& signature) const {
    Dims in = sequence(signature.operands[0].rank());
    Dims out = in;
    Factors rule = Factors::passing(std::ssize(in));
    rule.kinds[dim] = FactorKind::reduce;
    out[dim] = Factors::none;
    if (!keep) in = out;
    rule.tensors = joined(std::vector(signature.operands.size(), in), std::vector(signature.operands.size(), out));
    return rule;
  }

  /// Puts each element back where it came from.
  void pull_back(Pullback& at) const;
};

}  // namespace tessera::detail
