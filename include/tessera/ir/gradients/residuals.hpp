#pragma once

// The gradient of a loop, a branch or a manual region is a second such op, which needs values from inside the first:
// its residuals. So both passes of a region are first recorded as one, and are then replayed apart.

#include <tessera/ir/gradients/cut.hpp>
#include <tessera/ir/gradients/pullback.hpp>

namespace tessera::detail {

class RecordedPasses {
public:
  /// What the backward pass starts from.
  struct Forward {
    Values parameters;
    Values results;
    Id first;  ///< The values before it are from around the region.
  };
  using Backward = std::function<Values(const Forward& forward, const Values& own_parameters)>;
  /// May give what stands for the result of a node in the backward pass, from its operands.
  using Shortcut = std::function<std::optional<Value>(const Node& node, const Values& operands)>;

  /// The backward pass can have the forward one's `free` parameters at no cost.
  RecordedPasses(Draft& draft, const Types& forward_types, const Body& forward, const Types& backward_types,
                 const Backward& backward, const Dims& free = {})
      : draft_(draft), parameters_(std::ssize(forward_types)) {
    const Id first = draft.next_id();
    std::size_t backward_nodes = 0;
    const auto both = [&](const Values& all) {
      const Values parameters(all.begin(), all.begin() + parameters_);
      const Values results = forward(parameters);
      results_ = std::ssize(results);
      const std::size_t before = draft.node_count();
      const Values cotangents = backward({parameters, results, first}, {all.begin() + parameters_, all.end()});
      backward_nodes = draft.node_count() - before;
      return joined(results, cotangents);
    };
    region_ = draft.region(joined(forward_types, backward_types), both, Draft::Scope::open);
    forward_nodes_ = region_.nodes.size() - backward_nodes;
    choose_residuals(free);
  }

  /// Both passes, with the parameters and the results of the forward one first.
  const Region& region() const { return region_; }
  Ids backward_results() const { return {region_.results.begin() + results_, region_.results.end()}; }
  const Ids& residuals() const { return residuals_; }
  bool needs_parameter(int64_t n) const { return needed_.contains(region_.parameters[n]); }

  /// Returns the results, and the residuals.
  std::pair<Values, Values> run_forward(const Values& arguments) const {
    Replay replay(draft_);
    replay.bind({region_.parameters.begin(), region_.parameters.begin() + parameters_}, arguments);
    for (const Node& node : forward_nodes()) replay.run(node);
    return {replay.copies_of({region_.results.begin(), region_.results.begin() + results_}),
            replay.copies_of(residuals_)};
  }

  /// Of `forward_arguments`, only those of free parameters are read.
  Values run_backward(const Values& forward_arguments, const Values& residuals, const Values& arguments,
                      const Shortcut& shortcut = {}) const {
    Replay replay(draft_);
    replay.bind(region_.parameters, joined(forward_arguments, arguments));
    replay.bind(residuals_, residuals);
    for (const std::size_t n : backward_nodes_) {
      const Node& node = region_.nodes[n];
      const std::optional<Value> simpler = shortcut ? shortcut(node, replay.copies_of(node.operands)) : std::nullopt;
      if (simpler) replay.bind(node.results, {*simpler});
      else replay.run(node);
    }
    return replay.copies_of(backward_results());
  }

private:
  std::span<const Node> forward_nodes() const { return std::span(region_.nodes).first(forward_nodes_); }

  /// Whether it costs little more than to read its result would, and moves nothing between devices.
  bool is_cheap(const Node& node) const {
    const auto* view = node.as<View>();
    if (view == nullptr) return node.is<Elementwise, Reshape, KnownGradient, OwnGradient>();
    const Dims& source = draft_.type(node.operands[0]).shape();
    return std::ranges::all_of(sequence(std::ssize(source)), [&](int64_t d) {
      return source[d] == 1 || view->map.reads[d].is_plain(view->map.shape, source[d]);
    });
  }

  /// Goes backwards over some nodes, and notes those that make needed values and what they need in their turn.
  void keep_needed(std::size_t begin, std::size_t end) {
    const auto is_missing = [&](Id id) { return needed_.contains(id) && !std::ranges::binary_search(residuals_, id); };
    for (std::size_t n = end; n-- > begin;) {
      const Node& node = region_.nodes[n];
      const bool has_effect = n >= forward_nodes_ && (node.results.empty() || has_side_effect(node));
      if (!has_effect && std::ranges::none_of(node.results, is_missing)) continue;
      backward_nodes_.insert(n);
      needed_.merge(inputs_of(node));
    }
  }

  /// The fewest bytes from which cheap ops give all that is needed. What follows from free values is not stored. Nor
  /// is what follows a barrier: that is how a program says that it computes something again to save memory.
  void choose_residuals(const Dims& free) {
    std::ranges::copy(backward_results(), std::inserter(needed_, needed_.end()));
    keep_needed(forward_nodes_, region_.nodes.size());

    LightestCut cut;
    const auto add_value = [&](Id id, const std::optional<std::set<Id>>& made_of) {
      cut.add_value(id, draft_.type(id).bytes());
      if (!made_of) cut.add_source(id);
      for (const Id input : made_of.value_or(std::set<Id>{})) cut.add_edge(input, id);
      if (needed_.contains(id)) cut.add_target(id);
    };
    for (const int64_t n : other_dims(parameters_, free)) add_value(region_.parameters[n], std::nullopt);
    std::set<Id> after_barrier;
    for (const Node& node : forward_nodes()) {
      std::set<Id> inputs = inputs_of(node);
      const bool repeats =
          node.is<Barrier>() || std::ranges::any_of(inputs, [&](Id id) { return after_barrier.contains(id); });
      if (repeats) after_barrier.insert(node.results.begin(), node.results.end());
      std::erase_if(inputs, [&](Id id) { return !cut.has(id); });
      const bool can_be_free = is_cheap(node) ||
                               node.is<Constant, Iota, View, Pad, Concatenate, Constrain, DeviceIndex>() ||
                               (node.is<Gather>() && node.as<Gather>()->addressing.batch.empty());
      const bool is_remade = is_cheap(node) || (repeats && !node.is<CustomCall>() && !has_side_effect(node));
      if (inputs.empty() && (can_be_free || is_remade)) continue;
      for (const Id id : node.results) add_value(id, is_remade ? std::optional(inputs) : std::nullopt);
    }
    residuals_ = cut.find();
    keep_needed(0, forward_nodes_);
  }

  Draft& draft_;
  Region region_;
  int64_t parameters_;  ///< Of the forward pass, as are the next two counts.
  int64_t results_ = 0;
  std::size_t forward_nodes_ = 0;
  Ids residuals_;
  std::set<Id> needed_;                   ///< By the backward pass.
  std::set<std::size_t> backward_nodes_;  ///< With those of the forward pass that it runs again.
};

}  // namespace tessera::detail
