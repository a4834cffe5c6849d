#include "import/stacks.hpp"

namespace tessera::detail {
namespace {

Value reordered(const Value& stack, const Dims& rows) {
  if (rows == sequence(std::ssize(rows))) return stack;
  return concatenate(mapped(rows, [&](int64_t row) { return slice_in_dim(stack, 0, row, row + 1); }), 0);
}

/// A manual region over some axes of `devices`, for which it makes up names.
class Border {
public:
  Border(const Mesh& devices, const Axes& manual) : manual_(manual) {
    std::vector<MeshAxis> named;
    for (const Axis digit : refined({{1, devices.size()}}, manual)) {
      named.push_back({formatted("axis{}", named.size()), digit.size});
      if (!independent(digit, manual)) names_.names.push_back(named.back().name);
    }
    mesh_ = Mesh(std::move(named), devices.devices());
  }

  /// For a stack along `rows` of arrays of `rank`, whose dimensions are split by the manual axes in `split`.
  ShardingConstraint of_stack(const Axes& rows, int64_t rank, const std::optional<Sharding>& split = {}) const {
    std::vector<DimSharding> dims(rank + 1);
    dims[0].axes = rows;
    for (int64_t d = 0; split && d < rank; ++d) dims[d + 1].axes = shared(split->axes(d), manual_);
    std::vector<DimFreedom> freedom(rank + 1, {.open = true});
    freedom[0].open = false;
    return {{mesh_, dims}, freedom};
  }

  Values run(const Builder& builder, const Values& stacks, std::vector<ShardingConstraint> in,
             std::vector<ShardingConstraint> out, const Body& body = std::identity{}) const {
    return manual(builder, mesh_, stacks, {std::move(in), std::move(out), names_, /*check_replication=*/false}, body);
  }

private:
  Axes manual_;
  Split names_;
  Mesh mesh_;
};

}  // namespace

Value first_tile(const Value& stack) { return reshape(stack, pick(stack.shape(), sequence(stack.rank() - 1, 1))); }

TensorType Stacks::written_type(const Value& value) const {
  return holds(value) ? value.type().with_shape(pick(value.shape(), sequence(value.rank() - 1, 1))) : value.type();
}

Axes Stacks::not_yet_manual(const Axes& axes) const {
  Axes rest = axes;
  for (const Manual* region : builder_.draft().manuals) rest = without(rest, region->axes);
  return as_set(rest);
}

Value Stacks::noted(const Value& stack, const Axes& axes) {
  if (axes.empty()) return first_tile(stack);
  axes_.emplace(stack.id(), axes);
  return stack;
}

/// The devices in the order in which `outside` counts them. Only a region that is manual in all can have its own.
Mesh Stacks::order_of(const HloSharding& outside, const Axes& manual) const {
  if (!outside.sharding || outside.sharding->used_axes().empty()) return devices_;
  const Sharding& sharding = *outside.sharding;
  const Mesh& mesh = sharding.mesh();
  bool fits = mesh.same_devices(devices_) ||
              (mesh.size() == devices_.size() && parts(manual) == mesh.size() && outside.manual.empty());
  for (int64_t d = 0; d < sharding.rank(); ++d)
    fits = fits && is_prefix(shared(sharding.axes(d), manual), sharding.axes(d));
  if (!fits)
    throw Unsupported(
        "the sharding {} cannot border a manual region: it must have all {} devices, the manual axes first, and "
        "a regular order unless all axes are manual",
        sharding, devices_.size());
  return mesh;
}

Value Stacks::enter(const Value& whole, const HloSharding& outside, const HloSharding& inside) {
  const Axes manual = united(axes_of(whole), not_yet_manual(inside.manual));
  if (manual.empty()) return whole;
  const Mesh order = order_of(outside, manual);
  const Border border(order, manual);
  const int64_t rank = written_type(whole).rank();
  const Value stack = border.run(builder_, {as_stack(whole)}, {border.of_stack(axes_of(whole), rank, outside.sharding)},
                                 {border.of_stack(manual, rank)})[0];
  if (order.same_devices(devices_)) return noted(stack, manual);
  const auto row_of = [&](int64_t device) { return order.position(device).value_or(0); };
  return noted(reordered(stack, mapped(devices_.devices(), row_of)), manual);
}

Value Stacks::leave(const Value& tiles, const HloSharding& inside, const HloSharding& outside) {
  const Axes said = inside.manual.empty() && !holds(tiles) ? Axes{{1, devices_.size()}} : inside.manual;
  const Axes manual = united(axes_of(tiles), not_yet_manual(said));
  if (manual.empty()) return tiles;
  const Mesh order = order_of(outside, manual);
  const Border border(order, manual);
  const int64_t rank = written_type(tiles).rank();
  const Value stack =
      holds(tiles) && !order.same_devices(devices_) ? reordered(tiles, order.devices()) : as_stack(tiles);
  const Axes still_manual = not_yet_manual(outside.manual);
  return noted(border.run(builder_, {stack}, {border.of_stack(axes_of(tiles), rank)},
                          {border.of_stack(still_manual, rank, outside.sharding)})[0],
               still_manual);
}

Values Stacks::on_tiles(const Values& values, const Types& results, const Body& body) {
  Values stacks;
  Axes manual;
  for (const Value& value : values) {
    if (holds(value)) stacks.push_back(value);
    manual = united(manual, axes_of(value));
  }
  if (stacks.empty()) manual = not_yet_manual({{1, devices_.size()}});
  const Border border(devices_, manual);
  const auto in = [&](const Value& stack) { return border.of_stack(axes_of(stack), stack.rank() - 1); };
  const auto out = [&](const TensorType& type) { return border.of_stack(manual, type.rank()); };
  const auto inside = [&](const Values& rows) {
    auto next = rows.begin();
    const Values tiles = mapped(values, [&](const Value& value) { return holds(value) ? first_tile(*next++) : value; });
    return mapped(body(tiles), [&](const Value& result) {
      require(!holds(result), "a value leaves a loop or branch without @SPMDShardToFullShape");
      return expand_dims(result, 0);
    });
  };
  return mapped(border.run(builder_, stacks, mapped(stacks, in), mapped(results, out), inside),
                [&](const Value& stack) { return noted(stack, manual); });
}

}  // namespace tessera::detail
