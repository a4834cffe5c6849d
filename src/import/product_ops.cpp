// From dots and convolutions to the builder's functions.

#include <tessera/ir/spelling.hpp>

#include "import/importer.hpp"

namespace tessera::detail {
namespace {

/// The higher of those that the operands ask for.
Precision precision_of(const Attributes& given) {
  Precision precision = Precision::unspecified;
  const auto raise_to = [&](Scanner& in) {
    in.accept("precision");
    precision = std::max(precision, parse_enum<Precision>(in.word(), precision_names, "precision"));
  };
  if (std::optional<Scanner> in = given.after({"precision"})) in->each("[", "]", [&] { raise_to(*in); });
  for (const mlir::Attribute entry : elements_of(given.raw("precision_config"))) {
    const auto opaque = mlir::dyn_cast<mlir::OpaqueAttr>(entry);
    require(static_cast<bool>(opaque), "precision_config must be a list of precisions");
    Scanner in(opaque.getAttrData(), "precision_config");
    raise_to(in);
  }
  return precision;
}

DotDims dot_dims_of(const Attributes& given) {
  const auto pair = [&](std::string_view custom, std::string_view lhs, std::string_view rhs) {
    std::optional<Scanner> in = given.after({custom});
    if (!in) return std::pair(given.integers({lhs}), given.integers({rhs}));
    const Dims left = in->numbers();
    in->expect("x");
    return std::pair(left, in->numbers());
  };
  const auto [lhs_summed, rhs_summed] =
      pair("contracting_dims", "lhs_contracting_dimensions", "rhs_contracting_dimensions");
  const auto [lhs_batch, rhs_batch] = pair("batching_dims", "lhs_batching_dimensions", "rhs_batching_dimensions");
  return {lhs_summed, rhs_summed, lhs_batch, rhs_batch, precision_of(given)};
}

/// `x`, rounded to the type that an algorithm gives under `key`.
Value rounded_as(const Use& use, std::string_view key, const Value& x) {
  constexpr int64_t tf32_exponent_bits = 8;
  constexpr int64_t tf32_mantissa_bits = 10;
  const std::string name = use.attributes.required({key}).word();
  if (name == "tf32") return reduce_precision(convert(x, f32), tf32_exponent_bits, tf32_mantissa_bits);
  for (const DType dtype : {f16, bf16, f32, f64}) {
    if (name == to_string(dtype)) return convert(x, dtype);
  }
  use.refuse(formatted("its algorithm has the {} {}; use f16, bf16, tf32, f32 or f64", key, name));
}

/// An algorithm of several narrow products stands in for one of f32, so it gets that.
Value dot_by_algorithm(const Use& use, DotDims dims) {
  const Attributes& given = use.attributes;
  const bool is_emulated = given.integer({"num_primitive_operations"}, 1) > 1 ||
                           given.integer({"lhs_component_count"}, 1) > 1 ||
                           given.integer({"rhs_component_count"}, 1) > 1;
  const DType sum = given.required({"accumulation_type"}).word() == "f64" ? f64 : f32;
  Value lhs = rounded_as(use, "lhs_precision_type", use[0]);
  Value rhs = rounded_as(use, "rhs_precision_type", use[1]);
  const auto is_tf32 = [&](std::string_view key) { return given.required({key}).word() == "tf32"; };
  const bool allows_tf32 = !is_emulated && is_tf32("lhs_precision_type") && is_tf32("rhs_precision_type");
  dims.precision = allows_tf32 ? Precision::high : Precision::highest;
  if (is_emulated) std::tie(lhs, rhs) = std::pair(use[0], use[1]);
  if (is_emulated || sum == f64 || lhs.dtype() != rhs.dtype())
    std::tie(lhs, rhs) = std::pair(convert(lhs, sum), convert(rhs, sum));
  return convert(rounded_as(use, "accumulation_type", dot_general(lhs, rhs, dims, sum)), use.result().dtype());
}

Values dot_op(const Use& use) {
  require(use[0].rank() > 0 && use[1].rank() > 0, "dot of {} and {}: a scalar is not a matrix", use[0].type(),
          use[1].type());
  const DotDims dims{{use[0].rank() - 1}, {0}, {}, {}, precision_of(use.attributes)};
  return {dot_general(use[0], use[1], dims, use.result().dtype())};
}

Values dot_general_op(const Use& use) {
  const DotDims dims = dot_dims_of(use.attributes);
  if (use.attributes.after({"accumulation_type"})) return {dot_by_algorithm(use, dims)};
  return {dot_general(use[0], use[1], dims, use.result().dtype())};
}

/// CHLO's ragged_dot, as one product for each group. What lies outside a group is masked, not multiplied by zero.
class RaggedDot {
public:
  explicit RaggedDot(const Use& use)
      : use_(use),
        dims_(dot_dims_of(use.attributes)),
        sizes_(convert(use[2], i64)),
        ends_(cumulative(sizes_, Reduction::sum, -1)) {
    const Dims ragged = use.attributes.integers({"lhs_ragged_dimensions"});
    require(ragged.size() == 1, "ragged_dot needs one ragged dimension");
    require_dims("ragged_dot", ragged, use[0].type());
    require(dims_.lhs_contracting.size() == dims_.rhs_contracting.size(),
            "ragged_dot must pair its contracting dimensions");
    ragged_ = ragged[0];
  }

  Value run() const {
    if (contains(dims_.lhs_batch, ragged_)) return dot_general(use_[0], use_[1], dims_, use_.result().dtype());
    const bool is_summed = contains(dims_.lhs_contracting, ragged_);
    const Value zeros = use_.builder.full(use_.result(), 0);
    if (sizes_.extent(-1) == 0) return zeros;
    return for_loop(sizes_.extent(-1), {zeros}, [&](const Value& group, const Values& state) {
      return Values{is_summed ? with_slab(state[0], group) : with_rows(state[0], group)};
    })[0];
  }

private:
  /// Which elements of `like` are in `group`. `dims` are those that the groups' sizes vary along, then the ragged one.
  Value members(const Value& group, const Value& like, Dims dims) const {
    const Value index = use_.builder.iota({i64, like.shape()}, dims.back());
    dims.resize(sizes_.rank() == 1 ? 0 : dims.size() - 1);
    const auto spread = [&](const Value& each) {
      return broadcast_in_dim(dynamic_slab(each, each.rank() - 1, group), like.shape(), dims);
    };
    return (index >= spread(ends_ - sizes_)) & (index < spread(ends_));
  }

  /// The ragged dimension is free, and each group has its own right operand.
  Value with_rows(const Value& result, const Value& group) const {
    const Dims grouped = use_.attributes.integers({"rhs_group_dimensions"});
    require(grouped.size() == 1, "ragged_dot along a free dimension needs one group dimension");
    require_dims("ragged_dot", grouped, use_[1].type());
    require(use_[1].extent(grouped[0]) == sizes_.extent(-1), "ragged_dot has {} sizes for {} groups", sizes_.extent(-1),
            use_[1].extent(grouped[0]));
    DotDims dims = dims_;
    for (Dims* side : {&dims.rhs_contracting, &dims.rhs_batch}) {
      for (int64_t& dim : *side) dim -= dim > grouped[0] ? 1 : 0;
    }
    const Value all = dot_general(use_[0], dynamic_slab(use_[1], grouped[0], group), dims, result.dtype());
    const Dims free = other_dims(use_[0].rank(), joined(dims.lhs_batch, dims.lhs_contracting));
    return select(members(group, all, sequence(std::ssize(dims.lhs_batch) + index_of(free, ragged_) + 1)), all, result);
  }

  /// The ragged dimension is summed, and each group has its own slab of the result.
  Value with_slab(const Value& result, const Value& group) const {
    const Dims up_to_ragged = sequence(index_of(dims_.lhs_contracting, ragged_) + 1);
    const auto masked = [&](const Value& x, const Dims& batch, const Dims& summed) {
      return select(members(group, x, joined(batch, pick(summed, up_to_ragged))), x, 0);
    };
    const Value slab = dot_general(masked(use_[0], dims_.lhs_batch, dims_.lhs_contracting),
                                   masked(use_[1], dims_.rhs_batch, dims_.rhs_contracting), dims_, result.dtype());
    return with_dynamic_slab(result, 0, group, slab);
  }

  const Use& use_;
  DotDims dims_;
  Value sizes_;
  Value ends_;
  int64_t ragged_ = 0;
};

Values einsum_op(const Use& use) {
  const std::optional<std::string> equation = use.attributes.string("einsum_config");
  return {einsum(equation ? *equation : use.attributes.required({"config"}).name(),
                 mapped(use.all(), [&](const Value& x) { return convert(x, use.result().dtype()); }))};
}

/// Reads `[b, 0, 1, f]`, in which `letters` are the roles that come before the spatial ones.
Dims read_roles(Scanner& in, std::string_view letters) {
  Dims roles;
  in.each("[", "]", [&] {
    roles.push_back(in.at_digit() ? std::min(in.number(), limits::rank) + 2 : index_of(letters, in.word()[0]));
  });
  return mapped(sequence(std::ssize(roles)), [&](int64_t role) { return index_of(roles, role); });
}

ConvolutionOptions convolution_options(const Use& use) {
  const Attributes& given = use.attributes;
  Scanner in = given.required({"dimension_numbers", "dim_numbers"});
  if (in.accept("conv")) in.expect("<");
  ConvolutionOptions options{window_of(given),
                             {},
                             given.integer({"feature_group_count"}, 1),
                             given.integer({"batch_group_count"}, 1),
                             use.result().dtype(),
                             precision_of(given)};
  options.dims.input = read_roles(in, "bf");
  in.expect("x");
  options.dims.filter = read_roles(in, "oi");
  in.expect("->");
  options.dims.output = read_roles(in, "bf");
  return options;
}

Values convolve(const Use& use, const Value& input, const ConvolutionOptions& options) {
  const Dims reversals = use.attributes.integers({"window_reversal", "reverse"});
  Dims reversed;
  for (std::size_t n = 0; n < reversals.size() && n + 2 < options.dims.filter.size(); ++n) {
    if (reversals[n] != 0) reversed.push_back(options.dims.filter[n + 2]);
  }
  return {convolution(input, reverse(use[1], reversed), options)};
}

/// The input of a dynamic_conv, dilated and padded as far as the windows of its result reach.
Value padded_input(const Use& use, const ConvolutionOptions& options) {
  const ConvolutionDims& dims = options.dims;
  const int64_t rank = use[0].rank();
  for (const auto& [order, type] :
       {std::pair(dims.input, use[0].type()), {dims.filter, use[1].type()}, {dims.output, use.result()}})
    require(type.rank() == rank && std::ssize(order) == rank && are_distinct_dims(order, rank),
            "the dimension numbers of dynamic_conv do not fit {}", type);
  const auto entry = [](const Dims& values, int64_t n) { return n < std::ssize(values) ? values[n] : 1; };
  Values low(rank, use.builder.full(i64, 0));
  Values interior = low;
  Dims shape = use[0].shape();
  for (int64_t n = 0; n + 2 < rank; ++n) {
    const int64_t dim = dims.input[n + 2];
    const int64_t last_window =
        checked_product(use.result().extent(dims.output[n + 2]) - 1, entry(options.window.strides, n));
    const int64_t last_tap =
        checked_product(use[1].extent(dims.filter[n + 2]) - 1, entry(options.window.window_dilation, n));
    shape[dim] = last_window + last_tap + 1;
    low[dim] = reshape(slice(use[2], {n, 0}, {n + 1, 1}), {});
    interior[dim] = use.builder.full(i64, entry(options.window.base_dilation, n) - 1);
  }
  return pad_dynamically(use[0], use.builder.full(use[0].dtype(), 0), low, interior, shape);
}

Values dynamic_convolution(const Use& use) {
  if (use.result().elements() == 0) return {use.builder.full(use.result(), 0)};
  ConvolutionOptions options = convolution_options(use);
  const std::optional<Dims> padding = use.constant(2);
  set_padding(options.window, padding.value_or(Dims{}));
  if (padding) return convolve(use, use[0], options);
  const Value input = padded_input(use, options);
  options.window.base_dilation.clear();
  return convolve(use, input, options);
}

}  // namespace

const Converters& product_converters() {
  using U = const Use&;
  static const Converters converters{
      {"stablehlo.dot_general", dot_general_op},
      {"stablehlo.dot", dot_op},
      {"stablehlo.einsum", einsum_op},
      {"stablehlo.unary_einsum", einsum_op},
      {"chlo.ragged_dot", [](U use) -> Values { return {RaggedDot(use).run()}; }},
      {"stablehlo.convolution", [](U use) { return convolve(use, use[0], convolution_options(use)); }},
      {"stablehlo.dynamic_conv", dynamic_convolution},
  };
  return converters;
}

}  // namespace tessera::detail
