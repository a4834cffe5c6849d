#pragma once

#include <tessera/ir/control.hpp>
#include <tessera/ir/gradients/residuals.hpp>

namespace tessera::detail {

class LoopPullback {
public:
  LoopPullback(Pullback& at, int64_t trips) : at_(at), body_(at.node.regions[1]), trips_(trips) {
    const Values initial = at.operands();
    const TripCounter counters(at.draft, initial, at.node.regions[0], body_);
    std::set<Id> outer = captures(body_);
    for (int64_t n = 0; n < std::ssize(initial); ++n) {
      if (body_.results[n] == body_.parameters[n]) {
        if (at.wants(body_.parameters[n])) outer.insert(initial[n].id());
        continue;
      }
      const std::optional<Number> step = initial[n].rank() == 0 ? counters.step_of(n) : std::nullopt;
      if (step && std::abs(*step) <= INT32_MAX) steps_.emplace(moving_.size(), static_cast<int64_t>(*step));
      if (at.wants(body_.parameters[n]) || at.wants(body_.results[n])) varied_.push_back(std::ssize(moving_));
      moving_.push_back(n);
    }
    for (const Value& source : at.sources()) {
      if (outer.contains(source.id())) outer_.push_back(source);
    }
  }

  void run() {
    const Dims carried = pick(moving_, varied_);
    const Values state = joined(at_.totals.of(pick(at_.results(), carried)), at_.totals.of(outer_));
    if (trips_ > 0 && !state.empty()) {
      const RecordedPasses passes = record(types_of(state));
      const Values after = run_backward(passes, stack_residuals(passes), state);
      at_.totals.set(outer_, {after.begin() + std::ssize(carried), after.end()});
      for (std::size_t n = 0; n < carried.size(); ++n) at_.give(carried[n], [&] { return after[n]; });
    }
    for (const int64_t n : without(at_.results_with_cotangents(), trips_ > 0 ? carried : Dims{})) {
      if (trips_ == 0 || !contains(moving_, n)) at_.give(n, [&] { return at_.cotangent(n); });
    }
  }

private:
  /// `all`, with these in the places of the states that change.
  Values with_moving(Values all, const Values& moving) const {
    for (std::size_t n = 0; n < moving_.size(); ++n) all[moving_[n]] = moving[n];
    return all;
  }

  /// The state of the backward pass is the cotangents of the varied states, and then the totals of the outer values.
  RecordedPasses record(const Types& backward_state) const {
    const auto forward = [&](const Values& moving) {
      return pick(Replay(at_.draft).run(body_, with_moving(at_.operands(), moving)), moving_);
    };
    const auto backward = [&](const RecordedPasses::Forward& trip, const Values& state) {
      const Values inputs = joined(pick(trip.parameters, varied_), outer_);
      Totals totals;
      totals.set(outer_, {state.begin() + std::ssize(varied_), state.end()});
      pull_back(pick(trip.results, varied_), state, inputs, trip.first, totals);
      return totals.of(inputs);
    };
    const Dims counters = mapped(steps_, [](const auto& step) { return step.first; });
    return {at_.draft, types_of(pick(at_.operands(), moving_)), forward, backward_state, backward, counters};
  }

  static IndexingDims slab_of(const Value& stack) {
    return {.window_dims = sequence(stack.rank()), .indexed_dims = {0}};
  }

  /// Gives the loop a counter, and a stack for each residual.
  Values stack_residuals(const RecordedPasses& passes) const {
    if (passes.residuals().empty()) return {};
    const int64_t counter = std::ssize(at_.node.operands);
    const auto condition = [&](const Values& state) { return Replay(at_.draft).run(at_.node.regions[0], state); };
    const auto trip = [&](const Values& state) {
      const auto [moved, residuals] = passes.run_forward(pick(state, moving_));
      Values next = with_moving(state, moved);
      next[counter] = state[counter] + 1;
      for (std::size_t n = 0; n < residuals.size(); ++n) {
        Value& stack = next[counter + 1 + n];
        stack = scatter(stack, expand_dims(state[counter], 0), expand_dims(residuals[n], 0), slab_of(stack));
      }
      return next;
    };
    const Values more = at_.draft.extend(at_.node.results[0], [&] {
      Values initial = joined(at_.operands(), {at_.builder.full(counter_type(trips_), 0)});
      for (const TensorType& slab : at_.draft.program.graph.types_of(passes.residuals()))
        initial.push_back(at_.builder.full_of_bits(slab.with_shape(joined({trips_}, slab.shape())), 0));
      const auto record = [&](const Body& body) {
        return at_.draft.region(types_of(initial), body, Draft::Scope::open);
      };
      return at_.draft.add(at_.node.op, initial, {record(condition), record(trip)});
    });
    return {more.begin() + 1, more.end()};
  }

  Values run_backward(const RecordedPasses& passes, const Values& stacks, const Values& initial) const {
    return for_loop(trips_, initial, [&](const Value& done, const Values& state) {
      const Value trip = (trips_ - 1) - done;
      Values counters = pick(at_.operands(), moving_);
      for (const auto& [n, step] : steps_)
        counters[n] = convert(convert(counters[n], i64) + convert(trip, i64) * step, counters[n].dtype());
      const Values residuals = mapped(stacks, [&](const Value& stack) {
        const Dims slab = pick(stack.shape(), other_dims(stack.rank(), {0}));
        return reshape(gather(stack, expand_dims(trip, 0), slab_of(stack), joined({1}, slab)), slab);
      });
      return passes.run_backward(counters, residuals, state);
    });
  }

  Pullback& at_;
  const Region& body_;
  int64_t trips_;
  Dims moving_;                       ///< The states that change.
  Dims varied_;                       ///< The places among them of those that have cotangents.
  std::map<int64_t, int64_t> steps_;  ///< Of counters, by such places.
  Values outer_;                      ///< What every trip uses, and owes a cotangent.
};

inline void While::pull_back(Pullback& at) const {
  if (!trips)
    throw Unsupported(
        "a while loop has a gradient only if its count is known; count from a constant to a constant, pass its "
        "results through stop_gradient, or export the result of jax.grad");
  LoopPullback(at, *trips).run();
}

inline void Case::pull_back(Pullback& at) const {
  const Dims given = at.results_with_cotangents();
  const Values outer = at.sources();
  const Values arguments = joined(at.totals.of(pick(at.results(), given)), at.totals.of(outer));
  const auto backward = [&](const RecordedPasses::Forward& branch, const Values& own) {
    Totals totals;
    totals.set(outer, {own.begin() + std::ssize(given), own.end()});
    detail::pull_back(pick(branch.results, given), own, outer, branch.first, totals);
    return totals.of(outer);
  };
  std::vector<RecordedPasses> branches;
  for (const Region& branch : at.node.regions)
    branches.emplace_back(at.draft, Types{}, Replay(at.draft).body_of(branch), types_of(arguments), backward);

  // The branches share the new results that have the same type.
  Types slots;
  std::vector<Dims> slots_of(branches.size());
  for (std::size_t n = 0; n < branches.size(); ++n) {
    for (const TensorType& type : at.draft.program.graph.types_of(branches[n].residuals())) {
      int64_t slot = 0;
      while (slot < std::ssize(slots) && (slots[slot] != type || contains(slots_of[n], slot))) ++slot;
      if (slot == std::ssize(slots)) slots.push_back(type);
      slots_of[n].push_back(slot);
    }
  }
  const auto choose = [&](const std::function<Values(std::size_t)>& branch) {
    const auto numbered = [&](int64_t n) -> Branch { return [&branch, n] { return branch(n); }; };
    return switch_case(at.operand(), mapped(sequence(std::ssize(branches)), numbered));
  };
  const auto forward = [&](std::size_t n) {
    const auto [results, residuals] = branches[n].run_forward({});
    Values filled = mapped(slots, [&](const TensorType& type) { return at.builder.full_of_bits(type, 0); });
    for (std::size_t k = 0; k < residuals.size(); ++k) filled[slots_of[n][k]] = residuals[k];
    return joined(results, filled);
  };
  const Values kept = slots.empty() ? Values{} : at.draft.extend(at.node.results[0], [&] { return choose(forward); });
  at.totals.set(
      outer, choose([&](std::size_t n) { return branches[n].run_backward({}, pick(kept, slots_of[n]), arguments); }));
}

inline void Barrier::pull_back(Pullback& at) const {
  const Dims given = at.results_with_cotangents();
  const Values cotangents = optimization_barrier(at.totals.of(pick(at.results(), given)));
  for (std::size_t n = 0; n < given.size(); ++n) at.give(given[n], [&] { return cotangents[n]; });
}

}  // namespace tessera::detail
