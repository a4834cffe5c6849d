#include "spmd/tiles.hpp"

#include <tessera/reshard/planner.hpp>

namespace tessera::detail {

Sharding TileBuilder::split(const std::vector<Axes>& axes, Axes unreduced, Reduction reduction) const {
  return {mesh, mapped(axes, [](const Axes& dim) { return DimSharding{dim}; }), std::move(unreduced), reduction};
}

Sharding TileBuilder::regular(const Sharding& sharding) const {
  if (sharding.mesh().size() != mesh.size()) return Sharding::replicated(mesh, sharding.rank());
  return split(axes_of(sharding), sharding.mesh().same_devices(mesh) ? sharding.unreduced() : Axes{},
               sharding.reduction());
}

Value TileBuilder::coordinate(const Axes& axes, int64_t scale) const {
  return convert(device_coordinate(builder, mesh, axes), i64) * scale;
}

Value TileBuilder::window(const Value& x, const std::map<int64_t, Value>& starts, const Dims& shape,
                          std::optional<Bits> fill) {
  if (starts.empty()) return x;
  Gather op{{.along = sequence(x.rank())}, shape, fill};
  Values entries;
  for (const auto& [dim, start] : starts) {
    op.addressing.indexed.push_back(dim);
    entries.push_back(start);
  }
  return emit(op, {x, stack(entries, 0)});
}

/// Where every device already has its new tile inside its old one, kernels read it there.
std::optional<Value> TileBuilder::sliced(const Tile& from, const Dims& shape, const Sharding& to) const {
  const Sharding& source = from.sharding;
  if (!source.equivalent(regular(source)) || !to.equivalent(regular(to)) || source.unreduced() != to.unreduced() ||
      source.reduction() != to.reduction())
    return std::nullopt;
  const Dims tile = to.tile_shape(shape);
  std::map<int64_t, Axes> added;
  bool overhangs = false;
  for (int64_t d = 0; d < to.rank(); ++d) {
    if (source.axes(d) == to.axes(d)) continue;
    if (!is_prefix(source.axes(d), to.axes(d))) return std::nullopt;
    added[d] = without(to.axes(d), source.axes(d));
    const bool nests = tile[d] * parts(added[d]) == from.local.extent(d);
    if (!nests && !source.axes(d).empty()) return std::nullopt;
    overhangs = overhangs || !nests;
  }
  std::map<int64_t, Value> starts;
  for (const auto& [dim, axes] : added) starts[dim] = coordinate(axes, tile[dim]);
  return window(from.local, starts, tile, overhangs ? std::optional<Bits>(0) : std::nullopt);
}

Value TileBuilder::reshard(const Tile& from, const Dims& shape, const Sharding& to) {
  if (from.sharding.equivalent(to)) return from.local;
  if (product(shape) == 0) return builder.full(from.local.type().with_shape(to.tile_shape(shape)), 0);
  const std::optional<Value> local = sliced(from, shape, to);
  return local ? *local : planned(from, shape, to, manual);
}

Value TileBuilder::planned(const Tile& from, const Dims& shape, const Sharding& to, const Axes& pinned) {
  const TensorType type = from.local.type().with_shape(shape);
  std::shared_ptr<const Schedule>& schedule = plans_[encoded(type, from.sharding, to, pinned)];
  if (!schedule) {
    const CompileOptions& asked = options_.compile;
    const ReshardPlan plan = plan_reshard({type, from.sharding, to, {.manual_axes = pinned}},
                                          {asked.reshard, asked.reshard_strategy, options_.costs, asked.memory_limit});
    schedule = std::make_shared<const Schedule>(plan.schedule());
  }
  return emit(Communicate{schedule, type.with_shape(to.tile_shape(shape))}, {from.local});
}

double TileBuilder::price(const TensorType& type, const Sharding& from, const Sharding& to) const {
  // Counting each step as a small message settles ties, and trades bytes for steps only where they are few.
  constexpr double step_bytes = 64;
  if (from.equivalent(to)) return 0;
  const auto count = [](const Axes& axes) { return static_cast<double>(parts(axes)); };
  const bool comparable = from.mesh().same_devices(to.mesh());
  double held = 1;
  double source = static_cast<double>(type.bytes());
  double target = source;
  for (int64_t d = 0; d < type.rank(); ++d) {
    held *= (comparable ? count(common_prefix(from.axes(d), to.axes(d))) : 1) / count(from.axes(d));
    source /= count(from.axes(d));
    target /= count(to.axes(d));
  }
  double bytes = target * (1 - held);
  if (const double partials =
          count(without(from.unreduced(), from.reduction() == to.reduction() ? to.unreduced() : Axes{}));
      partials > 1) {
    const double replicas = count(spare_axes(to.mesh(), joined(to.used_axes(), manual)));
    const double holders = partials * count(spare_axes(from.mesh(), joined(from.used_axes(), manual)));
    bytes = std::min(target * (partials - held + replicas - 1) / replicas,
                     source * (partials - 1) / holders + target * (1 - held / holders));
  }
  const CostModel& costs = options_.costs;
  const Link link = mesh.size() > costs.devices_per_host ? costs.between_hosts : costs.inside_host;
  return bytes == 0 ? 0 : (bytes + step_bytes) / link.bandwidth;
}

Value TileBuilder::communicate(std::vector<Round> rounds, const Values& sources, const TensorType& type) const {
  return builder.draft().add(Communicate{std::make_shared<const Schedule>(Schedule{std::move(rounds)}), type},
                             sources)[0];
}

std::optional<Value> TileBuilder::validity(const Sharding& sharding, const Dims& shape, const Dims& dims) const {
  const Dims tile = sharding.tile_shape(shape);
  std::optional<Value> valid;
  for (const int64_t d : dims) {
    if (tile[d] * parts(sharding.axes(d)) == shape[d]) continue;
    const DType counter = tile[d] < INT32_MAX ? i32 : i64;
    const Value left = convert(clamp(shape[d] - coordinate(sharding.axes(d), tile[d]), 0, tile[d]), counter);
    const Value inside = builder.iota({counter, tile}, d) < left;
    valid = valid ? *valid & inside : inside;
  }
  return valid;
}

Value TileBuilder::masked(const Tile& tile, const Dims& shape, const Dims& dims, Bits fill) const {
  const std::optional<Value> valid = validity(tile.sharding, shape, dims);
  return valid ? select(*valid, tile.local, builder.full_of_bits(tile.local.dtype(), fill)) : tile.local;
}

}  // namespace tessera::detail
