#pragma once

#include <tessera/ir/draft.hpp>

namespace tessera::detail {

/// The axes of `mesh` along which `groups` run, unless they follow none.
inline std::optional<Axes> axes_of_groups(const Mesh& mesh, const std::vector<Dims>& groups) {
  const auto sorted_positions = [&](const Dims& group) {
    Dims positions = mapped(group, [&](int64_t device) { return mesh.position(device).value_or(-1); });
    std::ranges::sort(positions);
    return positions;
  };
  std::vector<Dims> given = mapped(groups, sorted_positions);
  std::ranges::sort(given);
  const Dims& first = given.at(0);
  Axes axes;
  for (int64_t step = 1; step < std::ssize(first); step *= axes.front().size) {
    Axis axis{first[step], 2};
    while (step * axis.size < std::ssize(first) && first[step * axis.size] == axis.stride * axis.size) ++axis.size;
    if (axis.stride < 1 || mesh.size() % (axis.stride * axis.size) != 0 || !independent(axis, axes))
      return std::nullopt;
    axes.insert(axes.begin(), axis);
  }
  std::vector<Dims> regular = mapped(groups_along(mesh, axes), sorted_positions);
  std::ranges::sort(regular);
  return regular == given ? std::optional(axes) : std::nullopt;
}

/// Finds the axes along which the values of a manual region may differ from device to device.
class Variation {
public:
  Variation(const Draft& draft, const Manual& op, const Region& body) : draft_(draft), op_(op), body_(body) {
    enter(op, body, {});
  }

  /// Of the region's own axes.
  Axes own_axes_of(Id id) const { return without(op_.axes, without(op_.axes, of(id))); }

  /// Throws if a result may differ along a manual axis that its sharding says nothing about.
  void check_results() const {
    for (std::size_t n = 0; n < std::min(op_.out.size(), body_.results.size()); ++n) {
      const Axes unsaid = without(own_axes_of(body_.results[n]), op_.out[n].sharding().used_axes());
      require(unsaid.empty(),
              "manual_computation: result {} may differ along {}, but its sharding {} says that it does not; reduce or "
              "gather it along that axis, or vouch for it with check_replication = false",
              n, braced_names(op_.mesh, unsaid), op_.out[n].spec());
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
      else if (node.is<Case, Recompute>()) visit_branches(node);
      else if (const auto* nested = node.as<Manual>()) visit_nested(node, *nested);
      else if (const auto* collective = node.as<Collective>()) visit_collective(node, *collective);
      else visit_op(node);
    }
  }

  Axes all_axes() const { return merged({{1, op_.mesh.size()}}); }

  void visit_collective(const Node& node, const Collective& op) {
    const Id result = node.results[0];
    const auto noted = draft_.along.find(result);
    std::optional<Axes> axes;
    if (noted != draft_.along.end()) axes = noted->second;
    else if (op.kind != Collective::Kind::collective_permute) axes = axes_of_groups(op_.mesh, op.groups);
    if (!axes) add(result, all_axes());
    else if (op.gives_all_the_same()) add(result, without(of(node.operands[0]), *axes));
    else add(result, united(of(node.operands[0]), *axes));
  }

  void visit_op(const Node& node) {
    const bool passes_on = node.is<Barrier, KnownGradient, OwnGradient>();
    for (std::size_t n = 0; n < node.results.size(); ++n) {
      const Id result = node.results[n];
      if (draft_.along.contains(result)) add(result, draft_.along.at(result));
      else if (node.is<DeviceIndex>()) add(result, all_axes());
      else
        for (const Id operand : passes_on ? NodeIds({node.operands[n]}) : node.operands) add(result, of(operand));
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
        for (const Id index : node.operands) add(node.results[n], of(index));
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
  const Manual& op_;
  const Region& body_;
  std::unordered_map<Id, Axes> axes_;
};

}  // namespace tessera::detail
