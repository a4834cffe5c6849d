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

}  // namespace tessera::detail
