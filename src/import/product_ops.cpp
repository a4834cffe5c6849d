// From products, transforms and solves to the builder's functions.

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
    const auto name = mlir::dyn_cast<mlir::StringAttr>(entry);
    require(opaque || name, "precision_config must be a list of precisions");
    Scanner in(opaque ? opaque.getAttrData() : name.getValue(), "precision_config");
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
  for (const DType dtype : {f8E4M3FN, f8E5M2, f16, bf16, f32, f64}) {
    if (name == to_string(dtype)) return convert(x, dtype);
  }
  use.refuse(formatted("its algorithm has the {} {}; use f8E4M3FN, f8E5M2, f16, bf16, tf32, f32 or f64", key, name));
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

/// `x` with its dimensions in the order of `runs`, each of which becomes one.
Value with_runs(const Value& x, const std::vector<Dims>& runs) {
  const Dims order = std::accumulate(runs.begin(), runs.end(), Dims{},
                                     [](Dims all, const Dims& run) { return joined(std::move(all), run); });
  return reshape(transpose(x, order), mapped(runs, [&](const Dims& run) { return product(pick(x.shape(), run)); }));
}

/// CHLO's ragged_dot. Each place in the dimensions before the ragged one has groups of its own, which follow one
/// another along the rows of one RaggedDot.
class RaggedConverter {
public:
  explicit RaggedConverter(const Use& use) : use_(use), dims_(dot_dims_of(use.attributes)) {
    const Dims ragged = use.attributes.integers({"lhs_ragged_dimensions"});
    require(ragged.size() == 1, "ragged_dot needs one ragged dimension");
    require_dims("ragged_dot", ragged, use[0].type());
    require_dims("ragged_dot", joined(dims_.lhs_batch, dims_.lhs_contracting), use[0].type());
    require(dims_.lhs_contracting.size() == dims_.rhs_contracting.size() &&
                dims_.lhs_batch.size() == dims_.rhs_batch.size(),
            "ragged_dot must pair its batch and contracting dimensions");
    ragged_ = ragged[0];
    free_ = other_dims(use[0].rank(), joined(dims_.lhs_batch, dims_.lhs_contracting));
  }

  Value run() const {
    if (contains(dims_.lhs_batch, ragged_)) return dot_general(use_[0], use_[1], dims_, use_.result().dtype());
    return reshape(contains(free_, ragged_) ? with_own_matrices() : with_own_results(), use_.result().shape());
  }

private:
  Dims extents(const Dims& dims) const { return pick(use_[0].shape(), dims); }
  /// Those of `dims` before the ragged one.
  Dims before(const Dims& dims) const { return {dims.begin(), std::ranges::find(dims, ragged_)}; }

  /// `rows` are the dimensions of the first operand that make up the rows.
  Value multiply(bool sums_rows, const Dims& rows, const Dims& depth, const Value& second) const {
    const Dims outer = extents(before(rows));
    const int64_t length = use_[0].extent(ragged_);
    const int64_t inner = product(extents({std::ranges::find(rows, ragged_) + 1, rows.end()}));
    const Value first_rows = reshape(use_.builder.iota({i64, {product(outer)}}), joined(outer, {1})) * length;
    const Values bounds = mapped(group_bounds(use_[2], length), [&](const Value& own) {
      const Value all = (first_rows + own) * inner;
      return reshape(all, {all.type().elements()});
    });
    const RaggedDot op{sums_rows, use_.result().dtype(), dims_.precision};
    return emit(op, {with_runs(use_[0], {rows, depth}), second, bounds[0], bounds[1]});
  }

  /// The ragged dimension is free.
  Value with_own_matrices() const {
    const Dims grouped = use_.attributes.integers({"rhs_group_dimensions"});
    require(grouped.size() == 1, "ragged_dot along a free dimension needs one group dimension");
    const Dims known = joined(joined(dims_.rhs_batch, grouped), dims_.rhs_contracting);
    require_dims("ragged_dot", known, use_[1].type());
    const Value matrices =
        with_runs(use_[1], {dims_.rhs_batch, {}, grouped, dims_.rhs_contracting, other_dims(use_[1].rank(), known)});
    Dims shape = matrices.shape();
    shape[1] = product(extents(before(free_)));
    return multiply(false, joined(dims_.lhs_batch, free_), dims_.lhs_contracting,
                    with_runs(broadcast(matrices, shape), {{0, 1, 2}, {3}, {4}}));
  }

  /// The ragged dimension is summed.
  Value with_own_results() const {
    const Dims rows = joined(dims_.rhs_batch, dims_.rhs_contracting);
    require_dims("ragged_dot", rows, use_[1].type());
    const Value second = with_runs(use_[1], {rows, other_dims(use_[1].rank(), rows)});
    const Value each = multiply(true, joined(dims_.lhs_batch, dims_.lhs_contracting), free_, second);
    const Value apart =
        reshape(each, {product(extents(dims_.lhs_batch)), product(extents(before(dims_.lhs_contracting))),
                       use_[2].extent(-1), each.extent(1), each.extent(2)});
    return transpose(apart.extent(1) == 1 ? slab_at(apart, 1, 0) : reduce_in_type(apart, Reduction::sum, {1}),
                     {1, 0, 2, 3});
  }

  const Use& use_;
  DotDims dims_;
  int64_t ragged_ = 0;
  Dims free_;  ///< Of the first operand.
};

/// As a composite, it has its dimension numbers as a list of lists.
Values ragged_dot_op(const Use& use) {
  constexpr std::array keys{"lhs_batching_dimensions",    "rhs_batching_dimensions", "lhs_contracting_dimensions",
                            "rhs_contracting_dimensions", "lhs_ragged_dimensions",   "rhs_group_dimensions"};
  Use op = use;
  for (const auto& [key, dims] : llvm::zip(keys, elements_of(use.attributes.raw("ragged_dot_dimension_numbers"))))
    op.attributes.add(key, dims);
  return {RaggedConverter(op).run()};
}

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

Values fourier_op(const Use& use) {
  const Attributes& given = use.attributes;
  const Dims lengths = given.integers({"fft_length", "length"});
  require(!lengths.empty() && std::ssize(lengths) <= use[0].rank(), "fft of {} cannot have the lengths {}",
          use[0].type(), list(lengths));
  const Dims dims = sequence(std::ssize(lengths), use[0].rank() - std::ssize(lengths));
  const Value result = given.mentions("IRFFT")  ? irfft(use[0], lengths.back(), dims)
                       : given.mentions("RFFT") ? rfft(use[0], dims)
                       : given.mentions("IFFT") ? ifft(use[0], dims)
                                                : fft(use[0], dims);
  require(pick((given.mentions("IRFFT") ? result : use[0]).shape(), dims) == lengths,
          "fft of {} cannot have the lengths {}", use[0].type(), list(lengths));
  return {result};
}

bool is_set(const Attributes& given, std::string_view key) {
  std::optional<Scanner> in = given.after({key});
  return in && (in->accept("true") || in->accept("1"));
}

Values cholesky_op(const Use& use) {
  require_square("cholesky", use[0].type());
  return {is_set(use.attributes, "lower") ? cholesky(use[0]) : transpose(cholesky(transpose(use[0])))};
}

Values solve_op(const Use& use) {
  const Attributes& given = use.attributes;
  const bool is_adjoint = given.mentions("ADJOINT");
  return {triangular_solve(is_adjoint ? conj(use[0]) : use[0], use[1],
                           {.lower = is_set(given, "lower"),
                            .transposed = is_adjoint || given.mentions("TRANSPOSE"),
                            .unit_diagonal = is_set(given, "unit_diagonal"),
                            .from_right = !is_set(given, "left_side")})};
}

}  // namespace

const Converters& product_converters() {
  using U = const Use&;
  static const Converters converters{
      {"stablehlo.dot_general", dot_general_op},
      {"stablehlo.dot", dot_op},
      {"stablehlo.einsum", einsum_op},
      {"stablehlo.unary_einsum", einsum_op},
      {"chlo.ragged_dot", ragged_dot_op},
      {"stablehlo.fft", fourier_op},
      {"stablehlo.cholesky", cholesky_op},
      {"stablehlo.triangular_solve", solve_op},
      {"stablehlo.convolution", [](U use) { return convolve(use, use[0], convolution_options(use)); }},
      {"stablehlo.dynamic_conv", dynamic_convolution},
  };
  return converters;
}

}  // namespace tessera::detail
