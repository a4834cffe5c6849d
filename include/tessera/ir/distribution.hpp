#pragma once

// Saying where values live, and communicating by hand.

#include <tessera/ir/indexing.hpp>

namespace tessera {

/// `x`, sharded as asked. The sharding spreads to the values around it.
inline Value constrain(const Value& x, const ShardingConstraint& sharding) {
  return detail::emit(detail::Constrain{sharding.fitted(x.type())}, {x});
}

/// `x`, sharded as `other` turns out to be. Both have one shape.
inline Value shard_like(const Value& x, const Value& other) {
  detail::require(x.shape() == other.shape(), "shard_like of {} and {}: the shapes differ", x.type(), other.type());
  // A value of its own, so that an `x` with a fixed sharding is resharded.
  Value copy = constrain(x, {Sharding::replicated({}, x.rank()), std::vector<DimFreedom>(x.rank(), {.open = true})});
  const detail::ShardingGroup group{x.draft().groups++};
  for (const Value& member : {other, copy}) x.draft().add(group, {member});
  return copy;
}

/// `x`, in another kind of memory.
inline Value place(const Value& x, MemoryKind kind) { return detail::emit(detail::Relocate{kind}, {x}); }

struct ManualOptions {
  std::vector<ShardingConstraint> in;   ///< One for each operand.
  std::vector<ShardingConstraint> out;  ///< One for each result.
  std::optional<Split> axes;            ///< The manual ones; all if not given. The compiler partitions over the others.
};

/// Runs `body` on each device's tiles of `operands`. Inside, the collectives below communicate along the manual axes.
inline Values manual(const Builder& builder, const Mesh& mesh, const Values& operands, const ManualOptions& options,
                     const Body& body) {
  detail::Draft& draft = builder.draft();
  detail::Manual op{mesh, detail::as_set(options.axes ? options.axes->on(mesh) : Axes{{1, mesh.size()}}), options.in,
                    options.out};
  detail::require(op.in.size() == operands.size(), "manual_computation has {} operands but {} shardings for them",
                  operands.size(), op.in.size());
  for (const detail::Manual* outer : draft.manuals) {
    detail::require(outer->mesh.same_devices(mesh) && detail::independent(op.axes, outer->axes),
                    "a nested manual_computation needs the same mesh and other axes than {}",
                    detail::braced_names(outer->mesh, outer->axes));
  }
  detail::Types tiles;
  for (std::size_t n = 0; n < operands.size(); ++n) {
    op.in[n] = op.in[n].fitted(operands[n].type());
    tiles.push_back(op.inside(operands[n].type(), op.in[n]));
  }
  const auto leave = [](detail::Draft* open) { open->manuals.pop_back(); };
  draft.manuals.push_back(&op);
  std::unique_ptr<detail::Draft, decltype(leave)> inside(&draft, leave);
  std::vector<detail::Region> regions;
  regions.push_back(draft.region(tiles, body, detail::Draft::Scope::open));
  inside.reset();
  for (std::size_t n = 0; n < std::min(op.out.size(), regions[0].results.size()); ++n) {
    const std::int64_t rank = draft.type(regions[0].results[n]).rank();
    op.out[n] = op.out[n].fitted({f32, Dims(rank, 1)});
  }
  return draft.add(std::move(op), operands, std::move(regions));
}

namespace detail {

/// What `axes` read from the position in `mesh` of the device that runs it, as an i32 scalar.
inline Value device_coordinate(const Builder& builder, const Mesh& mesh, const Axes& axes) {
  Value index = builder.full(i32, 0);
  if (parts(axes) == 1) return index;
  Value position = convert(builder.draft().add(DeviceIndex{}, {})[0], i32);
  if (const Dims devices = mesh.devices(); devices != sequence(mesh.size())) {
    Dims positions(*std::max_element(devices.begin(), devices.end()) + 1);
    for (int64_t n = 0; n < mesh.size(); ++n) positions[devices[n]] = n;
    position = convert(take(builder.constant(positions), position), i32);
  }
  for (const Axis axis : axes) index = index * axis.size + position / axis.stride % axis.size;
  return index;
}

/// The mesh of the open manual regions, and `names` on it.
inline std::pair<Mesh, Axes> manual_axes(std::string_view op, const Draft& draft, const Split& names) {
  require(!draft.manuals.empty(), "{} can be used only in a manual region", op);
  const Mesh& mesh = draft.manuals.back()->mesh;
  const Axes axes = Sharding(mesh, {{.axes = names.on(mesh)}}).axes(0);
  Axes automatic = axes;
  for (const Manual* region : draft.manuals) automatic = without(automatic, region->axes);
  require(automatic.empty(), "{} over {}: that axis is not manual here", op, braced_names(mesh, automatic));
  return {mesh, axes};
}

/// The devices that differ only along `names`, in their order along those.
inline std::vector<Dims> device_groups(std::string_view op, const Value& x, const Split& names) {
  const auto [mesh, axes] = manual_axes(op, x.draft(), names);
  const Axes others = spare_axes(mesh, axes);
  std::vector<Dims> groups(parts(others), Dims(parts(axes)));
  for (int64_t position = 0; position < mesh.size(); ++position)
    groups[coordinate(others, position)][coordinate(axes, position)] = mesh.device(position);
  return groups;
}

inline Value collective(Collective op, const Value& x, const Split& axes) {
  op.groups = device_groups(op.label(), x, axes);
  return emit(std::move(op), {x});
}

}  // namespace detail

/// This device's coordinate along manual `axes`, as an i32 scalar.
inline Value axis_index(const Builder& builder, const Split& axes) {
  const auto [mesh, chosen] = detail::manual_axes("axis_index", builder.draft(), axes);
  return detail::device_coordinate(builder, mesh, chosen);
}

inline Value all_reduce(const Value& x, const Split& axes, Reduction kind = Reduction::sum) {
  return detail::collective({.kind = detail::Collective::Kind::all_reduce, .reduction = kind}, x, axes);
}

/// Concatenates the devices' arrays along `dim`.
inline Value all_gather(const Value& x, const Split& axes, std::int64_t dim) {
  return detail::collective({.kind = detail::Collective::Kind::all_gather, .concat_dim = detail::wrapped(dim, x)}, x,
                            axes);
}

/// Reduces the devices' arrays, and leaves each device its part along `dim`.
inline Value reduce_scatter(const Value& x, const Split& axes, std::int64_t dim, Reduction kind = Reduction::sum) {
  return detail::collective(
      {.kind = detail::Collective::Kind::reduce_scatter, .split_dim = detail::wrapped(dim, x), .reduction = kind}, x,
      axes);
}

/// Sends a part along `split_dim` to each device, and concatenates what arrives along `concat_dim`.
inline Value all_to_all(const Value& x, const Split& axes, std::int64_t split_dim, std::int64_t concat_dim) {
  return detail::collective({.kind = detail::Collective::Kind::all_to_all,
                             .split_dim = detail::wrapped(split_dim, x),
                             .concat_dim = detail::wrapped(concat_dim, x)},
                            x, axes);
}

/// Every device gets the array of the one at coordinate 0 along `axes`.
inline Value collective_broadcast(const Value& x, const Split& axes) {
  return detail::collective({.kind = detail::Collective::Kind::collective_broadcast}, x, axes);
}

/// Sends `x` from the first coordinate of each pair to the second. A device that is sent nothing gets zeros.
inline Value collective_permute(const Value& x, const Split& axes,
                                const std::vector<std::pair<std::int64_t, std::int64_t>>& pairs) {
  detail::Collective op{.kind = detail::Collective::Kind::collective_permute};
  for (const Dims& group : detail::device_groups(op.label(), x, axes)) {
    for (const auto& [from, to] : pairs) {
      detail::require(std::min(from, to) >= 0 && std::max(from, to) < std::ssize(group),
                      "collective_permute from {} to {} among {} devices", from, to, group.size());
      op.groups.push_back({group[from], group[to]});
    }
  }
  return detail::emit(std::move(op), {x});
}

}  // namespace tessera
