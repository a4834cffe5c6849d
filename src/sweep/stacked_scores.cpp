// The gradient of a loop is a second loop, which reads what the first has stacked: one slab for each trip.

#include "sweep/residuals.hpp"
#include "sweep/worth.hpp"

namespace tessera::detail {
namespace {

/// The loop of each node that writes a stack, or joins values for one.
std::map<const Node*, const Node*> stack_writers(const Graph& graph, const UseIndex& index) {
  std::map<const Node*, const Node*> loops;
  walk(graph.body, [&](const Node& node) {
    if (!node.is<While>()) return;
    for (const Stack& stack : stacks_read_by_slab(node, graph, index)) {
      loops[stack.write] = &node;
      // A loop that has been partly unrolled stacks several trips at a time.
      const Node* joint = index.producer(origin_of(stack.slab(), graph, index));
      if (joint != nullptr && joint->is<Concatenate>()) loops[joint] = &node;
    }
  });
  return loops;
}

}  // namespace

std::optional<Graph> recompute_stacked_scores(const Graph& graph, const SweepCriteria& criteria) {
  const UseIndex index(graph);
  const std::map<const Node*, const Node*> loops = stack_writers(graph, index);
  if (loops.empty()) return std::nullopt;
  std::map<const Node*, Residuals> residuals;
  for (const ScoreSpace& space : find_score_spaces(graph, index)) {
    std::set<const Node*> writes;
    std::ranges::copy_if(space.readers, std::inserter(writes, writes.end()),
                         [&](const Node* reader) { return loops.contains(reader); });
    const std::optional<Readings> readings = writes.empty() ? std::nullopt : find_readings(space, graph, index, writes);
    if (!readings || !space.returned.empty() ||
        !is_worth_sweeping(space, *readings, /*is_read_again=*/true, graph, criteria))
      continue;
    const Node* loop = loops.at(*writes.begin());
    residuals.try_emplace(loop, loop->regions[1], graph, index).first->second.add(space, *readings);
  }

  // The stacks of scores go, and those of their masks.
  RemadeStacks dropped;
  for (const auto& [loop, own] : residuals) {
    for (const Stack& stack : stacks_read_by_slab(*loop, graph, index)) {
      std::optional<Remaking> remaking = own.remaking_of(stack.slab());
      if (remaking && writes_every_slab(*loop, stack, graph, index))
        dropped.try_emplace(stack.write, *std::move(remaking));
    }
  }
  return dropped.empty() ? std::nullopt : std::optional(restack(graph, dropped));
}

}  // namespace tessera::detail
