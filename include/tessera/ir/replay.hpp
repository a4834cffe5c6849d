#pragma once

#include <tessera/ir/loops.hpp>

namespace tessera::detail {

/// Adds copies of nodes to a draft. They come from that draft, or from another graph.
class Replay {
public:
  explicit Replay(Draft& draft) : Replay(draft, draft.program.graph) {}
  Replay(Draft& draft, const Graph& source) : draft_(draft), source_(source) {}

  /// For nodes that run a second time: their custom calls are kept only for their results.
  static Replay repeating(Draft& draft) {
    Replay replay(draft);
    replay.has_effects_ = false;
    return replay;
  }

  void bind(const Ids& ids, const Values& values) {
    for (std::size_t n = 0; n < ids.size(); ++n) values_[ids[n]] = values[n];
  }
  /// Whether it has a copy that is in scope.
  bool has(Id id) const { return values_.contains(id) && draft_.in_scope(values_.at(id).id()); }
  /// A value that has no copy stands for itself.
  Values copies_of(const Ids& ids) const {
    return mapped(ids, [&](Id id) { return values_.contains(id) ? values_.at(id) : draft_.value(id); });
  }

  Values run(const Region& region, const Values& arguments) {
    bind(region.parameters, arguments);
    for (const Node& node : region.nodes) run(node);
    return copies_of(region.results);
  }
  Body body_of(const Region& region) {
    return [this, &region](const Values& arguments) { return run(region, arguments); };
  }

  void run(const Node& node) {
    const Restored around(draft_.location);
    draft_.location = node.location;
    const Draft::Scope scope = node.has_control_flow() ? Draft::Scope::open : Draft::Scope::closed;
    std::vector<Region> regions = mapped(node.regions, [&](const Region& region) {
      return draft_.region(source_.types_of(region.parameters), body_of(region), scope);
    });
    const Values operands = copies_of(node.operands);
    const bool may_find_trips = node.is<While>() && !node.as<While>()->trips;
    const Values results = may_find_trips ? add_loop(draft_, operands, std::move(regions))
                                          : draft_.add(op_of(node), operands, std::move(regions));
    bind(node.results, results);
    if (&source_ == &draft_.program.graph && !results.empty() && draft_.along.contains(node.results[0]))
      draft_.along.emplace(results[0].id(), draft_.along.at(node.results[0]));
  }

private:
  Op op_of(const Node& node) const {
    if (has_effects_ || !node.is<CustomCall>()) return node.op;
    CustomCall call = *node.as<CustomCall>();
    call.options.has_side_effect = false;
    return call;
  }

  Draft& draft_;
  const Graph& source_;
  std::unordered_map<Id, Value> values_;
  bool has_effects_ = true;
};

}  // namespace tessera::detail
