// Custom calls: those that mean something to XLA, and those for the user's kernels.

#include <tessera/ir/spelling.hpp>

#include "import/importer.hpp"

namespace tessera::detail {
namespace {

Values sharding_call(const Use& use) {
  require(use.operands.size() == 1, "@Sharding needs one array");
  const Leaves leaves = leaves_of(use.op->getOperandTypes());
  const std::optional<ShardingConstraint> asked = use.importer.annotations().shardings(use.attributes, leaves).at(0);
  if (!asked) return {use[0]};
  std::vector<DimFreedom> freedom = asked->freedom();
  const std::string config = use.attributes.string("backend_config").value_or("");
  if (Scanner in(config, "backend_config"); in.accept("unspecified_dims=")) {
    for (const int64_t dim : in.numbers()) freedom[wrapped(dim, use[0])].open = true;
  }
  return {constrain(use[0], {asked->sharding(), freedom, asked->replicated()})};
}

/// The shardings before and after a marker of a manual region.
std::pair<HloSharding, HloSharding> border_of(const Use& use) {
  require(use.op->getNumOperands() == 1 && use.operands.size() == 1, "@{} needs one array", call_target(use.op));
  const mlir::Value operand = use.op->getOperand(0);
  Attributes source{mlir::DictionaryAttr{}};
  if (const auto argument = mlir::dyn_cast<mlir::BlockArgument>(operand)) {
    if (auto function = mlir::dyn_cast<mlir::func::FuncOp>(argument.getOwner()->getParentOp()))
      source = attributes_at(function.getArgAttrsAttr(), argument.getArgNumber());
  } else if (operand.getDefiningOp()->getNumResults() == 1) {
    source = Attributes(operand.getDefiningOp());
  }
  const Annotations& annotations = use.importer.annotations();
  const int64_t rank = use.importer.stacks().written_type(use[0]).rank();
  return {annotations.hlo_sharding(source, rank), annotations.hlo_sharding(use.attributes, rank)};
}

Values enter_manual(const Use& use) {
  const auto [outside, inside] = border_of(use);
  return {use.importer.stacks().enter(use[0], outside, inside)};
}

Values leave_manual(const Use& use) {
  const auto [inside, outside] = border_of(use);
  return {use.importer.stacks().leave(use[0], inside, outside)};
}

/// The exact answer meets every target of recall.
Values approximate_top_k(const Use& use) {
  const std::vector<std::string> callees = called_computations(use.attributes);
  require(callees.size() == 1, "@ApproxTopK needs one comparator");
  const int64_t dim = wrapped(use.attributes.dictionary("mhlo.backend_config").integer({"reduction_dim"}), use[0]);
  require(use.result().rank() == use[0].rank(), "@ApproxTopK cannot make {} of {}", use.result(), use[0].type());
  const Values sorted = sort(use.first(use.operands.size() / 2), dim,
                             [&](const Values& scalars) { return use.importer.inline_call(callees[0], scalars); });
  return mapped(sorted, [&](const Value& all) { return slice_in_dim(all, dim, 0, use.result().extent(dim)); });
}

Values exact_top_k(const Use& use) {
  require(use.result().rank() > 0, "@TopK cannot make a scalar");
  const TopK top = top_k(use[0], use.result().shape().back());
  return {top.values, top.indices};
}

const Converters& known_targets() {
  using U = const Use&;
  static const Converters converters{
      {"Sharding", sharding_call},
      {full_to_shard, enter_manual},
      {shard_to_full, leave_manual},
      {"ApproxTopK", approximate_top_k},
      {"TopK", exact_top_k},
      {"ragged_all_to_all", convert_ragged_all_to_all},
      {reflectors_target, [](U use) { return use.builder.draft().add(Reflectors{}, use.operands); }},
      {reflector_product_target, [](U use) { return use.builder.draft().add(ReflectorProduct{}, use.operands); }},
      // No one can see the layout of a value inside a program, so any will do.
      {"LayoutConstraint", [](U use) { return use.operands; }},
      // It keeps a value from being removed, for those who look at XLA's program.
      {"dce_sink", [](U /*use*/) { return Values{}; }},
      {"MoveToHost", [](U use) -> Values { return {place(use[0], MemoryKind::pinned_host)}; }},
      {"MoveToDevice", [](U use) -> Values { return {place(use[0], MemoryKind::device)}; }},
      {"annotate_device_placement",
       [](U use) -> Values {
         return {place(use[0], parse_memory_kind(use.attributes.string("_xla_buffer_placement").value_or("")))};
       }},
  };
  return converters;
}

/// Refuses a call that no kernel of the user's could stand for.
void check_target(const Use& use, std::string_view target) {
  const auto starts_with_any = [&](std::initializer_list<std::string_view> starts) {
    return llvm::any_of(starts, [&](std::string_view start) { return target.starts_with(start); });
  };
  if (starts_with_any({"xla_python_", "xla_ffi_python_", "xla_ffi_partitioned_python_", "CustomSPMDPartitioning",
                       "InspectSharding"}))
    use.refuse("it calls back into Python; remove it before exporting");
  if (starts_with_any({"SPMD", "xla.sdy."})) use.refuse("it is internal to XLA; export before XLA's passes");
  if (starts_with_any({"stablehlo.dynamic_", "shape_assertion"}))
    use.refuse("shapes must be static; run StableHLO's shape refinement first");
  if (!elements_of(use.attributes.raw("called_computations")).empty())
    use.refuse("a kernel cannot run its called_computations");
}

std::map<std::string, std::string> kernel_attributes(const Attributes& given) {
  std::map<std::string, std::string> found;
  if (const auto config = given.string("backend_config"); config && !config->empty()) found["backend_config"] = *config;
  for (const char* key : {"backend_config", "mhlo.backend_config"}) {
    const auto entries = mlir::dyn_cast_if_present<mlir::DictionaryAttr>(given.raw(key));
    for (const mlir::NamedAttribute entry : entries ? entries.getValue() : llvm::ArrayRef<mlir::NamedAttribute>{}) {
      llvm::raw_string_ostream text(found[entry.getName().str()]);
      if (const auto string = mlir::dyn_cast<mlir::StringAttr>(entry.getValue())) text << string.getValue();
      else entry.getValue().print(text, /*elideType=*/true);
    }
  }
  return found;
}

std::map<int64_t, int64_t> aliases_of(const Use& use) {
  const FlatRanges operand_ranges(use.op->getOperandTypes());
  const FlatRanges result_ranges(use.op->getResultTypes());
  std::map<int64_t, int64_t> found;
  for (const mlir::Attribute element : elements_of(use.attributes.raw("output_operand_aliases"))) {
    const Attributes alias("alias", element);
    const Dims path = joined({alias.integer({"operand_index"})}, alias.integers({"operand_tuple_indices"}));
    const Interval operands = operand_ranges.of(path);
    const Interval results = result_ranges.of_result(alias.integers({"output_tuple_indices"}));
    require(operands.size() == results.size(), "{} operands cannot alias {} results", operands.size(), results.size());
    for (int64_t n = 0; n < results.size(); ++n) found[results.begin + n] = operands.begin + n;
  }
  return found;
}

Values kernel_call(const Use& use, const std::string& target) {
  const Attributes& given = use.attributes;
  // Tokens are not kept, so a call that returns one is kept for its own sake, in its place among the others.
  const bool returns_token = llvm::any_of(leaves_of(use.op->getResultTypes()), is_token);
  return custom_call(use.builder, target, use.operands, use.results,
                     {.aliases = aliases_of(use),
                      .operand_layouts = layouts_of(given.raw("operand_layouts"), use.op->getOperandTypes()),
                      .result_layouts = layouts_of(given.raw("result_layouts"), use.op->getResultTypes()),
                      .attributes = kernel_attributes(given),
                      .has_side_effect = returns_token || given.integer({"has_side_effect"}, 0) != 0});
}

}  // namespace

std::string call_target(mlir::Operation* op) {
  if (op->getName().stripDialect() != "custom_call") return {};
  const Attributes given(op);
  if (const auto name = given.string("call_target_name")) return *name;
  Scanner in = given.header();
  return in.accept("@") ? in.name() : std::string{};
}

std::vector<std::string> called_computations(const Attributes& call) {
  std::vector<std::string> callees;
  for (const mlir::Attribute callee : elements_of(call.raw("called_computations")))
    callees.push_back(Attributes("callee", callee).string("callee").value_or(""));
  return callees;
}

bool is_manual_marker(mlir::Operation* op) {
  const std::string target = call_target(op);
  return target == full_to_shard || target == shard_to_full;
}

bool is_sharding_call(mlir::Operation* op) { return call_target(op) == "Sharding" || is_manual_marker(op); }

Values convert_custom_call(const Use& use) {
  const std::string target = call_target(use.op);
  require(!target.empty(), "a custom call needs a target");
  if (const auto found = known_targets().find(target); found != known_targets().end()) return found->second(use);
  if (target.starts_with("mhlo.") && target != "mhlo.custom_call") {
    Use op = use;
    op.attributes = use.attributes.dictionary("mhlo.attributes");
    return convert_as(target, op);
  }
  check_target(use, target);
  return kernel_call(use, target);
}

}  // namespace tessera::detail
