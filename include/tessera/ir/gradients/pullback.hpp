#pragma once

// The backward pass: it goes through a tape from its end, and has each op's rule pass the cotangents on.

#include <tessera/ir/gradients/shifts.hpp>
#include <tessera/ir/gradients/totals.hpp>
#include <tessera/ir/primitives.hpp>
#include <tessera/ir/replay.hpp>

namespace tessera::detail {

inline Ids ids_of(const Values& values) { return mapped(values, &Value::id); }

/// As `sum`, with no reduction if there is one term.
inline Value sum_over(const Value& x, const Dims& dims) {
  return product(pick(x.shape(), dims)) == 1 ? reshape(x, pick(x.shape(), other_dims(x.rank(), dims))) : sum(x, dims);
}

/// Adds to the totals of `inputs` what they get of the outputs' `cotangents`, through the values from `first` on.
inline void pull_back(const Values& outputs, const Values& cotangents, const Values& inputs, Id first, Totals& totals);

/// One node in the backward pass, as its rule sees it.
class Pullback {
public:
  Pullback(Draft& draft, const Tape& tape, Totals& totals, const Node& node)
      : draft(draft), builder(draft), totals(totals), node(node), tape_(tape) {}

  Value operand(std::size_t n = 0) const { return draft.value(node.operands[n]); }
  Value result(std::size_t n = 0) const { return draft.value(node.results[n]); }
  Values operands() const { return draft.values(node.operands); }
  Values results() const { return draft.values(node.results); }
  /// Of a result.
  Value cotangent(std::size_t n = 0) const { return totals.of(result(n)); }
  /// The numbers of the results that have been given one.
  Dims results_with_cotangents() const {
    Dims numbers = sequence(std::ssize(node.results));
    std::erase_if(numbers, [&](int64_t n) { return !totals.has(result(n)); });
    return numbers;
  }
  /// The Reduction that its first region is, if that is a plain one.
  std::optional<Reduction> reduction() const { return draft.program.graph.reduction_of(node.regions[0]); }

  bool wants(Id id) const { return tape_.is_active(id); }
  bool wants(const Value& x) const { return wants(x.id()); }
  /// Those of its operands, and of the values that its regions use from around it, that it owes a cotangent.
  Values sources() const { return draft.values(tape_.sources_of(node)); }

  /// The operands of `fn`, if that makes `x` and a rule may pass over `x` to give them their cotangents itself.
  Values operands_of(Fn fn, const Value& x) const {
    const auto [op, operands] = draft.definition<Elementwise>(x);
    return op != nullptr && op->fn == fn && !tape_.is_input(x.id()) ? operands : Values{};
  }

  /// Gives `x` a cotangent, which is only made if that is wanted.
  void give(const Value& x, const std::function<Value()>& cotangent) {
    if (wants(x)) totals.add(x, cotangent());
  }
  void give(std::size_t n, const std::function<Value()>& cotangent) { give(operand(n), cotangent); }

  /// Takes the gradient of `equivalent`, which makes the results from the operands by simpler ops.
  void go_through(const Body& equivalent) {
    const Id first = draft.next_id();
    const Dims given = results_with_cotangents();
    const Values outputs = pick(equivalent(operands()), given);
    pull_back(outputs, totals.of(pick(results(), given)), sources(), first, totals);
  }

  Draft& draft;
  const Builder builder;
  Totals& totals;
  const Node& node;

private:
  const Tape& tape_;
};

template <Operation T>
void apply_rule(const T& op, Pullback& at) {
  if constexpr (HasGradientRule<T>) op.pull_back(at);
  else if constexpr (std::is_same_v<T, CustomCall>)
    throw Unsupported("custom call {} has no gradient; {}", op.target, T::no_gradient);
  else throw Unsupported("{} has no gradient; {}", T::name, T::no_gradient);
}

inline void pull_back(const Values& outputs, const Values& cotangents, const Values& inputs, Id first, Totals& totals) {
  if (outputs.empty()) return;
  Draft& draft = outputs[0].draft();
  // A new op counts as written where the one is whose gradient it serves.
  const Restored location(draft.location);
  const Restored follows_callers(draft.follows_callers);
  draft.follows_callers = false;

  Tape tape(draft, ids_of(outputs), ids_of(inputs), first);
  for (const Id shift : ShiftFollower(draft, tape, ids_of(outputs)).idle_shifts()) tape.leave_out(shift);
  for (std::size_t n = 0; n < outputs.size(); ++n) {
    if (tape.is_active(outputs[n].id())) totals.add(outputs[n], cotangents[n]);
  }
  for (auto node = tape.nodes().rbegin(); node != tape.nodes().rend(); ++node) {
    Pullback pullback(draft, tape, totals, *node);
    if (pullback.results_with_cotangents().empty() || pullback.sources().empty()) continue;
    draft.location = node->location;
    at(node->location, [&] { node->op.visit([&](const auto& op) { apply_rule(op, pullback); }); });
  }
}

}  // namespace tessera::detail
