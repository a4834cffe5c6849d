// The gradient of a manual region is a second one, to which each device's residuals pass as they are.

#include "graph/rewriter.hpp"
#include "sweep/residuals.hpp"
#include "sweep/worth.hpp"

namespace tessera::detail {
namespace {

/// Under it, each device keeps its own `x`, with a first dimension added.
ShardingConstraint own_tiles(const Manual& op, int64_t rank) {
  std::vector<DimSharding> dims(rank + 1);
  dims[0].axes = op.axes;
  return ShardingConstraint({op.mesh, dims}, std::vector(dims.size(), DimFreedom{.open = true}));
}

class ManualRewriter final : public Rewriter {
public:
  ManualRewriter(const Graph& graph, const SweepCriteria& criteria) : Rewriter(graph) {
    std::map<Id, const Node*> regions;  // That return each value.
    walk(graph.body, [&](const Node& node) {
      for (const Id id : node.is<Manual>() ? node.regions[0].results : Ids{}) regions[id] = &node;
    });
    if (regions.empty()) return;
    for (const ScoreSpace& space : find_score_spaces(graph, use_index())) {
      if (space.returned.empty() || !regions.contains(space.returned[0])) continue;
      const std::optional<Readings> readings = find_readings(space, graph, use_index());
      if (readings && is_worth_sweeping(space, *readings, /*is_read_again=*/true, graph, criteria))
        plan(*regions.at(space.returned[0]), space, *readings);
    }
  }

  bool has_found_any() const { return !remakings_.empty(); }

private:
  /// Whether only regions like its own take result `n`, each device the tile that it returned.
  bool stays_on_devices(const Node& node, std::size_t n) const {
    const Manual& op = *node.as<Manual>();
    const Id id = node.results[n];
    const auto takes_own_tile = [&](const Node* user) {
      const auto* other = user->as<Manual>();
      if (other == nullptr || other->mesh != op.mesh || other->axes != op.axes ||
          std::ranges::count(user->operands, id) != 1)
        return false;
      return other->in[index_of(user->operands, id)].sharding() == op.out[n].sharding();
    };
    return op.out[n].sharding().unreduced().empty() &&
           use_index().uses(id) == std::ranges::count_if(use_index().users(id), takes_own_tile);
  }

  void plan(const Node& node, const ScoreSpace& space, const Readings& readings) {
    const Region& body = node.regions[0];
    Residuals residuals(body, source(), use_index());
    residuals.add(space, readings);
    for (std::size_t n = 0; n < node.results.size(); ++n) {
      if (!stays_on_devices(node, n)) continue;
      std::optional<Remaking> remaking = residuals.remaking_of(body.results[n]);
      if (remaking) remakings_.try_emplace(node.results[n], *std::move(remaking));
    }
  }

  /// The inner values of those of `ids` that are made again.
  Ids sources_of(const Ids& ids) const {
    std::set<Id> sources;
    for (const Id id : ids) {
      if (remakings_.contains(id)) sources.insert(remakings_.at(id).inner.begin(), remakings_.at(id).inner.end());
    }
    return {sources.begin(), sources.end()};
  }
  Dims kept_of(const Ids& ids) const {
    Dims kept = sequence(std::ssize(ids));
    std::erase_if(kept, [&](int64_t n) { return remakings_.contains(ids[n]); });
    return kept;
  }

  /// The arguments of the region as it was, from the `tiles` of the operands that it keeps and then of the `taken`.
  Values old_arguments(const Node& node, const Values& tiles, const Ids& taken) {
    const Dims kept = kept_of(node.operands);
    const auto value_of = [&](Id id) {
      const int64_t place = index_of(taken, id);
      return place < 0 ? rewritten(id) : reshape(tiles[kept.size() + place], source().types[id].shape());
    };
    Replay replay(draft(), source());
    return mapped(sequence(std::ssize(node.operands)), [&](int64_t n) {
      return contains(kept, n) ? tiles[index_of(kept, n)] : remade(remakings_.at(node.operands[n]), replay, value_of);
    });
  }

  Values rewrite(const Node& node, const Values& old_operands) override {
    if (!node.is<Manual>()) return copy(node, old_operands);
    Manual op = *node.as<Manual>();
    const Ids taken = sources_of(node.operands);
    const Ids given = sources_of(node.results);
    const Dims kept = kept_of(node.results);
    Values operands = pick(old_operands, kept_of(node.operands));
    op.in = pick(op.in, kept_of(node.operands));
    op.out = pick(op.out, kept);
    for (const Id id : taken) {
      operands.push_back(passed_.at(id));
      op.in.push_back(own_tiles(op, source().types[id].rank()));
    }
    for (const Id id : given) op.out.push_back(own_tiles(op, source().types[id].rank()));

    const auto body = [&](const Values& tiles) {
      const Values results = pick(inline_region(node.regions[0], old_arguments(node, tiles, taken)), kept);
      return joined(results, mapped(given, [&](Id id) { return expand_dims(rewritten(id), 0); }));
    };
    const Types tiles =
        mapped(sequence(std::ssize(operands)), [&](int64_t n) { return op.inside(operands[n].type(), op.in[n]); });
    const Values results = draft().add(op, operands, {draft().region(tiles, body, Draft::Scope::open)});
    Values old_results(node.results.size());
    for (std::size_t n = 0; n < kept.size(); ++n) old_results[kept[n]] = results[n];
    for (std::size_t n = 0; n < given.size(); ++n) passed_[given[n]] = results[kept.size() + n];
    return old_results;
  }

  std::map<Id, Remaking> remakings_;  ///< Of results.
  std::map<Id, Value> passed_;        ///< The result that each inner value has become.
};

}  // namespace

std::optional<Graph> recompute_returned_scores(const Graph& graph, const SweepCriteria& criteria) {
  ManualRewriter rewriter(graph, criteria);
  return rewriter.has_found_any() ? std::optional(rewriter.run()) : std::nullopt;
}

}  // namespace tessera::detail
