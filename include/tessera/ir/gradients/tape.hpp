#pragma once

// The nodes between the inputs and the outputs of a gradient.

#include <unordered_set>

#include <tessera/ir/draft.hpp>

namespace tessera::detail {

/// Calls `visit(from, to)` wherever a change of one value may change another, in a node and in its regions.
template <class Visit>
void for_each_flow(const Node& node, const Visit& visit) {
  const auto in_pairs = [&](const Ids& from, const Ids& to) {
    for (std::size_t n = 0; n < std::min(from.size(), to.size()); ++n) visit(from[n], to[n]);
  };
  const auto all_to_all = [&](const Ids& from, const Ids& to) {
    for (const Id source : from) {
      for (const Id target : to) visit(source, target);
    }
  };
  const Ids operands = node.operands;
  if (const auto* known = node.as<KnownGradient>()) {
    const Ids arguments(operands.begin() + 1, operands.end());
    if (known->derivative != Derivative::zero) all_to_all(arguments.empty() ? operands : arguments, {node.results[0]});
  } else if (node.is<OwnGradient>()) {
    all_to_all({operands.begin() + std::ssize(node.results), operands.end()}, node.results);
  } else if (node.is<Barrier, Sort>()) {
    in_pairs(operands, node.results);
  } else if (!node.has_control_flow()) {
    all_to_all(operands, node.results);
  } else {
    for (const Region& region : std::span(node.regions).subspan(node.is<While>() ? 1 : 0)) {
      in_pairs(operands, region.parameters);
      for (const Node& inner : region.nodes) for_each_flow(inner, visit);
      in_pairs(region.results, node.results);
      if (node.is<While>()) in_pairs(region.results, region.parameters);
    }
    if (node.is<While>()) in_pairs(operands, node.results);
  }
}

/// A float is active if it depends on an input and an output depends on it.
class Tape {
public:
  /// Values before `first` count as given.
  Tape(const Draft& draft, const Ids& outputs, const Ids& inputs, Id first) : inputs_(inputs.begin(), inputs.end()) {
    const std::vector<const Node*> ancestors = ancestors_of(draft, outputs, first);
    Edges forwards;
    Edges backwards;
    const auto add_edge = [&](Id from, Id to) {
      if (!is_inexact(draft.type(from).dtype()) || !is_inexact(draft.type(to).dtype())) return;
      forwards.emplace(from, to);
      backwards.emplace(to, from);
    };
    for (const Node* node : ancestors) for_each_flow(*node, add_edge);
    const std::unordered_set<Id> varied = reached(inputs, forwards);
    active_ = reached(outputs, backwards);
    std::erase_if(active_, [&](Id id) { return !varied.contains(id) || draft.type(id).elements() == 0; });
    for (const Node* node : ancestors) {
      if (std::ranges::any_of(node->results, [&](Id id) { return is_active(id); })) nodes_.push_back(*node);
    }
  }

  /// Those with an active result, in their order.
  const std::vector<Node>& nodes() const { return nodes_; }
  bool is_active(Id id) const { return active_.contains(id); }
  bool is_input(Id id) const { return inputs_.contains(id); }
  /// For a value whose gradient is known to be zero.
  void leave_out(Id id) { active_.erase(id); }

  /// The active values from outside a node that flow into active ones of its own.
  Ids sources_of(const Node& node) const {
    const std::set<Id> outer = inputs_of(node);
    std::set<Id> sources;
    for_each_flow(node, [&](Id from, Id to) {
      if (is_active(from) && is_active(to) && outer.contains(from)) sources.insert(from);
    });
    return {sources.begin(), sources.end()};
  }

private:
  using Edges = std::unordered_multimap<Id, Id>;

  static std::vector<const Node*> ancestors_of(const Draft& draft, Ids waiting, Id first) {
    std::map<std::pair<std::size_t, int64_t>, const Node*> found;
    while (!waiting.empty()) {
      const Id id = waiting.back();
      waiting.pop_back();
      const Node* node = id < first || !is_inexact(draft.type(id).dtype()) ? nullptr : draft.producer(id);
      if (node == nullptr || !found.emplace(draft.place_of(id), node).second) continue;
      std::ranges::copy(inputs_of(*node), std::back_inserter(waiting));
    }
    return mapped(found, [](const auto& entry) { return entry.second; });
  }

  static std::unordered_set<Id> reached(Ids waiting, const Edges& edges) {
    std::unordered_set<Id> found;
    while (!waiting.empty()) {
      const Id id = waiting.back();
      waiting.pop_back();
      if (!found.insert(id).second) continue;
      for (auto [edge, end] = edges.equal_range(id); edge != end; ++edge) waiting.push_back(edge->second);
    }
    return found;
  }

  std::unordered_set<Id> inputs_;
  std::vector<Node> nodes_;
  std::unordered_set<Id> active_;
};

/// Whether it is a parameter of the program, or a part of one, at most converted.
inline bool is_weight(const Draft& draft, Id id) {
  const Node* node = draft.producer(id);
  if (node == nullptr) return draft.depth_of(id) == 0;
  const bool converts = node->is<Elementwise>() && node->as<Elementwise>()->fn == Fn::convert;
  const bool takes_window = node->is<Gather>() && node->as<Gather>()->addressing.batch.empty();
  return (converts || takes_window || node->is<View, Reshape, Constrain, Relocate>()) &&
         is_weight(draft, node->operands[0]);
}

/// The number that fills `x`, if the nodes that make it say so at once.
inline std::optional<double> constant_in(const Value& x) {
  Draft& draft = x.draft();
  if (const std::optional<Bits> bits = draft.scalar(x.id()))
    return imaginary_bits(x.dtype(), *bits) == 0 ? std::optional(to_double(x.dtype(), *bits)) : std::nullopt;
  const Node* node = draft.producer(x.id());
  if (node == nullptr || node->operands.size() != 1) return std::nullopt;
  const Value source = draft.value(node->operands[0]);
  const auto* view = node->as<View>();
  const auto* function = node->as<Elementwise>();
  if (node->is<Reshape>() || (view != nullptr && !view->map.may_miss(source.shape()))) return constant_in(source);
  if (function == nullptr || function->fn != Fn::convert || !is_float(x.dtype())) return std::nullopt;
  const std::optional<double> number = constant_in(source);
  return number ? std::optional(to_double(x.dtype(), from_double(x.dtype(), *number))) : std::nullopt;
}

}  // namespace tessera::detail
