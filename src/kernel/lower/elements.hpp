#pragma once

#include "graph/use_index.hpp"
#include "kernel/backend.hpp"

namespace tessera::detail {

using Index = std::vector<Affine>;

/// Where the values of a per-device program come from: an op that is fused, or a buffer.
struct Sources {
  const Graph& graph;
  const Backend& backend;
  UseIndex index;
  std::vector<bool> is_fused;
  std::vector<std::optional<StoredArray>> stored;
  std::map<int64_t, const Constant*> constants{};  ///< By their buffers.

  /// The node that makes a value, if that is fused.
  const Node* fused(Id id) const { return is_fused[id] ? index.producer(id) : nullptr; }
};

/// Builds one stage, with the expressions for elements of values.
class StageBuilder : public ExprBuilder {
public:
  explicit StageBuilder(const Sources& sources) : sources_(sources) {}

  Affine add_loop(int64_t extent, StageLoop::Kind kind = StageLoop::Kind::parallel);
  Index add_loops(const Dims& shape) {
    return mapped(shape, [&](int64_t extent) { return add_loop(extent); });
  }

  /// The element of `id` at `index`, which is inside the array wherever `guard` holds.
  Ref element(Id id, const Index& index, Ref guard = always);
  /// The same of a node's result, whether it is fused or not.
  Ref compute(const Node& node, const Index& index, Ref guard = always);
  /// The results of a closed region.
  std::vector<Ref> call(const Region& region, const std::vector<Ref>& arguments);

  /// The index in a table for `index` of the slices. Starts are clamped to fit, or else to just outside the table.
  enum class Starts : std::uint8_t { fit, overhang };
  Index look_up(const Addressing& addressing, const Dims& table, Id indices, const Dims& slices, const Index& index,
                Starts starts, Ref guard);
  Ref inside(const Index& index, const Dims& shape);

  /// Makes the stage a reduction of `term` along its reduced loops. Returns the result.
  Ref reduce(Reduction kind, Ref term);
  /// Likewise a product, in `dtype`.
  Ref multiply(Ref first, Ref second, DType dtype);

  Ref load_from(const StoredArray& array, const Index& index, Ref guard);
  void store(const StoredArray& array, const Index& index, Ref value, Ref guard = always) {
    stage.stores.push_back({array.buffer, address(array, index), value, guard});
  }
  Stage finish();

  Stage stage;

private:
  static Affine address(const StoredArray& array, const Index& index);
  Ref view(const View& op, Id source, const Index& index, Ref guard);
  Ref concatenation(const Node& node, Index index, Ref guard);
  Index unflatten(const Index& index, const Dims& shape, const Dims& source);

  const Sources& sources_;
  std::map<std::tuple<Id, Ref, Index>, Ref> elements_;
};

}  // namespace tessera::detail
