// A partial sum is reduced where it is first needed whole. For the gradient of split weights that is the optimizer, and
// until then each device would keep its part of the whole gradient of every layer.

#include "graph/use_index.hpp"
#include "spmd/passes.hpp"

namespace tessera::detail {
namespace {

bool shrinks(const Node& node, const Types& types) {
  return node.is<Communicate>() && node.operands.size() == 1 &&
         types[node.results[0]].bytes() < types[node.operands[0]].bytes();
}

void reduce_early(Region& region, const Types& types, const UseIndex& index) {
  // Each node runs in its own turn, or right after the node with that turn.
  std::unordered_map<const Node*, std::size_t> turns;
  for (Node& node : region.nodes) {
    for (Region& inner : node.regions) reduce_early(inner, types, index);
    turns.emplace(&node, turns.size());
    std::vector<const Node*> chain;
    for (const Node* link = shrinks(node, types) ? &node : nullptr; link != nullptr;) {
      chain.push_back(link);
      const Id source = link->operands[0];
      link = index.uses(source) == 1 && turns.contains(index.producer(source)) ? index.producer(source) : nullptr;
      if (link == nullptr || link->is<View, Reshape>()) continue;
      for (const Node* moved : chain) turns[moved] = turns.at(link);
      break;
    }
  }
  Dims order = sequence(std::ssize(region.nodes));
  std::ranges::stable_sort(order, {}, [&](int64_t n) { return turns.at(&region.nodes[n]); });
  region.nodes = mapped(order, [&](int64_t n) { return std::move(region.nodes[n]); });
}

}  // namespace

void reduce_early(Graph& graph) { reduce_early(graph.body, graph.types, UseIndex(graph)); }

}  // namespace tessera::detail
