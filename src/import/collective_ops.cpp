// From StableHLO's collectives to Tessera's.

#include "graph/rewriter.hpp"
#include "import/importer.hpp"

namespace tessera::detail {
namespace {

using enum Collective::Kind;

void expect_all(Scanner& in, std::initializer_list<std::string_view> tokens) {
  for (const std::string_view token : tokens) in.expect(token);
}

/// Reads `<axes = [#stablehlo.mesh_axis<name = "x", size = 2>], device_ids = dense<[1, 0]> : tensor<2xi64>>`.
Mesh read_inline_mesh(Scanner& in) {
  std::vector<MeshAxis> axes;
  expect_all(in, {"<", "axes", "="});
  in.each("[", "]", [&] {
    in.accept("#stablehlo.mesh_axis");
    expect_all(in, {"<", "name", "="});
    const std::string name = in.name();
    expect_all(in, {",", "size", "="});
    axes.push_back({name, in.number()});
    in.expect(">");
  });
  Dims devices;
  if (in.accept(",")) {
    expect_all(in, {"device_ids", "=", "dense", "<"});
    devices = in.numbers();
    expect_all(in, {">", ":", "tensor", "<", formatted("{}xi64", devices.size()), ">"});
  }
  in.expect(">");
  return {axes, devices};
}

/// Reads `#stablehlo.axis_ref<name = "x", sub_axis_info = (1)2>`.
Axis read_axis_reference(Scanner& in, const Mesh& mesh) {
  expect_all(in, {"#stablehlo.axis_ref", "<", "name", "="});
  const std::string name = in.name();
  Axis axis = mesh.axis(name);
  if (in.accept(",")) {
    expect_all(in, {"sub_axis_info", "=", "("});
    const int64_t before = in.number();
    in.expect(")");
    axis = mesh.sub_axis(name, before, in.number());
  }
  in.expect(">");
  return axis;
}

/// The groups of a `replica_group_mesh_axes`: the devices that differ only along its axes.
std::vector<Dims> groups_along_axes(const Use& use, const Attributes& given) {
  Scanner text = given.required({"mesh"});
  const Mesh mesh =
      text.accept("#stablehlo.mesh") ? read_inline_mesh(text) : use.importer.annotations().named_mesh(text);
  expect_all(text, {",", "axes", "="});
  Axes axes;
  text.each("[", "]", [&] { axes.push_back(read_axis_reference(text, mesh)); });
  axes = Sharding(mesh, {{.axes = axes}}).axes(0);  // Refuses one that is named twice.
  return groups_along(mesh, axes);
}

/// As the op lists them. Short groups are padded with -1.
std::vector<Dims> listed_groups(const Use& use, const std::string& key) {
  const mlir::Attribute given = use.attributes.raw(key);
  if (mlir::isa_and_present<mlir::OpaqueAttr>(given)) return groups_along_axes(use, Attributes(key, given));
  const auto table = mlir::dyn_cast_if_present<mlir::DenseIntElementsAttr>(given);
  require(table && table.getType().getRank() == 2, "{} must be a dense table of device numbers", key);
  const Dims flat = use.attributes.integers({key});
  const int64_t columns = table.getType().getDimSize(1);
  std::vector<Dims> groups;
  for (auto row = flat.begin(); row != flat.end(); row += columns) {
    groups.emplace_back(row, row + columns);
    if (key == "replica_groups") std::erase(groups.back(), -1);
  }
  return groups;
}

void check_in_manual_region(const Use& use) {
  if (use.builder.draft().manuals.empty() && use.importer.annotations().devices().size() > 1)
    use.refuse("it stands outside any sdy.manual_computation");
}

Dims devices_of(const Use& use) {
  const std::vector<const Manual*>& regions = use.builder.draft().manuals;
  return regions.empty() ? Dims{0} : regions.back()->mesh.devices();
}

/// The groups of devices, whichever of StableHLO's ways of numbering them the op uses.
std::vector<Dims> groups_of(const Use& use, Collective::Kind kind) {
  std::vector<Dims> listed = listed_groups(use, kind == collective_permute ? "source_target_pairs" : "replica_groups");
  check_in_manual_region(use);
  const Dims devices = devices_of(use);
  const bool has_channel = use.attributes.integer({"handle", "channel_id"}, 0) > 0;
  const bool global = use.attributes.mentions("use_global_device_ids") || (has_channel && kind >= all_to_all);
  const bool between_partitions = !use.importer.has_replicas();
  if (between_partitions && !has_channel)
    return mapped(devices,
                  [&](int64_t device) { return kind == collective_permute ? Dims{device, device} : Dims{device}; });
  if (kind != collective_permute && (listed.empty() || (between_partitions && !global)))
    return {sequence(std::ssize(devices))};
  return listed;
}

/// The place in its group of the device that runs it, as an i32 scalar, or -1.
Value place_in_group(const Use& use, const std::vector<Dims>& groups) {
  const Dims devices = devices_of(use);
  std::vector<std::int32_t> places(*std::max_element(devices.begin(), devices.end()) + 1, -1);
  for (const Dims& group : groups) {
    for (std::int32_t n = 0; n < std::ssize(group); ++n) {
      if (group[n] >= 0 && group[n] < std::ssize(places)) places[group[n]] = n;
    }
  }
  return take(use.builder.constant(places), use.builder.draft().add(DeviceIndex{}, {})[0]);
}

/// Each device that is in no group gets one of its own.
std::vector<Dims> completed(std::vector<Dims> groups, const Dims& devices) {
  std::set<int64_t> left(devices.begin(), devices.end());
  for (const Dims& group : groups) {
    for (const int64_t device : group) left.erase(device);
  }
  for (const int64_t device : left) groups.push_back({device});
  return groups;
}

Value reduce_by_gathering(const Use& use, const Collective& op, const Value& x) {
  const Value all = emit(Collective{.kind = all_gather, .groups = op.groups, .concat_dim = 0}, {expand_dims(x, 0)});
  const Values scanned = use.builder.draft().add(Scan{}, {all}, {combiner_region({x}, use.region(0))});
  const Value total = slab_at(scanned[0], 0, all.extent(0) - 1);
  if (op.kind == all_reduce) return total;
  // Each device keeps its part of what all of them now have.
  const Value parts = emit(Collective{all_to_all, op.groups, op.split_dim, op.split_dim}, {total});
  return slice_in_dim(parts, op.split_dim, 0, x.extent(op.split_dim) / all.extent(0));
}

/// Groups of different sizes cannot gather, so the members broadcast their values in turn.
Value reduce_by_broadcasts(const Use& use, const std::vector<Dims>& groups, const Value& x) {
  std::size_t longest = 0;
  for (const Dims& group : groups) longest = std::max(longest, group.size());
  Value total;
  for (std::size_t place = 0; place < longest; ++place) {
    std::vector<Dims> senders_first;
    for (Dims group : groups) {
      if (place >= group.size()) continue;
      std::swap(group[0], group[place]);
      senders_first.push_back(group);
    }
    const Value term = emit(Collective{collective_broadcast, senders_first}, {x});
    total = place == 0 ? term
                       : select(place_in_group(use, senders_first) >= 0,
                                apply_to_arrays(use.region(0), {total, term})[0], total);
  }
  return total;
}

Value reduced(const Use& use, Collective op, const Value& operand) {
  if (use.op->getNumRegions() == 0) return emit(op, {operand});
  const Value x = convert(operand, joined(use.region_parameters(0), {operand.type()})[0].dtype());
  if (const auto kind = use.builder.draft().program.graph.reduction_of(combiner_region({x}, use.region(0)))) {
    op.reduction = *kind;
    return emit(op, {x});
  }
  const bool is_even = llvm::all_of(op.groups, [&](const Dims& group) { return group.size() == op.groups[0].size(); });
  return is_even || op.kind != all_reduce ? reduce_by_gathering(use, op, x) : reduce_by_broadcasts(use, op.groups, x);
}

template <Collective::Kind Kind>
Values collective_op(const Use& use) {
  const Attributes& given = use.attributes;
  const Collective op{Kind, groups_of(use, Kind), given.integer({"split_dimension", "scatter_dimension"}, -1),
                      given.integer({"concat_dimension", "all_gather_dim"}, -1)};
  if (use.builder.draft().manuals.empty() && Kind != collective_permute) return use.operands;
  return mapped(use.operands, [&](const Value& x) {
    if (op.groups.empty()) return use.builder.full(x.type(), 0);
    return op.reduces() ? reduced(use, op, x) : emit(op, {x});
  });
}

bool has_dynamic_root(const Use& use) { return use.attributes.integer({"has_dynamic_root"}, 0) != 0; }

/// Whether the device that runs it is the root of its group for operand `n`.
Value is_root(const Use& use, const std::vector<Dims>& groups, int64_t n) {
  const Value place = place_in_group(use, groups);
  if (!has_dynamic_root(use)) return equal(place, 0);
  return equal(place, reshape(slice_in_dim(convert(use.operands.back(), i32), 0, n, n + 1), {}));
}

/// Applies `convert_one(operand, is_root, groups)` to each operand but the list of roots.
template <class Convert>
Values with_roots(const Use& use, const Convert& convert_one) {
  const std::vector<Dims> groups = groups_of(use, collective_broadcast);
  Values operands = use.range(0, use.results.size());
  if (use.builder.draft().manuals.empty()) return operands;
  for (int64_t n = 0; n < std::ssize(operands); ++n)
    operands[n] = convert_one(operands[n], is_root(use, groups, n), completed(groups, devices_of(use)));
  return operands;
}

Values broadcast_op(const Use& use) {
  if (!has_dynamic_root(use)) return collective_op<collective_broadcast>(use);
  // The largest of the root's bits and of zeros are the root's, whatever they mean.
  return with_roots(use, [](const Value& x, const Value& root, const std::vector<Dims>& groups) {
    const Value bits = x.dtype() == i1 ? x : bitcast(x, unsigned_of_width(bit_width(x.dtype())));
    const Collective largest{.kind = all_reduce, .groups = groups, .reduction = Reduction::max};
    return bitcast(emit(largest, {select(root, bits, 0)}), x.dtype());
  });
}

Values reduce_to_root(const Use& use) {
  return with_roots(use, [&](const Value& x, const Value& root, const std::vector<Dims>& groups) {
    return select(root, reduced(use, {all_reduce, groups}, x), 0);
  });
}

template <bool OfReplica>
Values device_id(const Use& use) {
  if (use.importer.has_replicas() != OfReplica) return {use.builder.full(u32, 0)};
  if (!use.importer.is_per_device()) check_in_manual_region(use);
  return use.builder.draft().add(DeviceIndex{}, {});
}

}  // namespace

Values convert_ragged_all_to_all(const Use& use) {
  Use call = use;
  call.attributes =
      use.attributes.dictionary(use.attributes.raw("mhlo.backend_config") ? "mhlo.backend_config" : "backend_config");
  return {ragged_exchange(use[0], use[1], {use[2], use[3], use[4], use[5]}, groups_of(call, all_to_all))};
}

const Converters& collective_converters() {
  static const Converters converters{
      {"stablehlo.all_reduce", collective_op<all_reduce>},
      {"stablehlo.cross-replica-sum", collective_op<all_reduce>},
      {"stablehlo.all_gather", collective_op<all_gather>},
      {"stablehlo.reduce_scatter", collective_op<reduce_scatter>},
      {"stablehlo.all_to_all", collective_op<all_to_all>},
      {"stablehlo.collective_permute", collective_op<collective_permute>},
      {"stablehlo.collective_broadcast", broadcast_op},
      {"stablehlo.collective_reduce", reduce_to_root},
      {"stablehlo.partition_id", device_id<false>},
      {"stablehlo.replica_id", device_id<true>},
  };
  return converters;
}

}  // namespace tessera::detail
