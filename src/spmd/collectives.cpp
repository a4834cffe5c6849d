// A collective is a reshard on a mesh that has one row for each of its groups.

#include "spmd/tiles.hpp"

namespace tessera::detail {
namespace {

using Kind = Collective::Kind;

Dims members_of(const std::vector<Dims>& groups) {
  Dims devices;
  for (const Dims& group : groups) devices.insert(devices.end(), group.begin(), group.end());
  return devices;
}

/// Copies whole tiles from the first device of each pair to the second. The others get zeros.
Value send(const TileBuilder& tiles, std::string_view label, const std::vector<Dims>& pairs, const Value& x) {
  const Dims start(x.rank(), 0);
  std::vector<Round> rounds{{.label = std::string(label)}};
  const Dims devices = tiles.mesh.devices();
  std::set<int64_t> idle(devices.begin(), devices.end());
  for (const Dims& pair : pairs) {
    rounds[0].copies.push_back({{pair[0], source_slot(), start}, {pair[1], target_slot(), start}, x.shape()});
    idle.erase(pair[1]);
  }
  if (!idle.empty()) {
    const Sharding everywhere =
        Sharding::replicated({{{"idle", std::ssize(idle)}}, {idle.begin(), idle.end()}}, x.rank());
    rounds.push_back({"zeros",
                      Exchange{.from = owned_tiles(everywhere, start),
                               .to = owned_tiles(everywhere, x.shape()),
                               .maps = std::vector<DimMap>(x.rank()),
                               .fill = 0},
                      source_slot(), target_slot()});
  }
  return tiles.communicate(std::move(rounds), {x}, x.type());
}

/// An all_reduce or the like, on groups of one size. Devices in no group get nothing that they may use.
Value reshard_in_groups(TileBuilder& tiles, const Collective& op, const Value& x) {
  const int64_t size = std::ssize(op.groups[0]);
  const Mesh grid({{"group", std::ssize(op.groups)}, {"member", size}}, members_of(op.groups));
  const Axes members{grid.axis("member")};
  std::vector<DimSharding> before(x.rank());
  std::vector<DimSharding> after(x.rank());
  Dims shape = x.shape();
  if (op.kind == Kind::all_gather || op.kind == Kind::all_to_all) {
    before[op.concat_dim].axes = members;
    shape[op.concat_dim] *= size;
  }
  if (op.kind == Kind::reduce_scatter || op.kind == Kind::all_to_all) after[op.split_dim].axes = members;
  const bool widen = op.reduces() && is_narrow_float(x.dtype()) &&
                     tiles.options().compile.partial_sums == CompileOptions::PartialSums::f32;
  const Tile from{widen ? convert(x, f32) : x, {grid, before, op.reduces() ? members : Axes{}, op.reduction}};
  return convert(tiles.planned(from, shape, {grid, after}, {grid.axis("group")}), x.dtype());
}

/// Whether the device that runs it is one of `devices`.
Value is_among(const TileBuilder& tiles, const Dims& devices) {
  std::vector<std::uint8_t> listed(tiles.mesh.size());
  for (const int64_t device : devices) listed[tiles.mesh.position(device).value_or(0)] = 1;
  const Value position = device_coordinate(tiles.builder, tiles.mesh, {{1, tiles.mesh.size()}});
  return take(tiles.builder.constant(listed), position) > 0;
}

}  // namespace

Value lower_collective(TileBuilder& tiles, const Collective& op, const Value& x) {
  const Dims devices = members_of(op.groups);
  for (const int64_t device : devices)
    require(tiles.mesh.position(device).has_value(), "{} names device {}, which is not in the mesh {}", op.label(),
            device, tiles.mesh);
  if (x.rank() == 0) return reshape(lower_collective(tiles, op, reshape(x, {1})), {});
  if (op.kind == Kind::collective_permute) return send(tiles, op.label(), op.groups, x);
  if (op.kind == Kind::collective_broadcast) {
    std::vector<Dims> pairs;
    for (const Dims& group : op.groups) {
      for (const int64_t member : group) pairs.push_back({group[0], member});
    }
    return send(tiles, op.label(), pairs, x);
  }
  require(std::ssize(devices) == tiles.mesh.size(), "the groups of {} must cover all {} devices", op.label(),
          tiles.mesh.size());
  if (op.kind == Kind::all_to_all && op.split_dim == op.concat_dim) {
    Collective apart = op;
    ++apart.split_dim;
    return reshape(lower_collective(tiles, apart, expand_dims(x, op.concat_dim)), x.shape());
  }
  std::map<std::size_t, std::vector<Dims>> by_size;
  for (const Dims& group : op.groups) by_size[group.size()].push_back(group);
  Value result;
  for (const auto& [size, groups] : by_size) {
    Collective even = op;
    even.groups = groups;
    const Value theirs = reshard_in_groups(tiles, even, x);
    result = size == by_size.begin()->first ? theirs : select(is_among(tiles, members_of(groups)), theirs, result);
  }
  return result;
}

}  // namespace tessera::detail
