#include <span>

#include "graph/passes.hpp"

namespace tessera::detail {
namespace {

/// Whether each of its results stands alone, with the operand and the values of regions that have its number.
bool has_separate_results(const Node& node) { return node.is<While, Case, Barrier>(); }

class Liveness {
public:
  Liveness(const Graph& graph, bool keep_annotations)
      : keep_annotations_(keep_annotations), homes_(graph.types.size()), is_live_(graph.types.size()) {
    walk(graph.body, [&](const Node& node) {
      note_home(node, node.results);
      for (const Region& region : node.is<While>() ? std::span(node.regions) : std::span<const Region>{})
        note_home(node, region.parameters);
    });
    need(graph.body.results);
    need_effects(graph.body);
    while (!waiting_.empty()) {
      const Home home = homes_[waiting_.back()];
      waiting_.pop_back();
      if (home.node != nullptr) need_result(*home.node, home.number);
    }
  }

  void prune(Region& region) const {
    std::vector<Node> kept;
    for (Node& node : region.nodes) {
      if (!is_effect(node) && std::ranges::none_of(node.results, [&](Id id) { return is_live_[id]; })) continue;
      if (has_separate_results(node)) drop_dead_results(node);
      for (Region& inner : node.regions) prune(inner);
      kept.push_back(std::move(node));
    }
    region.nodes = std::move(kept);
  }

private:
  struct Home {
    const Node* node = nullptr;
    std::size_t number = 0;
  };

  void note_home(const Node& node, const auto& ids) {
    for (std::size_t n = 0; n < ids.size(); ++n) homes_[ids[n]] = {&node, n};
  }

  bool is_effect(const Node& node) const {
    return (keep_annotations_ && node.is<Constrain, ShardingGroup>()) || has_side_effect(node);
  }

  void need(Id id) {
    if (!is_live_[id]) waiting_.push_back(id);
    is_live_[id] = true;
  }
  void need(const auto& ids) {
    for (const Id id : ids) need(id);
  }
  void need_effects(const Region& region) {
    for (const Node& node : region.nodes) {
      if (is_effect(node)) need_node(node);
    }
  }

  /// What it needs whichever of its results are.
  void need_node(const Node& node) {
    if (!node.regions.empty() && !entered_.insert(&node).second) return;
    if (!node.is<While, Barrier>()) need(node.operands);
    for (const Region& region : node.regions) {
      const bool is_condition = node.is<While>() && &region == node.regions.data();
      if (is_condition || !has_separate_results(node)) need(region.results);
      need_effects(region);
    }
  }

  void need_result(const Node& node, std::size_t n) {
    need_node(node);
    if (!has_separate_results(node)) return;
    need(node.results[n]);
    if (!node.is<Case>()) need(node.operands[n]);
    for (const Region& region : std::span(node.regions).subspan(node.is<While>() ? 1 : 0)) need(region.results[n]);
  }

  void drop_dead_results(Node& node) const {
    Dims live = sequence(std::ssize(node.results));
    std::erase_if(live, [&](int64_t n) { return !is_live_[node.results[n]]; });
    node.results = pick<Id>(node.results, live);
    if (!node.is<Case>()) node.operands = pick<Id>(node.operands, live);
    for (Region& region : node.regions) {
      if (node.is<While>()) region.parameters = pick(region.parameters, live);
      if (node.is<Case>() || &region != node.regions.data()) region.results = pick(region.results, live);
    }
  }

  bool keep_annotations_;
  std::vector<Home> homes_;  ///< Of results, and of the parameters of loops.
  std::vector<bool> is_live_;
  Ids waiting_;
  std::set<const Node*> entered_;
};

}  // namespace

void remove_dead_nodes(Graph& graph, bool keep_annotations) { Liveness(graph, keep_annotations).prune(graph.body); }

}  // namespace tessera::detail
