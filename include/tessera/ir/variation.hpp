#pragma once

#include <tessera/ir/draft.hpp>

namespace tessera::detail {

/// Finds the axes along which the values of a manual region may differ from device to device.
class Variation {
public:
  explicit Variation(const Draft& draft) : draft_(draft) {}

  /// Throws if a result may differ along a manual axis that its sharding says nothing about.
  void check(const Manual& op, const Region& body) {
    enter(op, body, {});
    for (std::size_t n = 0; n < std::min(op.out.size(), body.results.size()); ++n) {
      const Axes unsaid = without(shared(op.axes, of(body.results[n])), op.out[n].sharding().used_axes());
      require(unsaid.empty(),
              "manual_computation: result {} may differ along {}, but its sharding {} says that it does not; reduce or "
              "gather it along that axis, or vouch for it with check_replication = false",
              n, braced_names(op.mesh, unsaid), op.out[n].spec());
    }
  }

private:
  Axes of(Id id) const { return axes_.contains(id) ? axes_.at(id) : Axes{}; }

  /// Returns whether any of `more` is new.
  bool add(Id id, const Axes& more) {
    if (without(more, of(id)).empty()) return false;
    axes_[id] = united(of(id), more);
    return true;
  }

  void enter(const Manual& op, const Region& body, const Ids& operands) {
    for (std::size_t n = 0; n < body.parameters.size(); ++n) {
      add(body.parameters[n], shared(op.axes, op.in[n].sharding().used_axes()));
      if (!operands.empty()) add(body.parameters[n], of(operands[n]));
    }
    visit(body);
  }

  void visit(const Region& region) {
    for (const Node& node : region.nodes) {
      if (node.is<While>()) visit_loop(node);
      else if (node.is<Case>()) visit_branches(node);
      else if (const auto* nested = node.as<Manual>()) visit_nested(node, *nested);
      else visit_op(node);
    }
  }

  void visit_op(const Node& node) {
    for (std::size_t n = 0; n < node.results.size(); ++n) {
      const Id result = node.results[n];
      const auto along = draft_.along.find(result);
      const auto* collective = node.as<Collective>();
      if (collective != nullptr && collective->gives_all_the_same()) {
        add(result, without(of(node.operands[0]), along->second));
        continue;
      }
      if (along != draft_.along.end()) add(result, along->second);
      for (const Id operand : node.is<Barrier>() ? NodeIds({node.operands[n]}) : node.operands)
        add(result, of(operand));
    }
  }

  /// Devices that disagree on the condition take different numbers of trips.
  void visit_loop(const Node& node) {
    const Region& condition = node.regions[0];
    const Region& body = node.regions[1];
    for (bool grew = true; grew;) {
      for (std::size_t n = 0; n < node.results.size(); ++n) {
        add(node.results[n], of(node.operands[n]));
        add(condition.parameters[n], of(node.results[n]));
        add(body.parameters[n], of(node.results[n]));
      }
      visit(condition);
      visit(body);
      grew = false;
      for (std::size_t n = 0; n < node.results.size(); ++n) {
        if (body.results[n] == body.parameters[n]) continue;
        grew |= add(node.results[n], of(body.results[n]));
        grew |= add(node.results[n], of(condition.results[0]));
      }
    }
  }

  void visit_branches(const Node& node) {
    for (const Region& branch : node.regions) {
      visit(branch);
      for (std::size_t n = 0; n < node.results.size(); ++n) {
        add(node.results[n], of(node.operands[0]));
        add(node.results[n], of(branch.results[n]));
      }
    }
  }

  void visit_nested(const Node& node, const Manual& op) {
    const Region& body = node.regions[0];
    enter(op, body, node.operands);
    for (std::size_t n = 0; n < node.results.size(); ++n) add(node.results[n], without(of(body.results[n]), op.axes));
  }

  const Draft& draft_;
  std::unordered_map<Id, Axes> axes_;
};

}  // namespace tessera::detail
