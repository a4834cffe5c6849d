#pragma once

#include <tessera/ir/attributes.hpp>
#include <tessera/ir/ops/op.hpp>

namespace tessera::detail {

inline Window with_defaults(Window window, std::size_t rank) {
  for (Dims* ones : {&window.strides, &window.base_dilation, &window.window_dilation}) {
    if (ones->empty()) ones->assign(rank, 1);
  }
  for (Dims* zeros : {&window.low, &window.high}) {
    if (zeros->empty()) zeros->assign(rank, 0);
  }
  return window;
}

/// How many places a window of `sizes` has over `extents`.
inline Dims window_counts(std::string_view op, const Window& window, const Dims& sizes, const Dims& extents) {
  const std::size_t rank = extents.size();
  require_within(op, "window sizes", sizes, rank, 0);
  require_within(op, "strides", window.strides, rank, 1);
  for (const Dims& dilation : {window.base_dilation, window.window_dilation})
    require_within(op, "dilations", dilation, rank, 1);
  for (const Dims& padding : {window.low, window.high})
    require_within(op, "paddings", padding, rank, -limits::elements);
  const auto dilated = [](int64_t extent, int64_t by) { return extent == 0 ? 0 : checked_product(extent - 1, by) + 1; };
  Dims counts(rank);
  for (std::size_t d = 0; d < rank; ++d) {
    const int64_t padded = window.low[d] + dilated(extents[d], window.base_dilation[d]) + window.high[d];
    const int64_t span = dilated(sizes[d], window.window_dilation[d]);
    counts[d] = padded <= 0 || span > padded ? 0 : (padded - span) / window.strides[d] + 1;
  }
  return counts;
}

/// An einsum of two operands. Dimensions carry labels from 0 up; those that the result lacks are summed over.
struct Dot {
  static constexpr std::string_view name = "dot_general";
  Dims lhs;
  Dims rhs;
  Dims result;
  DType dtype = f32;
  Precision precision = Precision::unspecified;

  int64_t labels() const {
    return std::ssize(lhs) +
           std::count_if(rhs.begin(), rhs.end(), [&](int64_t label) { return !contains(lhs, label); });
  }

  /// The extent of each label.
  Dims extents(const Types& operands) const {
    return mapped(sequence(labels()), [&](int64_t label) {
      return contains(lhs, label) ? operands[0].extent(index_of(lhs, label)) : operands[1].extent(index_of(rhs, label));
    });
  }

  Types infer(const Signature& signature) const {
    require_counts(name, signature, 2);
    const TensorType& a = signature.operands[0];
    const TensorType& b = signature.operands[1];
    require(is_known(dtype) && precision <= Precision::highest && std::ssize(lhs) == a.rank() &&
                std::ssize(rhs) == b.rank() && are_distinct_dims(lhs, labels()) && are_distinct_dims(rhs, labels()) &&
                are_distinct_dims(result, labels()),
            "dot_general has bad dimension numbers for {} and {}", a, b);
    for (int64_t label = 0; label < labels(); ++label) {
      const int64_t i = index_of(lhs, label);
      const int64_t j = index_of(rhs, label);
      require(contains(result, label) || (i >= 0 && j >= 0), "dot_general contracts a dimension of one operand only");
      if (i < 0 || j < 0) continue;
      require(a.extent(i) == b.extent(j),
              "dot_general {} dimension {} of {} with dimension {} of {}: sizes {} and {} differ",
              contains(result, label) ? "batches" : "contracts", i, a, j, b, a.extent(i), b.extent(j));
    }
    return {TensorType(dtype, pick(extents(signature.operands), result))};
  }

  Factors factors(const Signature& /*signature*/) const {
    return {mapped(sequence(labels()),
                   [&](int64_t label) { return contains(result, label) ? FactorKind::pass : FactorKind::reduce; }),
            {lhs, rhs, result}};
  }

  /// For each operand, a product with the other.
  void pull_back(Pullback& at) const;
};

/// A product for each group of rows. Operands: `[m, k]`, then `[groups, k, n]` for a result of `[m, n]`, or `[m, n]`
/// for one of `[groups, k, n]`, and then the first row and the end of each group in i64. Groups do not overlap. It
/// becomes a loop once it is partitioned.
struct RaggedDot {
  static constexpr std::string_view name = "ragged_dot";
  enum Factor : std::uint8_t { rows, depth, columns, groups };

  bool sums_rows = false;
  DType dtype = f32;
  Precision precision = Precision::unspecified;

  Dims rhs() const { return sums_rows ? Dims{rows, columns} : Dims{groups, depth, columns}; }
  Dims result() const { return sums_rows ? Dims{groups, depth, columns} : Dims{rows, columns}; }
  /// Of each factor.
  static Dims extents(const Types& in) {
    return {in[0].extent(0), in[0].extent(1), in[1].shape().back(), in[2].extent(0)};
  }

  Types infer(const Signature& signature) const {
    require_counts(name, signature, 4);
    const Types& in = signature.operands;
    const bool has_bounds = in[2] == in[3] && in[2].dtype() == i64 && in[2].rank() == 1;
    require(is_known(dtype) && precision <= Precision::highest && has_bounds && in[0].rank() == 2 && in[1].rank() > 0 &&
                in[1].shape() == pick(extents(in), rhs()),
            "ragged_dot of {} and {} in {} groups: the extents do not match", in[0], in[1], in[2].elements());
    return {TensorType(dtype, pick(extents(in), result()))};
  }

  Factors factors(const Signature& /*signature*/) const {
    const auto kind = [&](int64_t factor) {
      return contains(result(), factor) ? FactorKind::pass : FactorKind::reduce;
    };
    return {mapped(sequence(groups + 1), kind), {{rows, depth}, rhs(), {groups}, {groups}, result()}};
  }

  /// For each operand, a ragged product with the other.
  void pull_back(Pullback& at) const;
};

/// Becomes a View and a Dot before it is partitioned.
struct Convolution {
  static constexpr std::string_view name = "convolution";
  ConvolutionDims dims;
  Window window;
  int64_t feature_groups = 1;
  int64_t batch_groups = 1;
  DType dtype = f32;
  Precision precision = Precision::unspecified;

  Types infer(const Signature& signature) const {
    require_counts(name, signature, 2);
    const TensorType& input = signature.operands[0];
    const TensorType& filter = signature.operands[1];
    require(input.rank() >= 2 && filter.rank() == input.rank(),
            "convolution of {} with {}: the ranks must be equal and at least 2", input, filter);
    for (const Dims& order : {dims.input, dims.filter, dims.output}) {
      require(std::ssize(order) == input.rank(), "convolution of {} needs {} dimension numbers, not {}", input,
              input.rank(), list(order));
      require_dims(name, order, input);
    }
    const Dims in = pick(input.shape(), dims.input);
    const Dims taps = pick(filter.shape(), dims.filter);
    require(feature_groups >= 1 && batch_groups >= 1 && std::min(feature_groups, batch_groups) == 1 &&
                in[0] % batch_groups == 0 && in[1] == checked_product(taps[1], feature_groups) &&
                taps[0] % (feature_groups * batch_groups) == 0,
            "convolution of {} with {}: the features do not fit {} feature groups and {} batch groups", input, filter,
            feature_groups, batch_groups);
    const Dims out = joined({in[0] / batch_groups, taps[0]},
                            window_counts(name, window, {taps.begin() + 2, taps.end()}, {in.begin() + 2, in.end()}));
    Dims shape(out.size());
    for (std::size_t d = 0; d < out.size(); ++d) shape[dims.output[d]] = out[d];
    return {TensorType(dtype, shape)};
  }

  /// For each operand, a convolution with the other.
  void pull_back(Pullback& at) const;
};

}  // namespace tessera::detail
