#pragma once

#include <tessera/ir/distribution.hpp>
#include <tessera/ir/gradients/residuals.hpp>
#include <tessera/ir/variation.hpp>

namespace tessera::detail {

/// Every device that had a term of a sum gets all of its cotangent.
inline ShardingConstraint for_cotangent(const ShardingConstraint& constraint, bool is_open = false) {
  const Sharding& sharding = constraint.sharding();
  std::vector<DimFreedom> freedom = constraint.freedom();
  for (DimFreedom& dim : freedom) dim.open = dim.open || is_open;
  const auto without_halo = [](const DimSharding& dim) { return DimSharding{dim.axes, dim.offsets}; };
  return {
      {sharding.mesh(), mapped(sharding.dims(), without_halo)}, freedom, is_open ? Axes{} : constraint.replicated()};
}

inline void Constrain::pull_back(Pullback& at) const {
  const Spread mirrored = spread == Spread::forward    ? Spread::backward
                          : spread == Spread::backward ? Spread::forward
                                                       : spread;
  const Constrain alike{for_cotangent(constraint, is_weight(at.draft, at.operand().id())), mirrored};
  at.give(0, [&] { return emit(alike, {at.cotangent()}); });
}

inline void Relocate::pull_back(Pullback& at) const {
  at.give(0, [&] { return at.cotangent(); });
}

/// A value that several devices hold is as many variables, and their cotangents add up to its own.
class ManualPullback {
public:
  ManualPullback(const Manual& op, Pullback& at)
      : op_(op), at_(at), body_(at.node.regions[0]), given_(at.results_with_cotangents()) {
    for (const int64_t n : given_) cotangent_shardings_.push_back(for_cotangent(op.out[n]));
    for (int64_t n = 0; n < std::ssize(op.in); ++n) {
      if (!at.wants(body_.parameters[n])) continue;
      varied_.push_back(n);
      inputs_.push_back({at.operand(n), op.in[n]});
    }
    const std::set<Id> captured = captures(body_);
    for (const Value& source : at.sources()) {
      if (!captured.contains(source.id())) continue;
      outer_.push_back(source);
      inputs_.push_back({source, {Sharding::replicated(op.mesh, source.rank()), open_dims(source.rank())}});
    }
  }

  void run() {
    const RecordedPasses passes = record();
    const Manual both{op_.mesh, op_.axes, joined(op_.in, cotangent_shardings_), {}};
    const Variation variation(at_.draft, both, passes.region());
    const auto own_tiles = [&](Id id) {
      const int64_t rank = at_.draft.type(id).rank();
      return stacked({Sharding::replicated(op_.mesh, rank), open_dims(rank)}, variation.own_axes_of(id));
    };
    const std::vector<ShardingConstraint> residual_shardings = mapped(passes.residuals(), own_tiles);
    const Values residuals = return_residuals(passes, residual_shardings);
    const Values terms = run_backward(passes, variation, residuals, residual_shardings);
    for (std::size_t n = 0; n < inputs_.size(); ++n)
      at_.give(inputs_[n].value, [&] { return sum_over(terms[n], {0}); });
  }

private:
  struct Input {
    Value value;
    ShardingConstraint sharding;
  };

  static std::vector<DimFreedom> open_dims(int64_t rank) { return std::vector(rank, DimFreedom{.open = true}); }
  static Value with_first_dim(const Value& x) { return expand_dims(x, 0); }

  /// With a first dimension that has an element for each device along `axes`.
  ShardingConstraint stacked(const ShardingConstraint& constraint, const Axes& axes) const {
    return {{op_.mesh, joined({DimSharding{axes}}, constraint.sharding().dims())},
            joined({DimFreedom{}}, constraint.freedom())};
  }

  Axes unused_axes(const ShardingConstraint& constraint) const {
    return without(op_.axes, constraint.sharding().used_axes());
  }
  Types tiles_of(const Ids& ids) const { return at_.draft.program.graph.types_of(ids); }

  Values add(const Manual& op, const Values& operands, const Body& body) const {
    const auto tile = [&](int64_t n) { return op.inside(operands[n].type(), op.in[n]); };
    const Types tiles = mapped(sequence(std::ssize(operands)), tile);
    return at_.draft.add(op, operands, {at_.draft.region(tiles, body, Draft::Scope::open)});
  }

  RecordedPasses record() const {
    const auto backward = [&](const RecordedPasses::Forward& forward, Values cotangents) {
      // The devices that return the same tile share its cotangent.
      for (std::size_t n = 0; n < given_.size(); ++n)
        cotangents[n] = cotangents[n] / parts(unused_axes(op_.out[given_[n]]));
      const Values inputs = joined(pick(forward.parameters, varied_), outer_);
      Totals totals;
      pull_back(pick(forward.results, given_), cotangents, inputs, forward.first, totals);
      return totals.of(inputs);
    };
    const Restored around(at_.draft.manuals);
    at_.draft.manuals.push_back(&op_);
    return {
        at_.draft, tiles_of(body_.parameters),  Replay(at_.draft).body_of(body_), tiles_of(pick(body_.results, given_)),
        backward,  sequence(std::ssize(op_.in))};
  }

  Values return_residuals(const RecordedPasses& passes, const std::vector<ShardingConstraint>& shardings) const {
    if (shardings.empty()) return {};
    const auto forward = [&](const Values& tiles) {
      const auto [results, residuals] = passes.run_forward(tiles);
      return joined(results, mapped(residuals, with_first_dim));
    };
    const Manual wider{op_.mesh, op_.axes, op_.in, joined(op_.out, shardings)};
    return at_.draft.extend(at_.node.results[0], [&] { return add(wider, at_.operands(), forward); });
  }

  /// A sum of what all the devices agree on needs no communication.
  std::optional<Value> sum_of_equals(const Node& node, const Value& x, const Variation& variation) const {
    const Collective& op = *node.as<Collective>();
    if (op.kind != Collective::Kind::all_reduce || op.reduction != Reduction::sum) return std::nullopt;
    const std::optional<Axes> axes = axes_of_groups(op_.mesh, op.groups);
    const Axes agreeing = without(op_.axes, variation.own_axes_of(node.operands[0]));
    if (!axes || !is_inexact(x.dtype()) || parts(shared(*axes, agreeing)) != parts(*axes)) return std::nullopt;
    return x * parts(*axes);
  }

  /// For each input, an array whose sum along its first dimension is the cotangent. The partitioner does that sum, so
  /// that it can scatter it, or put it off.
  Values run_backward(const RecordedPasses& passes, const Variation& variation, const Values& residuals,
                      const std::vector<ShardingConstraint>& residual_shardings) const {
    Dims needed = sequence(std::ssize(op_.in));
    std::erase_if(needed, [&](int64_t n) { return !passes.needs_parameter(n); });
    Manual back{op_.mesh, op_.axes, joined(joined(residual_shardings, pick(op_.in, needed)), cotangent_shardings_), {}};
    std::vector<double> scales;
    for (const Id id : passes.backward_results()) {
      const ShardingConstraint& own = inputs_[scales.size()].sharding;
      const Axes copies = unused_axes(for_cotangent(own));
      const Axes differing = shared(copies, variation.own_axes_of(id));
      back.out.push_back(stacked(for_cotangent(own), differing));
      scales.push_back(static_cast<double>(parts(unused_axes(own))) / static_cast<double>(parts(differing)));
    }

    const auto shortcut = [&](const Node& node, const Values& in) {
      return node.is<Collective>() ? sum_of_equals(node, in[0], variation) : std::nullopt;
    };
    const auto backward = [&](const Values& tiles) {
      auto next = tiles.begin();
      const Values own =
          mapped(tiles_of(passes.residuals()), [&](const TensorType& type) { return reshape(*next++, type.shape()); });
      Values arguments(op_.in.size());
      for (const int64_t n : needed) arguments[n] = *next++;
      Values terms = passes.run_backward(arguments, own, {next, tiles.end()}, shortcut);
      for (std::size_t n = 0; n < terms.size(); ++n) terms[n] = with_first_dim(terms[n] * scales[n]);
      return terms;
    };
    const Values cotangents = at_.totals.of(pick(at_.results(), given_));
    return add(back, joined(joined(residuals, pick(at_.operands(), needed)), cotangents), backward);
  }

  const Manual& op_;
  Pullback& at_;
  const Region& body_;
  Dims given_;  ///< The results that have cotangents.
  std::vector<ShardingConstraint> cotangent_shardings_;
  Dims varied_;                ///< The operands that get cotangents.
  Values outer_;               ///< Likewise the values from around the region.
  std::vector<Input> inputs_;  ///< Both of those.
};

inline void Manual::pull_back(Pullback& at) const { ManualPullback(*this, at).run(); }

/// The sum of each group's `g`, on its first device.
inline Value sum_at_first(const std::vector<Dims>& groups, const Value& g) {
  Collective all{.kind = Collective::Kind::all_reduce, .groups = groups};
  Collective firsts{.kind = Collective::Kind::collective_permute};
  const std::vector<const Manual*>& around = g.draft().manuals;
  const Dims devices = around.empty() ? Dims{} : around.back()->mesh.devices();
  std::set<int64_t> others(devices.begin(), devices.end());
  for (const Dims& group : groups) {
    firsts.groups.push_back({group[0], group[0]});
    for (const int64_t device : group) others.erase(device);
  }
  for (const int64_t device : others) all.groups.push_back({device});
  return emit(firsts, {emit(all, {g})});
}

inline void Collective::pull_back(Pullback& at) const {
  if (reduces() && reduction != Reduction::sum) {
    at.go_through([&](const Values& in) {
      const Collective side_by_side{kind == Kind::all_reduce ? Kind::all_gather : Kind::all_to_all, groups,
                                    split_dim < 0 ? -1 : split_dim + 1, 0};
      return Values{reduce(emit(side_by_side, {expand_dims(in[0], 0)}), reduction, {0})};
    });
    return;
  }
  Collective back{kind, groups, concat_dim, split_dim};
  if (kind == Kind::all_gather) back.kind = Kind::reduce_scatter;
  if (kind == Kind::reduce_scatter) back.kind = Kind::all_gather;
  if (kind == Kind::collective_permute) std::ranges::for_each(back.groups, std::ranges::reverse);
  at.give(0, [&] {
    const Value g = at.cotangent();
    if (kind == Kind::collective_broadcast) return sum_at_first(groups, g);
    const Value transposed = emit(back, {g});
    if (const auto along = at.draft.along.find(at.result().id()); along != at.draft.along.end())
      at.draft.along.emplace(transposed.id(), along->second);
    return transposed;
  });
}

}  // namespace tessera::detail
