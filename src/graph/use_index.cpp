#include "graph/use_index.hpp"

namespace tessera::detail {

UseIndex::UseIndex(const Graph& graph)
    : producers_(graph.types.size()), first_users_(graph.types.size() + 1), returns_(graph.types.size()) {
  for (const Id id : graph.body.results) ++returns_[id];
  walk(graph.body, [&](const Node& node) {
    for (const Id id : node.results) producers_[id] = &node;
    for (const Id id : node.operands) ++first_users_[id + 1];
    for (const Region& region : node.regions) {
      for (const Id id : region.results) ++returns_[id];
    }
  });
  std::partial_sum(first_users_.begin(), first_users_.end(), first_users_.begin());

  users_.resize(first_users_.back());
  std::vector<std::int32_t> next = first_users_;
  walk(graph.body, [&](const Node& node) {
    for (const Id id : node.operands) users_[next[id]++] = &node;
  });
}

std::set<Id> captures(const Region& region) {
  std::set<Id> used(region.results.begin(), region.results.end());
  Ids defined = region.parameters;
  walk(region, [&](const Node& node) {
    used.insert(node.operands.begin(), node.operands.end());
    defined.insert(defined.end(), node.results.begin(), node.results.end());
    for (const Region& inner : node.regions) {
      used.insert(inner.results.begin(), inner.results.end());
      defined.insert(defined.end(), inner.parameters.begin(), inner.parameters.end());
    }
  });
  for (const Id id : defined) used.erase(id);
  return used;
}

}  // namespace tessera::detail
