// The gradient of a loop is a second loop, which reads what the first has stacked: one slab for each trip.

#include "graph/evaluate.hpp"
#include "graph/rewriter.hpp"
#include "sweep/residuals.hpp"
#include "sweep/worth.hpp"

namespace tessera::detail {
namespace {

constexpr int64_t most_trips = 4096;  ///< Each is followed, to see that every slab is written.
constexpr int most_steps = 1024;      ///< Of the scalars of one trip.

/// Follows the scalars of a loop that start as constants, such as its counter.
class TripFollower {
public:
  TripFollower(const Node& loop, const Graph& graph, const UseIndex& index)
      : body_(loop.regions[1]), graph_(graph), index_(index) {
    start_trip(mapped(loop.operands, [&](Id id) { return value(id); }));
  }

  /// The only element of a value in this trip, if it can be told.
  std::optional<Bits> value(Id id) {
    if (!known_.contains(id)) known_[id] = ++steps_ <= most_steps ? computed(id) : std::nullopt;
    return known_.at(id);
  }
  void next_trip() {
    start_trip(mapped(body_.results, [&](Id id) { return value(id); }));
  }

private:
  void start_trip(const std::vector<std::optional<Bits>>& state) {
    known_.clear();
    steps_ = 0;
    for (std::size_t n = 0; n < state.size(); ++n) known_[body_.parameters[n]] = state[n];
  }

  std::optional<Bits> computed(Id id) {
    const Node* node = index_.producer(id);
    if (node == nullptr || graph_.types[id].elements() != 1 || is_float(graph_.types[id].dtype())) return std::nullopt;
    if (node->is<Constant>()) return node->as<Constant>()->element(0);
    const Dims& source = node->operands.empty() ? Dims{} : graph_.types[node->operands[0]].shape();
    if (node->is<View>() && only_rearranges(*node->as<View>(), source)) return value(node->operands[0]);
    if (!node->is<Elementwise>()) return std::nullopt;
    std::vector<Bits> arguments;
    for (const Id operand : node->operands) {
      const std::optional<Bits> bits = value(operand);
      if (!bits) return std::nullopt;
      arguments.push_back(*bits);
    }
    return evaluate(*node->as<Elementwise>(), graph_.types[node->operands.back()].dtype(), arguments);
  }

  const Region& body_;
  const Graph& graph_;
  const UseIndex& index_;
  std::unordered_map<Id, std::optional<Bits>> known_;
  int steps_ = 0;
};

/// A state of a loop of which each trip writes one slab, and of which others read only whole slabs.
struct Stack {
  int64_t state = 0;
  const Node* write = nullptr;

  Id place() const { return write->operands[1]; }
  Id slab() const { return write->operands[2]; }
};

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
  static bool takes_slab(const Addressing& addressing, const Dims& slab, const Dims& stack) {
    return addressing.indexed == Dims{0} && addressing.batch.empty() &&
           addressing.along == sequence(std::ssize(stack)) && slab[0] == 1 &&
           product(slab) * stack[0] == product(stack);
  }

  bool is_stack(const Node& loop, const Stack& stack) const {
    const Id before = loop.regions[1].parameters[stack.state];
    const Id after = loop.results[stack.state];
    const Dims& shape = source().types[after].shape();
    const Node* write = stack.write;
    if (write == nullptr || !write->is<Scatter>() || write->operands.size() != 3 || write->operands[0] != before)
      return false;
    const auto reads_slab = [&](const Node* user) {
      const auto* op = user->as<Gather>();
      return op != nullptr && user->operands[0] == after && !op->fill && takes_slab(op->addressing, op->shape, shape);
    };
    const UseIndex& index = use_index();
    return write->regions[0].results == Ids{write->regions[0].parameters[1]} &&
           takes_slab(write->as<Scatter>()->addressing, source().types[stack.slab()].shape(), shape) &&
           index.uses(before) == 1 && index.uses(write->results[0]) == 1 && loop.as<While>()->trips == shape[0] &&
           index.uses(after) == std::ranges::count_if(index.users(after), reads_slab);
  }

  bool writes_every_slab(const Node& loop, const Stack& stack) const {
    const int64_t trips = loop.as<While>()->trips.value();
    TripFollower follower(loop, source(), use_index());
    Dims places;
    for (int64_t trip = 0; trip < std::min(trips, most_trips); ++trip, follower.next_trip()) {
      const std::optional<Bits> place = follower.value(stack.place());
      if (place) places.push_back(index_value(source().types[stack.place()].dtype(), *place));
    }
    std::ranges::sort(places);
    return std::ssize(places) == trips && places == sequence(trips);
  }

  std::vector<Stack> stacks_of(const Node& loop) const {
    std::vector<Stack> found;
    for (int64_t n = 0; n < std::ssize(loop.results); ++n) {
      const Stack stack{n, use_index().producer(loop.regions[1].results[n])};
      if (is_stack(loop, stack)) found.push_back(stack);
    }
    return found;
  }

  /// Drops the stacks of scores, and those of their masks.
  void plan(const Node& loop, const Residuals& residuals) {
    for (const Stack& stack : stacks_.at(&loop)) {
      std::optional<Remaking> remaking = residuals.remaking_of(stack.slab());
      if (!remaking || !writes_every_slab(loop, stack)) continue;
      remade_.try_emplace(stack.write, *std::move(remaking));
      for (const Node* read : use_index().users(loop.results[stack.state])) reads_[read] = stack;
    }
  }

  /// The value that has the same elements in the same order, and is no view.
  Id origin_of(Id id) const {
    const Node* node = use_index().producer(id);
    if (node == nullptr || !node->is<View, Reshape>()) return id;
    const TensorType& before = source().types[node->operands[0]];
    if (const auto* view = node->as<View>()) {
      const Dims dims = flattened(
          mapped(view->map.reads, [](const DimRead& read) { return mapped(read.terms, &DimRead::Term::dim); }));
      if (!only_permutes(*view, before.shape()) || !std::ranges::is_sorted(dims)) return id;
    }
    return origin_of(node->operands[0]);
  }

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

  static IndexingDims slab_dims(const Value& stack) {
    return {.window_dims = sequence(stack.rank()), .indexed_dims = {0}};
  }

  Value remake(const Stack& stack, const Value& place) {
    const Remaking& remaking = remade_.at(stack.write);
    return remade(remaking, draft(), [&](Id id) {
      if (contains(remaking.outer, id)) return rewritten(id);
      const Value& all = written_.at({origin_of(id), stack.place()});
      Dims sizes = all.shape();
      sizes[0] = 1;
      return reshape(gather(all, place, slab_dims(all), sizes), source().types[id].shape());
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
