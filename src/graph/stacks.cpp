#include "graph/stacks.hpp"

#include "graph/evaluate.hpp"
#include "graph/views.hpp"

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

bool takes_slab(const Addressing& addressing, const Dims& slab, const Dims& stack) {
  return addressing.indexed == Dims{0} && addressing.batch.empty() && addressing.along == sequence(std::ssize(stack)) &&
         slab[0] == 1 && product(slab) * stack[0] == product(stack);
}

/// Apart from the write, a trip uses the stack in so many ways.
bool is_stack(const Node& loop, const Stack& stack, int64_t reads, const Graph& graph, const UseIndex& index) {
  const Id before = loop.regions[1].parameters[stack.state];
  const Dims& shape = graph.types[before].shape();
  const Node* write = stack.write;
  if (write == nullptr || !write->is<Scatter>() || write->operands.size() != 3 || write->operands[0] != before)
    return false;
  return write->regions[0].results == Ids{write->regions[0].parameters[1]} &&
         takes_slab(write->as<Scatter>()->addressing, graph.types[stack.slab()].shape(), shape) &&
         index.uses(before) == 1 + reads && index.uses(write->results[0]) == 1 && loop.as<While>()->trips == shape[0];
}

}  // namespace

std::vector<Stack> stacks_of(const Node& loop, const Graph& graph, const UseIndex& index) {
  std::vector<Stack> found;
  for (int64_t n = 0; n < std::ssize(loop.results); ++n) {
    const Stack stack{n, index.producer(loop.regions[1].results[n])};
    if (is_stack(loop, stack, /*reads=*/0, graph, index)) found.push_back(stack);
  }
  return found;
}

bool writes_every_slab(const Node& loop, const Stack& stack, const Graph& graph, const UseIndex& index) {
  const int64_t trips = loop.as<While>()->trips.value();
  TripFollower follower(loop, graph, index);
  Dims places;
  for (int64_t trip = 0; trip < std::min(trips, most_trips); ++trip, follower.next_trip()) {
    const std::optional<Bits> place = follower.value(stack.place());
    if (place) places.push_back(index_value(graph.types[stack.place()].dtype(), *place));
  }
  std::ranges::sort(places);
  return std::ssize(places) == trips && places == sequence(trips);
}

bool is_overwritten_in_vain(const Node& loop, int64_t state, const Graph& graph, const UseIndex& index) {
  const Id before = loop.regions[1].parameters[state];
  const Stack stack{state, index.producer(loop.regions[1].results[state])};
  const auto reads_that_slab = [&](const Node* user) {
    return reads_slab(*user, before, graph) && user->operands[1] == stack.place();
  };
  return index.uses(loop.results[state]) == 0 && index.uses(loop.regions[0].parameters[state]) == 0 &&
         is_stack(loop, stack, /*reads=*/1, graph, index) &&
         std::ranges::any_of(index.users(before), reads_that_slab) && writes_every_slab(loop, stack, graph, index);
}

bool reads_slab(const Node& node, Id array, const Graph& graph) {
  const auto* op = node.as<Gather>();
  return op != nullptr && node.operands[0] == array && !op->fill &&
         takes_slab(op->addressing, op->shape, graph.types[array].shape());
}

Id origin_of(Id id, const Graph& graph, const UseIndex& index) {
  const Node* node = index.producer(id);
  if (node == nullptr || !node->is<View, Reshape>()) return id;
  if (const auto* view = node->as<View>()) {
    Dims dims;
    for (const DimRead& read : view->map.reads) dims = joined(dims, mapped(read.terms, &DimRead::Term::dim));
    if (!only_permutes(*view, graph.types[node->operands[0]].shape()) || !std::ranges::is_sorted(dims)) return id;
  }
  return origin_of(node->operands[0], graph, index);
}

IndexingDims slab_dims(const Value& stack) { return {.window_dims = sequence(stack.rank()), .indexed_dims = {0}}; }

Value slab_at(const Value& stack, const Value& place) {
  Dims sizes = stack.shape();
  sizes[0] = 1;
  return gather(stack, place, slab_dims(stack), sizes);
}

}  // namespace tessera::detail
