// From control flow, calls, annotations and collectives to the builder's functions.

#include "import/importer.hpp"

namespace tessera::detail {
namespace {

Values while_op(const Use& use) {
  Draft& draft = use.builder.draft();
  std::vector<Region> regions;
  for (const unsigned n : {0, 1})
    regions.push_back(draft.region(types_of(use.operands), use.region(n), Draft::Scope::open));
  return draft.add(While{}, use.operands, std::move(regions));
}

std::vector<Branch> branches(const Use& use, unsigned count) {
  return mapped(sequence(count), [&](int64_t n) -> Branch { return [body = use.region(n)] { return body({}); }; });
}

Values tuple_element(const Use& use) {
  const int64_t index = use.attributes.is_custom() ? joined(use.attributes.header().numbers(), {-1})[0]
                                                   : use.attributes.integer({"index"});
  const auto tuple =
      use.op->getNumOperands() == 1 ? mlir::dyn_cast<mlir::TupleType>(use.op->getOperand(0).getType()) : nullptr;
  require(tuple && index >= 0 && index < static_cast<int64_t>(tuple.size()),
          "get_tuple_element needs a tuple with an element {}", index);
  std::size_t first = 0;
  for (int64_t n = 0; n < index; ++n) first += flat_types(tuple.getType(n)).size();
  return use.range(first, first + flat_types(tuple.getType(index)).size());
}

std::string call_target(const Use& use) {
  if (const auto name = use.attributes.string("call_target_name")) return *name;
  Scanner in = use.attributes.header();
  in.expect("@");
  return in.name();
}

Values sharding_call(const Use& use) {
  const std::optional<ShardingConstraint> sharding =
      use.importer.annotations().shardings(use.attributes, {use[0].type()})[0];
  if (!sharding) return {use[0]};
  std::vector<DimFreedom> freedom = sharding->freedom();
  const std::string config = use.attributes.string("backend_config").value_or("");
  if (Scanner in(config, "backend_config"); in.accept("unspecified_dims=")) {
    for (const int64_t dim : in.numbers()) freedom[wrapped(dim, use[0])].open = true;
  }
  return {constrain(use[0], {sharding->sharding(), freedom, sharding->replicated()})};
}

std::map<int64_t, Layout> layouts(mlir::Attribute given) {
  std::map<int64_t, Layout> found;
  if (const auto all = mlir::dyn_cast_if_present<mlir::ArrayAttr>(given)) {
    for (const mlir::Attribute one : all) {
      const auto order = mlir::dyn_cast<mlir::DenseIntElementsAttr>(one);
      require(order && order.size() <= limits::rank, "a custom call's layout must be a list of dimensions");
      Dims dims;
      for (const llvm::APInt& dim : order) dims.push_back(static_cast<int64_t>(dim.getLimitedValue(limits::rank)));
      found.emplace(found.size(), Layout(dims));
    }
  }
  return found;
}

Values custom_call_op(const Use& use) {
  const Attributes& given = use.attributes;
  const std::string target = call_target(use);
  if (is_sharding_call(use)) return sharding_call(use);
  if (target == "annotate_device_placement")
    return {place(use[0], parse_memory_kind(given.string("_xla_buffer_placement").value_or("")))};
  if (target.starts_with("SPMD") || target.starts_with("xla.sdy.") || target == "LayoutConstraint")
    use.refuse(
        fmt::format("@{} is internal to XLA; export with Shardy, and fix layouts on arguments and results", target));
  CustomCallOptions options{.operand_layouts = layouts(given.raw("operand_layouts")),
                            .result_layouts = layouts(given.raw("result_layouts")),
                            .has_side_effect = given.integer({"has_side_effect"}, 0) != 0};
  if (const auto config = given.string("backend_config"); config && !config->empty())
    options.attributes["backend_config"] = *config;
  for (const char* key : {"backend_config", "mhlo.backend_config"}) {
    const auto entries = mlir::dyn_cast_if_present<mlir::DictionaryAttr>(given.raw(key));
    for (const mlir::NamedAttribute entry : entries ? entries.getValue() : llvm::ArrayRef<mlir::NamedAttribute>{}) {
      llvm::raw_string_ostream text(options.attributes[entry.getName().str()]);
      if (const auto string = mlir::dyn_cast<mlir::StringAttr>(entry.getValue())) text << string.getValue();
      else entry.getValue().print(text, /*elideType=*/true);
    }
  }
  const auto aliases = mlir::dyn_cast_if_present<mlir::ArrayAttr>(given.raw("output_operand_aliases"));
  for (const mlir::Attribute one : aliases ? aliases.getValue() : llvm::ArrayRef<mlir::Attribute>{}) {
    const Attributes alias(mlir::DictionaryAttr::get(one.getContext(), {{"alias", one}}));
    options.aliases[joined(alias.integers({"output_tuple_indices"}), {0})[0]] = alias.integer({"operand_index"});
  }
  return custom_call(use.builder, target, use.operands, use.results, options);
}

Values constraint_op(const Use& use) {
  Scanner in = use.attributes.after({"sharding", "out_sharding"}).value_or(use.attributes.header());
  return {constrain(use[0], of_rank(use.importer.annotations().read(in), use[0].type()))};
}

std::vector<ShardingConstraint> sharding_list(const Use& use, std::string_view key, const Types& types) {
  std::vector<ShardingConstraint> all = use.importer.annotations().read_all(use.attributes.required({key}));
  require(all.size() == types.size(), "{} lists {} shardings for {} values", key, all.size(), types.size());
  for (std::size_t n = 0; n < all.size(); ++n) all[n] = of_rank(all[n], types[n]);
  return all;
}

Values named_computation(const Use& use) {
  const auto annotate = [&](Values values, std::string_view key) {
    if (!use.attributes.after({key})) return values;
    const std::vector<ShardingConstraint> shardings = sharding_list(use, key, types_of(values));
    for (std::size_t n = 0; n < values.size(); ++n) values[n] = constrain(values[n], shardings[n]);
    return values;
  };
  return annotate(use.region(0)(annotate(use.operands, "in_shardings")), "out_shardings");
}

Values manual_op(const Use& use) {
  ManualOptions options{sharding_list(use, "in_shardings", types_of(use.operands)),
                        sharding_list(use, "out_shardings", use.results), Split{}};
  Scanner in = use.attributes.required({"manual_axes"});
  in.accept("manual_axes");
  in.each("{", "}", [&] { options.axes->names.push_back(in.name()); });
  const std::vector<ShardingConstraint> all = joined(options.in, options.out);
  if (all.empty()) return use.region(0)({});
  return manual(use.builder, all[0].sharding().mesh(), use.operands, options, use.region(0));
}

/// The groups of devices, whichever of StableHLO's ways of numbering them the op uses.
std::vector<Dims> groups_of(const Use& use, Collective::Kind kind) {
  using enum Collective::Kind;
  const Attributes& given = use.attributes;
  const std::string key = kind == collective_permute ? "source_target_pairs" : "replica_groups";
  const auto table = mlir::dyn_cast_if_present<mlir::DenseIntElementsAttr>(given.raw(key));
  require(table && table.getType().getRank() == 2, "{} must be a dense table of device numbers", key);
  const std::vector<const Manual*>& regions = use.builder.draft().manuals;
  if (regions.empty() && use.importer.annotations().devices().size() > 1)
    use.refuse("it stands outside any sdy.manual_computation");
  const Dims devices = regions.empty() ? Dims{0} : regions.back()->mesh.devices();
  const bool has_channel = given.integer({"handle"}, 0) > 0;
  const bool global = given.mentions("use_global_device_ids") || (has_channel && kind >= all_to_all);
  const bool between_partitions = !use.importer.has_replicas();
  if (between_partitions && !has_channel)
    return mapped(devices,
                  [&](int64_t device) { return kind == collective_permute ? Dims{device, device} : Dims{device}; });
  const Dims flat = given.integers({key});
  if (kind != collective_permute && (flat.empty() || (between_partitions && !global)))
    return {sequence(std::ssize(devices))};
  std::vector<Dims> groups;
  const int64_t columns = table.getType().getDimSize(1);
  for (auto row = flat.begin(); row != flat.end(); row += columns) groups.emplace_back(row, row + columns);
  return groups;
}

Value reduce_by_gathering(const Use& use, const Collective& op, const Value& x) {
  const Value all =
      emit(Collective{.kind = Collective::Kind::all_gather, .groups = op.groups, .concat_dim = 0}, {expand_dims(x, 0)});
  const Values scanned = use.builder.draft().add(Scan{}, {all}, {combiner_region({x}, use.region(0))});
  const Value total = reshape(slice_in_dim(scanned[0], 0, all.extent(0) - 1, all.extent(0)), x.shape());
  if (op.kind == Collective::Kind::all_reduce) return total;
  // Each device keeps its part of what all of them now have.
  const Value parts = emit(Collective{Collective::Kind::all_to_all, op.groups, op.split_dim, op.split_dim}, {total});
  return slice_in_dim(parts, op.split_dim, 0, x.extent(op.split_dim) / all.extent(0));
}

template <Collective::Kind Kind>
Values collective_op(const Use& use) {
  const Attributes& given = use.attributes;
  Collective op{Kind, groups_of(use, Kind), given.integer({"split_dimension", "scatter_dimension"}, -1),
                given.integer({"concat_dimension", "all_gather_dim"}, -1)};
  if (use.builder.draft().manuals.empty() && Kind != Collective::Kind::collective_permute) return use.operands;
  return mapped(use.operands, [&](Value x) {
    if (!op.reduces() || use.op->getNumRegions() == 0)
      return op.groups.empty() ? use.builder.full(x.type(), 0) : emit(op, {x});
    x = convert(x, joined(use.region_parameters(0), {x.type()})[0].dtype());
    const Region body = combiner_region({x}, use.region(0));
    const std::optional<Reduction> kind = use.builder.draft().program.graph.reduction_of(body);
    op.reduction = kind.value_or(Reduction::sum);
    return kind ? emit(op, {x}) : reduce_by_gathering(use, op, x);
  });
}

template <bool OfReplica>
Values device_id(const Use& use) {
  if (use.importer.has_replicas() != OfReplica) return {use.builder.full(u32, 0)};
  if (use.builder.draft().manuals.empty() && use.importer.annotations().devices().size() > 1)
    use.refuse("it stands outside any sdy.manual_computation");
  return use.builder.draft().add(DeviceIndex{}, {});
}

Values forward(const Use& use) { return use.operands; }
Values needs_arguments(const Use& use) { use.refuse("pass the data as arguments and results, or use a custom call"); }

}  // namespace

bool is_sharding_call(const Use& use) { return call_target(use) == "Sharding"; }

const Converters& program_converters() {
  using U = const Use&;
  using enum Collective::Kind;
  static const Converters converters{
      {"func.call",
       [](U use) { return use.importer.inline_call(use.attributes.string("callee").value_or(""), use.operands); }},
      {"stablehlo.composite",
       [](U use) {
         return use.importer.inline_call(use.attributes.string("decomposition").value_or(""), use.operands);
       }},
      {"stablehlo.while", while_op},
      {"stablehlo.case", [](U use) { return switch_case(use[0], branches(use, use.op->getNumRegions())); }},
      {"stablehlo.if", [](U use) { return if_else(use[0], branches(use, 2)[0], branches(use, 2)[1]); }},
      {"stablehlo.optimization_barrier", [](U use) { return optimization_barrier(use.operands); }},
      {"stablehlo.tuple", forward},
      {"stablehlo.get_tuple_element", tuple_element},
      {"stablehlo.create_token", forward},
      {"stablehlo.after_all", forward},
      {"stablehlo.custom_call", custom_call_op},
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
      {"sdy.sharding_group",
       [](U use) {
         return use.builder.draft().add(ShardingGroup{use.attributes.integer({"group_id"})}, use.operands);
       }},
      {"sdy.named_computation", named_computation},
      {"sdy.manual_computation", manual_op},

      {"stablehlo.all_reduce", collective_op<all_reduce>},
      {"stablehlo.cross-replica-sum", collective_op<all_reduce>},
      {"stablehlo.all_gather", collective_op<all_gather>},
      {"stablehlo.reduce_scatter", collective_op<reduce_scatter>},
      {"stablehlo.all_to_all", collective_op<all_to_all>},
      {"stablehlo.collective_permute", collective_op<collective_permute>},
      {"stablehlo.collective_broadcast", collective_op<collective_broadcast>},
      {"stablehlo.partition_id", device_id<false>},
      {"stablehlo.replica_id", device_id<true>},
  };
  return converters;
}

}  // namespace tessera::detail
