#pragma once

// Loops whose number of trips is known. One rule finds them for the builder, the importer and the simplifier.

#include <tessera/ir/draft.hpp>

namespace tessera::detail {

/// The trips of a loop that goes on while `counter comparison bound`, if it ends before its counter wraps around.
inline std::optional<int64_t> count_trips(DType dtype, Number first, Number step, Fn comparison, Number bound) {
  if (comparison == Fn::le) return count_trips(dtype, first, step, Fn::lt, bound + 1);
  if (comparison == Fn::ge) return count_trips(dtype, first, step, Fn::gt, bound - 1);
  const Number distance = bound - first;
  const bool ends_at_once = comparison == Fn::lt ? distance <= 0 : comparison == Fn::gt ? distance >= 0 : distance == 0;
  if (ends_at_once) return 0;
  if (step == 0 || (step > 0) != (distance > 0) || std::abs(distance) > limits::elements) return std::nullopt;
  const Number trips = std::ceil(distance / step);
  const Number last = first + trips * step;
  if (!is_value_of(dtype, last) || (comparison == Fn::ne && last != bound)) return std::nullopt;
  return static_cast<int64_t>(trips);
}

/// Looks for a state that starts at a constant, moves by a constant, and is compared with one.
class TripCounter {
public:
  TripCounter(const Draft& draft, const Values& initial, const Region& condition, const Region& body)
      : draft_(draft), initial_(initial), condition_(condition), body_(body) {}

  std::optional<int64_t> trips() const {
    const auto is_plain = [](const Node& node) { return node.is<Elementwise, Constant, Constrain>(); };
    if (condition_.results.size() != 1 || body_.results.size() != initial_.size()) return std::nullopt;
    if (!std::all_of(condition_.nodes.begin(), condition_.nodes.end(), is_plain)) return std::nullopt;
    const auto [fn, sides] = function_for(condition_, condition_.results[0]);
    if (!is_comparison(fn) || fn == Fn::eq) return std::nullopt;
    const std::optional<int64_t> as_written = trips_of(sides[0], fn, sides[1]);
    return as_written ? as_written : trips_of(sides[1], mirrored(fn), sides[0]);
  }

  /// The constant that each trip adds to an integer scalar of the state, if it does.
  std::optional<Number> step_of(int64_t state) const {
    const Id counter = body_.parameters[state];
    const auto [fn, terms] = function_for(body_, body_.results[state]);
    if (fn == Fn::add && contains(terms, counter)) return constant(body_, terms[terms[0] == counter ? 1 : 0]);
    if (fn != Fn::subtract || terms[0] != counter) return std::nullopt;
    const std::optional<Number> down = constant(body_, terms[1]);
    return down ? std::optional(-*down) : std::nullopt;
  }

private:
  static Fn mirrored(Fn comparison) {
    switch (comparison) {
      case Fn::lt: return Fn::gt;
      case Fn::le: return Fn::ge;
      case Fn::gt: return Fn::lt;
      case Fn::ge: return Fn::le;
      default: return comparison;
    }
  }

  static const Node* producer_in(const Region& region, Id id) {
    const auto found = std::ranges::find_if(region.nodes, [&](const Node& node) { return contains(node.results, id); });
    return found == region.nodes.end() ? nullptr : &*found;
  }

  /// JAX constrains even counters, where only some axes are manual.
  static Id unconstrained(const Region& region, Id id) {
    const Node* node = producer_in(region, id);
    return node != nullptr && node->is<Constrain>() ? unconstrained(region, node->operands[0]) : id;
  }

  /// The function that makes `id` in `region`, with its operands; or `select`, which no rule here looks at.
  static std::pair<Fn, Ids> function_for(const Region& region, Id id) {
    const Node* node = producer_in(region, unconstrained(region, id));
    if (node == nullptr || !node->is<Elementwise>()) return {Fn::select, {}};
    return {node->as<Elementwise>()->fn,
            mapped(node->operands, [&](Id operand) { return unconstrained(region, operand); })};
  }

  /// The value of an integer constant, or of a state that starts as one and never changes.
  std::optional<Number> constant(const Region& region, Id id) const {
    const int64_t state = index_of(region.parameters, id);
    if (state >= 0 && body_.results[state] == body_.parameters[state]) id = initial_[state].id();
    while (draft_.in_scope(id) && draft_.producer(id) != nullptr && draft_.producer(id)->is<Constrain>())
      id = draft_.producer(id)->operands[0];
    const DType dtype = draft_.type(id).dtype();
    const std::optional<Bits> bits = draft_.scalar(id);
    if (!bits || !is_integer(dtype)) return std::nullopt;
    return is_signed(dtype) ? static_cast<Number>(sign_extended(dtype, *bits)) : static_cast<Number>(*bits);
  }

  std::optional<int64_t> trips_of(Id counter, Fn comparison, Id limit) const {
    const int64_t state = index_of(condition_.parameters, counter);
    if (state < 0) return std::nullopt;
    const std::optional<Number> first = constant({}, initial_[state].id());
    const std::optional<Number> step = step_of(state);
    const std::optional<Number> bound = constant(condition_, limit);
    if (!first || !step || !bound) return std::nullopt;
    return count_trips(initial_[state].dtype(), *first, *step, comparison, *bound);
  }

  const Draft& draft_;
  const Values& initial_;
  const Region& condition_;
  const Region& body_;
};

/// Adds a While, which is counted if its trips can be told. `regions` are its condition and its body.
inline Values add_loop(Draft& draft, const Values& initial, std::vector<Region> regions) {
  const While op{TripCounter(draft, initial, regions.at(0), regions.at(1)).trips()};
  return draft.add(op, initial, std::move(regions));
}

}  // namespace tessera::detail
