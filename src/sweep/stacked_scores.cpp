// The gradient of a loop is a second loop, which reads what the first has stacked: one slab for each trip.

#include "graph/stacks.hpp"
#include "sweep/residuals.hpp"
#include "sweep/worth.hpp"

namespace tessera::detail {
namespace {

class StackRewriter final : public Rewriter {
public:
  StackRewriter(const Graph& graph, const SweepCriteria& criteria) : Rewriter(graph) {
    std::map<const Node*, const Node*> loops;  // Of each node that writes a stack, or joins values for one.
    walk(graph.body, [&](const Node& node) {
      if (!node.is<While>()) return;
      stacks_[&node] = stacks_of(node);
      for (const Stack& stack : stacks_[&node]) {
        loops[stack.write] = &node;
        // A loop that has been partly unrolled stacks several trips at a time.
        const Node* joint = use_index().producer(origin_of(stack.slab()));
        if (joint != nullptr && joint->is<Concatenate>()) loops[joint] = &node;
      }
    });
    if (loops.empty()) return;
    std::map<const Node*, Residuals> residuals;
    for (const ScoreSpace& space : find_score_spaces(graph, use_index())) {
      std::set<const Node*> writes;
      std::ranges::copy_if(space.readers, std::inserter(writes, writes.end()),
                           [&](const Node* reader) { return loops.contains(reader); });
      const std::optional<Readings> readings =
          writes.empty() ? std::nullopt : find_readings(space, graph, use_index(), writes);
      if (!readings || !space.returned.empty() ||
          !is_worth_sweeping(space, *readings, /*is_read_again=*/true, graph, criteria))
        continue;
      const Node* loop = loops.at(*writes.begin());
      residuals.try_emplace(loop, loop->regions[1], graph, use_index()).first->second.add(space, *readings);
    }
    for (const auto& [loop, own] : residuals) plan(*loop, own);
  }

  bool has_found_any() const { return !remade_.empty(); }

private:
  /// Those of which others read only whole slabs.
  std::vector<Stack> stacks_of(const Node& loop) const {
    std::vector<Stack> found = detail::stacks_of(loop, source(), use_index());
    std::erase_if(found, [&](const Stack& stack) {
      const Id after = loop.results[stack.state];
      const auto reads_one = [&](const Node* user) { return reads_slab(*user, after, source()); };
      return use_index().uses(after) != std::ranges::count_if(use_index().users(after), reads_one);
    });
    return found;
  }

  /// Drops the stacks of scores, and those of their masks.
  void plan(const Node& loop, const Residuals& residuals) {
    for (const Stack& stack : stacks_.at(&loop)) {
      std::optional<Remaking> remaking = residuals.remaking_of(stack.slab());
      if (!remaking || !writes_every_slab(loop, stack, source(), use_index())) continue;
      remade_.try_emplace(stack.write, *std::move(remaking));
      for (const Node* read : use_index().users(loop.results[stack.state])) reads_[read] = stack;
    }
  }

  Id origin_of(Id id) const { return detail::origin_of(id, source(), use_index()); }

  Values rewrite(const Node& node, const Values& operands) override {
    if (remade_.contains(&node)) return {operands[0]};
    if (reads_.contains(&node)) return {remake(reads_.at(&node), operands[1])};
    const auto is_remade = [&](const Stack& stack) { return remade_.contains(stack.write); };
    if (node.is<While>() && std::ranges::any_of(stacks_.at(&node), is_remade)) return restack(node, operands);
    return copy(node, operands);
  }

  /// The loop with a stack for each value that is needed later and has none.
  Values restack(const Node& loop, Values initial) {
    using Slot = std::pair<Id, Id>;  // A value's origin, and the place at which it is written.
    std::map<Slot, int64_t> states;
    std::vector<Slot> added;
    for (const Stack& stack : stacks_.at(&loop)) {
      if (!remade_.contains(stack.write)) states[{origin_of(stack.slab()), stack.place()}] = stack.state;
    }
    for (const Stack& stack : stacks_.at(&loop)) {
      for (const Id id : remade_.contains(stack.write) ? remade_.at(stack.write).inner : Ids{}) {
        const Slot slot{origin_of(id), stack.place()};
        if (!states.try_emplace(slot, std::ssize(initial)).second) continue;
        const TensorType& type = source().types[slot.first];
        initial.push_back(
            builder().full_of_bits(type.with_shape(joined({loop.as<While>()->trips.value()}, type.shape())), 0));
        added.push_back(slot);
      }
    }

    const auto old = [&](const Values& state) {
      return Values(state.begin(), state.begin() + std::ssize(loop.results));
    };
    const auto condition = [&](const Values& state) { return inline_region(loop.regions[0], old(state)); };
    const auto trip = [&](const Values& state) {
      Values next = inline_region(loop.regions[1], old(state));
      for (const auto& [id, place] : added) {
        const Value& stack = state[next.size()];
        next.push_back(scatter(stack, rewritten(place), expand_dims(rewritten(id), 0), slab_dims(stack)));
      }
      return next;
    };
    std::vector<Region> regions;
    for (const Body& body : {Body(condition), Body(trip)})
      regions.push_back(draft().region(types_of(initial), body, Draft::Scope::open));
    const Values results = draft().add(loop.op, initial, std::move(regions));
    for (const auto& [slot, state] : states) written_[slot] = results[state];
    return old(results);
  }

  Value remake(const Stack& stack, const Value& place) {
    const Remaking& remaking = remade_.at(stack.write);
    return remade(remaking, draft(), [&](Id id) {
      if (contains(remaking.outer, id)) return rewritten(id);
      return reshape(slab_at(written_.at({origin_of(id), stack.place()}), place), source().types[id].shape());
    });
  }

  std::map<const Node*, std::vector<Stack>> stacks_;  ///< Of each loop.
  std::map<const Node*, Remaking> remade_;            ///< By the node that wrote the stack.
  std::map<const Node*, Stack> reads_;                ///< The stack that each of its readers took a slab of.
  std::map<std::pair<Id, Id>, Value> written_;        ///< The new stacks, by the origin of their slabs and its place.
};

}  // namespace

std::optional<Graph> recompute_stacked_scores(const Graph& graph, const SweepCriteria& criteria) {
  StackRewriter rewriter(graph, criteria);
  return rewriter.has_found_any() ? std::optional(rewriter.run()) : std::nullopt;
}

}  // namespace tessera::detail
