#include "graph/expand_products.hpp"
#include "graph/passes.hpp"
#include "graph/rewriter.hpp"

namespace tessera::detail {
namespace {

/// The last block of each group wastes half of its rows on average. A short block uses the group's matrix too little.
int64_t block_rows(int64_t rows, int64_t groups) {
  constexpr int64_t blocks_in_even_group = 2;
  constexpr int64_t fewest = 8;
  constexpr int64_t most = 512;
  const auto wanted = std::bit_floor<std::uint64_t>(rows / (blocks_in_even_group * groups));
  return std::min(rows, std::clamp(static_cast<int64_t>(wanted), fewest, most));
}

/// Each trip takes one block of the rows of one group. Other rows in its window are masked, not multiplied by zero.
class RaggedLoop {
public:
  RaggedLoop(const RaggedDot& op, const Values& operands)
      : op_(op),
        operands_(operands),
        extents_(RaggedDot::extents(types_of(operands))),
        block_(block_rows(extents_[RaggedDot::rows], extents_[RaggedDot::groups])),
        blocks_((maximum(operands[3] - operands[2], 0) + (block_ - 1)) / block_),
        blocks_so_far_(cumulative(blocks_, Reduction::sum, 0)),
        zero_(operands[0].builder().full(i64, 0)) {}

  Value run(bool has_dear_branches) const {
    const Value zeros = zero_.builder().full({op_.dtype, pick(extents_, op_.result())}, 0);
    const int64_t groups = extents_[RaggedDot::groups];
    const int64_t most_trips =
        std::min(extents_[RaggedDot::rows], (extents_[RaggedDot::rows] + groups * (block_ - 1)) / block_);
    const Operand trips = has_dear_branches ? Operand(most_trips) : slab_at(blocks_so_far_, 0, groups - 1);
    const auto body = [&](const Value& trip, const Values& state) {
      return Values{step(convert(trip, i64), state[0])};
    };
    return for_loop(trips, {zeros}, body)[0];
  }

private:
  Value step(const Value& trip, const Value& result) const {
    const Value group = minimum(sum(convert(blocks_so_far_ <= trip, i64), {0}), extents_[RaggedDot::groups] - 1);
    const Value first = take(operands_[2], group) + (trip - take(blocks_so_far_ - blocks_, group)) * block_;
    const Value start = minimum(first, extents_[RaggedDot::rows] - block_);
    const Value places = start + zero_.builder().iota({i64, {block_, 1}});
    const Value is_member = (places >= first) & (places < take(operands_[3], group));
    const auto rows_of = [&](const Value& x) { return dynamic_slice(x, {start, zero_}, {block_, x.extent(1)}); };
    const auto matrix_of = [&](const Value& x) { return slab_at(line_at(x, 0, group), 0, 0); };
    const auto multiply = [&](const Dims& labels, const Value& a, const Value& b) {
      return wide_dot({labels, {1, 2}, {0, 2}, result.dtype(), op_.precision}, a, b);
    };
    if (!op_.sums_rows) {
      const Value product = multiply({0, 1}, rows_of(operands_[0]), matrix_of(operands_[1]));
      return dynamic_update_slice(result, select(is_member, product, rows_of(result)), {start, zero_});
    }
    const Value product =
        multiply({1, 0}, select(is_member, rows_of(operands_[0]), 0), select(is_member, rows_of(operands_[1]), 0));
    return dynamic_update_slice(result, expand_dims(matrix_of(result) + product, 0), {group, zero_, zero_});
  }

  const RaggedDot& op_;
  const Values& operands_;
  Dims extents_;
  int64_t block_;
  Value blocks_;  ///< Of each group.
  Value blocks_so_far_;
  Value zero_;
};

class RaggedExpander final : public Rewriter {
public:
  RaggedExpander(const Graph& graph, bool has_dear_branches) : Rewriter(graph), has_dear_branches_(has_dear_branches) {}

private:
  Values rewrite(const Node& node, const Values& operands) override {
    const auto* op = node.as<RaggedDot>();
    return op != nullptr ? Values{RaggedLoop(*op, operands).run(has_dear_branches_)} : copy(node, operands);
  }

  bool has_dear_branches_;
};

}  // namespace

std::optional<Graph> expand_ragged_dots(const Graph& graph, bool has_dear_branches) {
  if (!has_node(graph, [](const Node& node) { return node.is<RaggedDot>(); })) return std::nullopt;
  return expand(RaggedExpander(graph, has_dear_branches).run());
}

}  // namespace tessera::detail
