#pragma once

#include <tessera/ir/declarations.hpp>
#include <tessera/ir/primitives.hpp>

#include "import/annotations.hpp"

namespace tessera::detail {

/// The tile of a stack that has only one.
Value first_tile(const Value& stack);

/// GSPMD has no op for a manual region: each array enters by @SPMDFullToShardShape and leaves by @SPMDShardToFullShape,
/// and the ops between stand among all the others. So a value between those is kept as a stack of the devices' tiles,
/// split along a first dimension of its own, and each op on stacks gets a small manual region. Nothing moves for that.
class Stacks {
public:
  Stacks(Builder builder, Mesh devices) : builder_(std::move(builder)), devices_(std::move(devices)) {}

  bool holds(const Value& value) const { return axes_.contains(value.id()); }
  bool holds_any(const Values& values) const {
    return std::ranges::any_of(values, [&](const Value& value) { return holds(value); });
  }
  /// The type that the text gives `value`: for a stack, that of a tile.
  TensorType written_type(const Value& value) const;

  /// The tiles of `whole`, which is sharded as `outside`, along the manual axes of `inside`.
  Value enter(const Value& whole, const HloSharding& outside, const HloSharding& inside);
  /// The array, sharded as `outside`, that has `tiles` along the manual axes of `inside`.
  Value leave(const Value& tiles, const HloSharding& inside, const HloSharding& outside);

  /// Runs `body` with a tile in place of each stack, and stacks its `results`. With no stack, all axes are manual.
  Values on_tiles(const Values& values, const Types& results, const Body& body);

private:
  Axes axes_of(const Value& value) const { return holds(value) ? axes_.at(value.id()) : Axes{}; }
  /// The set of those among `axes` that are not yet manual where ops are being added.
  Axes not_yet_manual(const Axes& axes) const;
  Value as_stack(const Value& value) const { return holds(value) ? value : expand_dims(value, 0); }
  Value noted(const Value& stack, const Axes& axes);
  Mesh order_of(const HloSharding& outside, const Axes& manual) const;

  Builder builder_;
  Mesh devices_;
  std::unordered_map<Id, Axes> axes_;
};

}  // namespace tessera::detail
