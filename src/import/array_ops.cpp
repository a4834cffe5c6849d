// From StableHLO's ops on arrays to the builder's functions.

#include <tessera/ir/spelling.hpp>

#include "graph/rewriter.hpp"
#include "import/importer.hpp"

namespace tessera::detail {
namespace {

Values constant(const Use& use) {
  const Constant value = constant_of(use.attributes.raw("value"));
  const Value made = use.builder.draft().add(value, {})[0];
  return {value.type.rank() == 0 ? broadcast(made, use.result().shape()) : made};
}

Values compare(const Use& use) {
  require(use[0].type() == use[1].type(), "compare of {} and {}: the types differ", use[0].type(), use[1].type());
  const auto key = [&](const Value& x) { return use.attributes.mentions("TOTALORDER") ? total_order_key(x) : x; };
  for (const Fn fn : {Fn::eq, Fn::ne, Fn::lt, Fn::le, Fn::gt, Fn::ge}) {
    if (use.attributes.mentions(info(fn).name)) return {apply(fn, key(use[0]), key(use[1]))};
  }
  throw ProgramError("compare needs a direction: EQ, NE, LT, LE, GT or GE");
}

Values slice_op(const Use& use) {
  const Attributes& given = use.attributes;
  if (!given.is_custom())
    return {slice(use[0], given.integers({"start_indices"}), given.integers({"limit_indices"}),
                  given.integers({"strides"}))};
  std::array<Dims, 3> bounds;
  Scanner in = given.header();
  in.each("[", "]", [&] {
    bounds[0].push_back(in.number());
    in.expect(":");
    bounds[1].push_back(in.number());
    bounds[2].push_back(in.accept(":") ? in.number() : 1);
  });
  return {slice(use[0], bounds[0], bounds[1], bounds[2])};
}

/// The builder counts negative dimensions from the end; StableHLO does not.
Dims dimensions(const Use& use, Attributes::Keys keys) {
  Dims dims = use.attributes.integers(keys);
  require_dims(use.op->getName().stripDialect(), dims, use[0].type());
  return dims;
}

/// A combiner may have wider types than its inputs, which are then converted first.
Values promoted(const Use& use, Values values, unsigned region = 0) {
  const Types types = use.region_parameters(region);
  for (std::size_t n = 0; n < std::min(values.size(), types.size()); ++n)
    values[n] = convert(values[n], types[n].dtype());
  return values;
}

Values reduce_op(const Use& use) {
  const std::size_t count = use.operands.size() / 2;
  const Dims dims = dimensions(use, {"dimensions"});
  if (use.op->getNumRegions() > 0)
    return reduce_with(promoted(use, use.first(count)), promoted(use, use.from(count)), dims, use.region(0));
  Scanner in = use.attributes.header();
  while (!in.accept("applies")) in.take(1);
  const std::string name = in.word("_.");
  const std::optional<Fn> fn = find_fn(name.starts_with("mhlo.") ? "stablehlo" + name.substr(name.find('.')) : name);
  if (!fn) use.refuse(formatted("it applies {}, which is not an elementwise op", name));
  return reduce_with(use.first(count), use.from(count), dims,
                     [&](const Values& pair) { return Values{emit(Elementwise{*fn}, pair)}; });
}

Values reduce_window_op(const Use& use) {
  const std::size_t count = use.operands.size() / 2;
  return reduce_window(promoted(use, use.first(count)), promoted(use, use.from(count)),
                       use.attributes.integers({"window_dimensions"}), window_of(use.attributes), use.region(0));
}

Values scatter_op(const Use& use) {
  const std::size_t count = use.operands.size() / 2;
  if (use[0].type().elements() == 0) return promoted(use, use.first(count));
  return scatter(promoted(use, use.first(count)), use[count], promoted(use, use.from(count + 1)),
                 indexing_of(use.attributes, scatter_keys), use.region(0));
}

Values index_select(const Use& use) {
  const int64_t dim = wrapped(use.attributes.integer({"dim"}), use[0]);
  const int64_t batch = use.attributes.integer({"batch_dims"});
  require(batch >= 0 && batch <= std::min(dim, use[1].rank()),
          "torch_index_select of {} cannot have {} batch dimensions", use[0].type(), batch);
  Dims sizes = use[0].shape();
  for (const int64_t d : joined(sequence(batch), {dim})) sizes[d] = 1;
  const Dims windows =
      joined(sequence(dim - batch, batch), sequence(use[0].rank() - dim - 1, dim + use[1].rank() - batch));
  return {gather(use[0], use[1], {windows, {dim}, sequence(batch), sequence(batch), {dim}, use[1].rank()}, sizes)};
}

Values reduce_precision_op(const Use& use) {
  std::optional<Scanner> format = use.attributes.after({"format"});
  if (!format)
    return {
        reduce_precision(use[0], use.attributes.integer({"exponent_bits"}), use.attributes.integer({"mantissa_bits"}))};
  format->expect("e");
  const int64_t exponent = format->number();
  format->expect("m");
  return {reduce_precision(use[0], exponent, format->number())};
}

Values random_bits_op(const Use& use) {
  const auto [state, bits] =
      random_bits(use[0], use.result(1),
                  use.attributes.mentions("THREE_FRY") ? RandomAlgorithm::threefry : RandomAlgorithm::philox);
  return {state, bits};
}

/// What the three batch_norm ops share.
struct BatchNorm {
  explicit BatchNorm(const Use& use)
      : x(use[0]),
        feature(wrapped(use.attributes.integer({"feature_index"}), x)),
        others(other_dims(x.rank(), {feature})),
        epsilon(use.attributes.required({"epsilon"}).number<double>()) {}

  Value spread(const Value& each) const { return broadcast_in_dim(each, x.shape(), {feature}); }
  Value normalized(const Value& centre, const Value& variance) const {
    return (x - spread(centre)) / spread(sqrt(variance + epsilon));
  }

  Value x;
  int64_t feature;
  Dims others;
  double epsilon;
};

Values batch_norm_inference(const Use& use) {
  const BatchNorm norm(use);
  return {norm.normalized(use[3], use[4]) * norm.spread(use[1]) + norm.spread(use[2])};
}

Values batch_norm_training(const Use& use) {
  const BatchNorm norm(use);
  const Value centre = mean(norm.x, norm.others);
  const Value variance = mean(square(norm.x - norm.spread(centre)), norm.others);
  return {norm.normalized(centre, variance) * norm.spread(use[1]) + norm.spread(use[2]), centre, variance};
}

Values batch_norm_grad(const Use& use) {
  const BatchNorm norm(use);
  const Value normalized = norm.normalized(use[2], use[3]);
  const Value& incoming = use[4];
  const Value projected = incoming - norm.spread(mean(incoming, norm.others)) -
                          normalized * norm.spread(mean(incoming * normalized, norm.others));
  return {projected * norm.spread(use[1] / sqrt(use[3] + norm.epsilon)), sum(incoming * normalized, norm.others),
          sum(incoming, norm.others)};
}

/// An op of several steps, which rounds f16 and bf16 only at its end.
template <Converter Convert>
Values in_f32(const Use& use) {
  Use wide = use;
  wide.operands = mapped(use.operands, widened);
  Values results = Convert(wide);
  for (std::size_t n = 0; n < results.size(); ++n) results[n] = convert(results[n], use.result(n).dtype());
  return results;
}

Values needs_state(const Use& use) {
  use.refuse("it has no state to draw from; use rng_bit_generator, as JAX's keys do");
}
Values needs_integers(const Use& use) { use.refuse("use integer tensors and multiply by the scale"); }

}  // namespace

void set_padding(Window& window, const Dims& pairs) {
  window.low.clear();
  window.high.clear();
  for (std::size_t n = 0; n < pairs.size(); ++n) (n % 2 == 0 ? window.low : window.high).push_back(pairs[n]);
}

Window window_of(const Attributes& given) {
  Window window{.strides = given.integers({"window_strides", "stride"}),
                .base_dilation = given.integers({"base_dilations", "lhs_dilation", "lhs_dilate"}),
                .window_dilation = given.integers({"window_dilations", "rhs_dilation", "rhs_dilate"})};
  set_padding(window, given.integers({"padding", "pad"}));
  return window;
}

IndexingDims indexing_of(const Attributes& given, const std::array<std::string_view, 5>& keys) {
  const auto promises = [&](std::string_view key) { return given.integer({key}, 0) == 1; };
  return {given.integers({keys[0]}),      given.integers({keys[1]}), given.integers({keys[2]}),
          given.integers({keys[3]}),      given.integers({keys[4]}), given.integer({"index_vector_dim"}, 0),
          promises("indices_are_sorted"), promises("unique_indices")};
}

const Converters& array_converters() {
  using U = const Use&;
  static const Converters converters{
      {"stablehlo.constant", constant},
      {"chlo.constant", constant},
      {"sdy.constant", constant},
      {"stablehlo.iota",
       [](U use) -> Values {
         return {use.builder.iota(use.result(), use.attributes.integer({"iota_dimension", "dim"}))};
       }},
      {"stablehlo.compare", compare},
      {"stablehlo.select",
       [](U use) -> Values {
         return {emit(Elementwise{Fn::select},
                      {use[0].rank() == 0 ? broadcast(use[0], use[1].shape()) : use[0], use[1], use[2]})};
       }},
      {"stablehlo.clamp", [](U use) -> Values { return {clamp(use[1], use[0], use[2])}; }},
      {"stablehlo.convert", [](U use) -> Values { return {convert(use[0], use.result().dtype())}; }},
      {"stablehlo.bitcast_convert", [](U use) -> Values { return {bitcast(use[0], use.result().dtype())}; }},
      {"stablehlo.is_finite", [](U use) -> Values { return {is_finite(use[0])}; }},
      {"stablehlo.reduce_precision", reduce_precision_op},
      {"stablehlo.real", [](U use) -> Values { return {real(use[0])}; }},
      {"stablehlo.imag", [](U use) -> Values { return {imag(use[0])}; }},

      {"stablehlo.reshape", [](U use) -> Values { return {reshape(use[0], use.result().shape())}; }},
      {"stablehlo.broadcast",
       [](U use) -> Values {
         return {broadcast(use[0], joined(use.attributes.integers({"broadcast_sizes", "sizes"}), use[0].shape()))};
       }},
      {"stablehlo.broadcast_in_dim",
       [](U use) -> Values {
         return {
             broadcast_in_dim(use[0], use.result().shape(), use.attributes.integers({"broadcast_dimensions", "dims"}))};
       }},
      {"stablehlo.transpose",
       [](U use) -> Values { return {transpose(use[0], use.attributes.integers({"permutation", "dims"}))}; }},
      {"stablehlo.reverse", [](U use) -> Values { return {reverse(use[0], dimensions(use, {"dimensions", "dims"}))}; }},
      {"stablehlo.slice", slice_op},
      {"stablehlo.pad",
       [](U use) -> Values {
         const Attributes& given = use.attributes;
         return {pad(use[0], use[1], given.integers({"edge_padding_low", "low"}),
                     given.integers({"edge_padding_high", "high"}), given.integers({"interior_padding", "interior"}))};
       }},
      {"stablehlo.concatenate",
       [](U use) -> Values { return {concatenate(use.all(), use.attributes.integer({"dimension", "dim"}))}; }},
      {"stablehlo.get_dimension_size",
       [](U use) -> Values {
         return {use.builder.full(i32, use[0].extent(use.attributes.integer({"dimension", "dim"})))};
       }},

      {"stablehlo.dynamic_slice",
       [](U use) -> Values {
         return {dynamic_slice(use[0], use.from(1), use.attributes.integers({"slice_sizes", "sizes"}))};
       }},
      {"stablehlo.dynamic_update_slice",
       [](U use) -> Values { return {dynamic_update_slice(use[0], use[1], use.from(2))}; }},
      {"stablehlo.gather",
       [](U use) -> Values {
         return {gather(use[0], use[1], indexing_of(use.attributes, gather_keys),
                        use.attributes.integers({"slice_sizes"}))};
       }},
      {"stablehlo.scatter", scatter_op},
      {"stablehlo.torch_index_select", index_select},

      {"stablehlo.reduce", reduce_op},
      {"stablehlo.reduce_window", reduce_window_op},
      {"stablehlo.select_and_scatter",
       [](U use) -> Values {
         return {select_and_scatter(use[0], use[1], use[2], use.attributes.integers({"window_dimensions"}),
                                    window_of(use.attributes), use.region(0), use.region(1))};
       }},
      {"stablehlo.sort",
       [](U use) { return sort(use.all(), use.attributes.integer({"dimension"}, -1), use.region(0)); }},
      {"stablehlo.map", [](U use) { return apply_to_arrays(use.region(0), joined({use[0]}, use.from(1))); }},
      {"stablehlo.batch_norm_inference", in_f32<batch_norm_inference>},
      {"stablehlo.batch_norm_training", in_f32<batch_norm_training>},
      {"stablehlo.batch_norm_grad", in_f32<batch_norm_grad>},
      {"stablehlo.rng_bit_generator", random_bits_op},
      {"stablehlo.rng", needs_state},

      {"stablehlo.uniform_quantize", needs_integers},
      {"stablehlo.uniform_dequantize", needs_integers},
  };
  return converters;
}

}  // namespace tessera::detail
