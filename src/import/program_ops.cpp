// From control flow, calls and annotations to the builder's functions.

#include <tessera/core/codec.hpp>
#include <tessera/ir/loops.hpp>

#include "import/importer.hpp"

namespace tessera::detail {
namespace {

Values while_op(const Use& use) {
  Draft& draft = use.builder.draft();
  std::vector<Region> regions;
  for (const unsigned n : {0, 1})
    regions.push_back(draft.region(types_of(use.operands), use.region(n), Draft::Scope::open));
  return add_loop(draft, use.operands, std::move(regions));
}

std::vector<Branch> branches(const Use& use, unsigned count) {
  return mapped(sequence(count), [&](int64_t n) -> Branch { return [body = use.region(n)] { return body({}); }; });
}

Values tuple_element(const Use& use) {
  const int64_t index = use.attributes.is_custom() ? joined(use.attributes.header().numbers(), {-1})[0]
                                                   : use.attributes.integer({"index"});
  require(use.op->getNumOperands() == 1, "get_tuple_element needs one tuple");
  const Interval element = FlatRanges(use.op->getOperandTypes()).of({0, index});
  return use.range(element.begin, element.end);
}

Values barrier_op(const Use& use) {
  const std::optional<std::string> mark = use.attributes.string("tessera.derivative");
  return mark ? use.builder.draft().add(decoded<KnownGradient>(*mark), use.operands)
              : optimization_barrier(use.operands);
}

/// JAX exports a function with a gradient of its own without that. These keep their names, which may get a number.
Values call_op(const Use& use) {
  const std::string callee = use.attributes.string("callee").value_or("");
  Values results = use.importer.inline_call(callee, use.operands);
  const bool is_numbered = callee.find_last_not_of("0123456789") == callee.find('_');
  const std::string name = is_numbered ? callee.substr(0, callee.find('_')) : callee;
  if (results.size() == 1 && (name == "relu" || name == "relu6"))
    results[0] = with_derivative(name == "relu" ? Derivative::relu : Derivative::clamp, results[0]);
  if (name == "frexp" && results.size() == 2 && use.operands.size() == 1 && is_float(use[0].dtype()) &&
      types_of(results) == Types{use[0].type(), use[0].type().with_dtype(i32)})
    results[0] =
        with_derivative(Derivative::identity, results[0], {use[0] * pow(2, -convert(results[1], use[0].dtype()))});
  return results;
}

/// Portable bytecode has no CHLO, whose ops come as composites. Tessera's own are quicker than their decompositions.
Values composite_op(const Use& use) {
  const std::string name = use.attributes.string("name").value_or("");
  const bool is_known = find_fn(name) || name == "chlo.top_k" || name == "chlo.ragged_dot";
  if (!name.starts_with("chlo.") || !is_known)
    return use.importer.inline_call(use.attributes.string("decomposition").value_or(""), use.operands);
  Use op = use;
  op.attributes = use.attributes.dictionary("composite_attributes");
  return convert_as(name, op);
}

/// The compiler alone decides what overlaps.
Values async_start(const Use& use) { return use.region(0)(use.region_parameters(0).empty() ? Values{} : use.operands); }

Values propagation_barrier(const Use& use) {
  constexpr std::array<std::string_view, 4> directions{"NONE", "FORWARD", "BACKWARD", "BOTH"};
  Scanner in = use.attributes.required({"allowed_direction"});
  const int64_t direction = in.at_digit() ? in.number() : parse_enum<int64_t>(in.word(), directions, "direction");
  require(direction < std::ssize(directions), "{} is not a direction of propagation", direction);
  return {emit(Constrain{asking_nothing(use[0].rank()), static_cast<Constrain::Spread>(direction)}, {use[0]})};
}

Values constraint_op(const Use& use) {
  Scanner in = use.attributes.after({"sharding", "out_sharding"}).value_or(use.attributes.header());
  const ShardingConstraint asked = of_rank(use.importer.annotations().read(in), use[0].type());
  // An empty mesh is read as all devices.
  const ShardingConstraint nothing = asking_nothing(use[0].rank());
  const Sharding anywhere = Sharding::replicated(use.importer.annotations().devices(), use[0].rank());
  return {constrain(use[0], asked == ShardingConstraint(anywhere, nothing.freedom()) ? nothing : asked)};
}

Values data_flow_edge(const Use& use) { return use.attributes.after({"sharding"}) ? constraint_op(use) : use.operands; }

std::vector<ShardingConstraint> sharding_list(const Use& use, std::string_view key, mlir::TypeRange written) {
  const Types types = flat_types(written);
  std::vector<ShardingConstraint> all =
      for_arrays(use.importer.annotations().read_all(use.attributes.required({key})), leaves_of(written));
  require(all.size() == types.size(), "{} lists {} shardings for {} values", key, all.size(), types.size());
  for (std::size_t n = 0; n < all.size(); ++n) all[n] = of_rank(all[n], types[n]);
  return all;
}

Values named_computation(const Use& use) {
  const auto annotate = [&](Values values, std::string_view key, mlir::TypeRange types) {
    if (!use.attributes.after({key})) return values;
    const std::vector<ShardingConstraint> shardings = sharding_list(use, key, types);
    for (std::size_t n = 0; n < std::min(values.size(), shardings.size()); ++n)
      values[n] = constrain(values[n], shardings[n]);
    return values;
  };
  const Values results = use.region(0)(annotate(use.operands, "in_shardings", use.op->getOperandTypes()));
  return annotate(results, "out_shardings", use.op->getResultTypes());
}

Values manual_op(const Use& use) {
  // JAX has checked the replication of the results, unless its user vouched for it.
  ManualOptions options{.in = sharding_list(use, "in_shardings", use.op->getOperandTypes()),
                        .out = sharding_list(use, "out_shardings", use.op->getResultTypes()),
                        .axes = Split{},
                        .check_replication = false};
  Scanner in = use.attributes.required({"manual_axes"});
  in.accept("manual_axes");
  in.each("{", "}", [&] { options.axes->names.push_back(in.name()); });
  const std::vector<ShardingConstraint> all = joined(options.in, options.out);
  if (all.empty()) return use.region(0)({});
  return manual(use.builder, all[0].sharding().mesh(), use.operands, options, use.region(0));
}

Values forward(const Use& use) { return use.operands; }
Values needs_arguments(const Use& use) { use.refuse("pass the data as arguments and results, or use a custom call"); }

}  // namespace

const Converters& program_converters() {
  using U = const Use&;

  static const Converters converters{
      {"func.call", call_op},
      {"stablehlo.composite", composite_op},
      {"stablehlo.while", while_op},
      {"stablehlo.case", [](U use) { return switch_case(use[0], branches(use, use.op->getNumRegions())); }},
      {"stablehlo.if", [](U use) { return if_else(use[0], branches(use, 2)[0], branches(use, 2)[1]); }},
      {"stablehlo.optimization_barrier", barrier_op},
      {"stablehlo.async_start", async_start},
      {"stablehlo.async_done", forward},
      {"mhlo.copy", forward},
      {"mhlo.add_dependency", forward},
      {"stablehlo.tuple", forward},
      {"stablehlo.get_tuple_element", tuple_element},
      {"stablehlo.create_token", forward},
      {"stablehlo.after_all", forward},
      {"stablehlo.custom_call", convert_custom_call},
      {"stablehlo.infeed", needs_arguments},
      {"stablehlo.outfeed", needs_arguments},
      {"stablehlo.send", needs_arguments},
      {"stablehlo.recv", needs_arguments},

      {"sdy.sharding_constraint", constraint_op},
      {"sdy.reshard", constraint_op},
      {"sdy.all_gather", constraint_op},
      {"sdy.all_slice", constraint_op},
      {"sdy.all_to_all", constraint_op},
      {"sdy.all_reduce", constraint_op},
      {"sdy.reduce_scatter", constraint_op},
      {"sdy.collective_permute", constraint_op},
      {"sdy.sharded_to_unreduced", constraint_op},
      {"sdy.replicated_to_unreduced", constraint_op},
      {"sdy.propagation_barrier", propagation_barrier},
      {"sdy.data_flow_edge", data_flow_edge},
      {"sdy.func_data_flow_edge", data_flow_edge},
      {"sdy.sharding_group",
       [](U use) {
         return use.builder.draft().add(ShardingGroup{use.attributes.integer({"group_id"})}, use.operands);
       }},
      {"sdy.named_computation", named_computation},
      {"sdy.manual_computation", manual_op},
  };
  return converters;
}

}  // namespace tessera::detail
