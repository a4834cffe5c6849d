// A scan that is given a stack of caches takes one out on each trip, updates a few of its rows, and writes it into a
// new stack. The new stack may as well start as the old one, and then only those rows are written.

#include "graph/passes.hpp"
#include "graph/stacks.hpp"

namespace tessera::detail {
namespace {

/// How a stack's slab comes from that of an older one.
struct Succession {
  const Node* read = nullptr;
  std::vector<const Node*> updates;  ///< The last comes first.
};

class StackUpdater final : public Rewriter {
public:
  explicit StackUpdater(const Graph& graph) : Rewriter(graph) {
    walk(graph.body, [&](const Node& node) {
      // With one trip, the read need not be inside the loop.
      if (node.is<While>() && node.as<While>()->trips > 1) plan(node);
    });
  }

  bool has_found_any() const { return !stack_of_.empty(); }

private:
  void plan(const Node& loop) {
    for (const Stack& stack : stacks_of(loop, source(), use_index())) {
      const std::optional<Succession> found = succession_of(loop, stack);
      if (!found || !writes_every_slab(loop, stack, source(), use_index())) continue;
      const std::vector<const Node*> nodes = joined(found->updates, {found->read, stack.write});
      if (std::ranges::any_of(nodes, [&](const Node* node) { return stack_of_.contains(node); })) continue;
      for (const Node* node : nodes) stack_of_[node] = stack;
      first_stacks_[&loop][stack.state] = found->read->operands[0];
    }
  }

  std::optional<Succession> succession_of(const Node& loop, const Stack& stack) const {
    const TensorType& type = source().types[loop.results[stack.state]];
    const auto maker = [&](Id id) { return use_index().producer(origin_of(id, source(), use_index())); };
    Succession found;
    const Node* node = maker(stack.slab());
    for (; node != nullptr && updates_slab(*node, type.shape()); node = maker(node->operands[0]))
      found.updates.push_back(node);
    if (node == nullptr || found.updates.empty() || !node->is<Gather>()) return std::nullopt;

    const Id older = node->operands[0];
    if (!reads_slab(*node, older, source()) || node->operands[1] != stack.place()) return std::nullopt;
    if (source().types[older] != type || !captures(loop.regions[1]).contains(older)) return std::nullopt;
    found.read = node;
    return found;
  }

  bool updates_slab(const Node& node, const Dims& stack) const {
    return node.is<Scatter>() && node.results.size() == 1 &&
           source().types[node.results[0]].shape() == Dims(stack.begin() + 1, stack.end());
  }

  Values rewrite(const Node& node, const Values& operands) override {
    if (first_stacks_.contains(&node)) {
      Values initial = operands;
      for (const auto& [state, older] : first_stacks_.at(&node)) initial[state] = rewritten(older);
      return copy(node, initial);
    }
    if (!stack_of_.contains(&node)) return copy(node, operands);

    const Stack& stack = stack_of_.at(&node);
    const Value& place = rewritten(stack.place());
    Value& now = present_.try_emplace(stack.write, rewritten(stack.write->operands[0])).first->second;
    if (&node == stack.write) return {now};
    if (node.is<Scatter>()) now = update(node, now, place, operands);
    return {reshape(slab_at(now, place), source().types[node.results[0]].shape())};
  }

  /// The scatter `node` into the slab of `stack` at `place`.
  Value update(const Node& node, const Value& stack, const Value& place, const Values& operands) {
    Scatter op = *node.as<Scatter>();
    Addressing& addressing = op.addressing;
    addressing.indexed = joined({0}, mapped(addressing.indexed, [](int64_t dim) { return dim + 1; }));
    addressing.along = joined({-1}, addressing.along);

    const Value& indices = operands[1];
    Dims shape = indices.shape();
    shape.back() = 1;
    const Value places = broadcast(as_index(place), shape);
    const Region& combiner = node.regions[0];
    return draft().add(
        op, {stack, concatenate({places, as_index(indices)}, indices.rank() - 1), operands[2]},
        {draft().region(source().types_of(combiner.parameters), body_of(combiner), Draft::Scope::closed)})[0];
  }

  std::map<const Node*, Stack> stack_of_;                      ///< For a read, an update or a write.
  std::map<const Node*, std::map<int64_t, Id>> first_stacks_;  ///< Of each loop, by state.
  std::map<const Node*, Value> present_;                       ///< Each stack as it is now, by its write.
};

}  // namespace

std::optional<Graph> update_stacks(const Graph& graph) {
  StackUpdater updater(graph);
  return updater.has_found_any() ? std::optional(updater.run()) : std::nullopt;
}

}  // namespace tessera::detail
