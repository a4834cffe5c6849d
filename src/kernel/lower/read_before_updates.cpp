// An update works in place only if nothing reads the old array after it, or inside its kernel. Programs do not say when
// a read happens, and fusion would put it off to its last use. So reads are moved up, and small ones are stored.

#include "graph/use_index.hpp"
#include "kernel/lower/fusion.hpp"
#include "kernel/passes.hpp"

namespace tessera::detail {
namespace {

constexpr int64_t least_bytes = 4096;     // A smaller array costs less to copy than a kernel does to launch.
constexpr std::size_t most_readers = 64;  // Of one array. It keeps the time linear.

constexpr int64_t least_shrinking = 4;  // A read that is so much smaller than the array is worth a buffer.

/// A region's nodes in another order, and those whose results get buffers. Nodes go by their positions in the region.
struct NewOrder {
  Region* region;
  Dims order;
  std::set<int64_t> stored;
};

class RegionOrder {
public:
  RegionOrder(const Graph& graph, const UseIndex& index, Region& region)
      : graph_(graph), index_(index), region_(region), nodes_(region.nodes) {}

  /// In a loop's body, each result succeeds a parameter.
  std::optional<NewOrder> run(bool is_loop_body) {
    if (!is_loop_body && std::ranges::none_of(nodes_, &Node::is<Scatter, While, Case, CustomCall>)) return std::nullopt;
    find_inputs();
    for (int64_t node = 0; node < std::ssize(nodes_); ++node) {
      for (const Id array : overwritten_by(node)) note_update(node, array);
    }
    if (is_loop_body) note_successors();
    if (reads_.empty()) return std::nullopt;
    const Dims order = schedule();
    return NewOrder{&region_, order, reads_to_store(order)};
  }

private:
  struct Read {
    int64_t reader;
    int64_t update;
    bool is_small;
  };

  void find_inputs() {
    for (int64_t number = 0; const Node& node : nodes_) {
      std::set<Id> inputs(node.operands.begin(), node.operands.end());
      for (const Region& inner : node.regions) inputs.merge(captures(inner));
      inputs_.emplace_back(inputs.begin(), inputs.end());
      if (!node.regions.empty()) {
        for (const Id id : inputs) captors_[id].push_back(number);
      }
      ++number;
    }
  }

  /// Nothing for a node of another region.
  std::optional<int64_t> position_of(const Node* node) const {
    const std::less<const Node*> before;
    if (node == nullptr || before(node, nodes_.data()) || !before(node, nodes_.data() + nodes_.size()))
      return std::nullopt;
    return node - nodes_.data();
  }
  std::optional<int64_t> producer_of(Id id) const { return position_of(index_.producer(id)); }

  /// The nodes that use a value, themselves or in their regions.
  std::set<int64_t> users_of(Id id) const {
    std::set<int64_t> users;
    if (const auto found = captors_.find(id); found != captors_.end())
      users.insert(found->second.begin(), found->second.end());
    for (const Node* user : index_.users(id)) {
      if (const auto position = position_of(user)) users.insert(*position);
    }
    return users;
  }

  Ids overwritten_by(int64_t number) const {
    const Node& node = nodes_[number];
    if (node.is<Scatter, While>()) return {node.operands.begin(), node.operands.begin() + node.results.size()};
    if (const auto* call = node.as<CustomCall>())
      return mapped(call->options.aliases, [&](const auto& alias) { return node.operands[alias.second]; });
    if (!node.is<Case>()) return {};
    const Types results = graph_.types_of(node.results);
    Ids arrays = inputs_[number];
    std::erase_if(arrays, [&](Id id) { return !contains(results, graph_.types[id]); });
    return arrays;
  }

  void note_successors() {
    for (std::size_t n = 0; n < region_.results.size(); ++n) {
      if (const auto producer = producer_of(region_.results[n])) note_update(*producer, region_.parameters[n]);
    }
  }

  /// Finds the nodes that read `array`, also through large values that would be fused into them.
  void note_update(int64_t update, Id array) {
    const TensorType& type = graph_.types[array];
    if (type.bytes() < least_bytes) return;
    std::set<int64_t> seen{update};
    for (Ids pending{array}; !pending.empty();) {
      const Id value = pending.back();
      pending.pop_back();
      if (index_.users(value).size() > most_readers) return;
      for (const int64_t reader : users_of(value)) {
        if (seen.size() > most_readers) return;
        if (!seen.insert(reader).second) continue;
        const Node& node = nodes_[reader];
        const bool fuses = can_fuse(node, graph_);
        const bool is_small = fuses && least_shrinking * graph_.types[node.results[0]].elements() <= type.elements();
        reads_.push_back({reader, update, is_small});
        if (fuses && !is_small) pending.push_back(node.results[0]);
      }
    }
  }

  static bool calls_out(const Node& node) {
    bool found = node.is<CustomCall>();
    for (const Region& inner : node.regions) walk(inner, [&](const Node& nested) { found |= nested.is<CustomCall>(); });
    return found;
  }

  /// The nodes in their order, except that an update waits for the readers that can run without it.
  Dims schedule() const {
    const int64_t count = std::ssize(nodes_);
    std::vector<Dims> dependents(count);
    std::vector<Dims> updates(count);
    Dims missing_inputs(count);
    Dims missing_reads(count);
    const auto depend = [&](int64_t node, int64_t on) {
      dependents[on].push_back(node);
      ++missing_inputs[node];
    };
    int64_t last_call = -1;
    for (int64_t node = 0; node < count; ++node) {
      for (const Id id : inputs_[node]) {
        if (const auto producer = producer_of(id)) depend(node, *producer);
      }
      if (!calls_out(nodes_[node])) continue;
      if (last_call >= 0) depend(node, last_call);
      last_call = node;
    }
    for (const Read& read : reads_) {
      updates[read.reader].push_back(read.update);
      ++missing_reads[read.update];
    }

    std::set<std::pair<bool, int64_t>> ready;  // Those that would rather wait come last.
    const auto offer = [&](int64_t node) { ready.emplace(missing_reads[node] > 0, node); };
    for (int64_t node = 0; node < count; ++node) {
      if (missing_inputs[node] == 0) offer(node);
    }
    Dims order;
    while (!ready.empty()) {
      const int64_t node = ready.extract(ready.begin()).value().second;
      order.push_back(node);
      for (const int64_t update : updates[node]) {
        --missing_reads[update];
        if (missing_reads[update] > 0 || !ready.contains({true, update})) continue;
        ready.erase({true, update});
        offer(update);
      }
      for (const int64_t dependent : dependents[node]) {
        --missing_inputs[dependent];
        if (missing_inputs[dependent] == 0) offer(dependent);
      }
    }
    return order;
  }

  /// The small reads that come before their update, but would be fused into it or into a later node.
  std::set<int64_t> reads_to_store(const Dims& order) const {
    const int64_t count = std::ssize(order);
    const std::set<Id> returned(region_.results.begin(), region_.results.end());
    Dims time(count);
    Dims last_time(count);
    for (int64_t now = count - 1; now >= 0; --now) {
      const int64_t number = order[now];
      const Node& node = nodes_[number];
      time[number] = now;
      last_time[number] = now;
      if (!can_fuse(node, graph_)) continue;
      const bool is_returned = returned.contains(node.results[0]);
      if (is_returned && !node.is<View, Reshape>()) continue;
      if (is_returned) last_time[number] = count;
      for (const int64_t user : users_of(node.results[0]))
        last_time[number] = std::max(last_time[number], last_time[user]);
    }
    std::set<int64_t> stored;
    for (const auto& [reader, update, is_small] : reads_) {
      if (is_small && time[reader] < time[update] && last_time[reader] >= time[update]) stored.insert(reader);
    }
    return stored;
  }

  const Graph& graph_;
  const UseIndex& index_;
  Region& region_;
  const std::vector<Node>& nodes_;
  std::vector<Ids> inputs_;               ///< Of each node, with what its regions take from outside.
  std::unordered_map<Id, Dims> captors_;  ///< The nodes with regions that have a value among those.
  std::vector<Read> reads_;
};

/// Inner regions come first, since reordering an outer one moves them.
void find_orders(const Graph& graph, const UseIndex& index, Region& region, bool is_loop_body,
                 std::vector<NewOrder>& orders) {
  for (Node& node : region.nodes) {
    if (!node.has_control_flow()) continue;
    for (Region& inner : node.regions)
      find_orders(graph, index, inner, node.is<While>() && &inner == &node.regions.back(), orders);
  }
  if (std::optional<NewOrder> order = RegionOrder(graph, index, region).run(is_loop_body))
    orders.push_back(*std::move(order));
}

void reorder(const NewOrder& wanted, Graph& graph) {
  std::vector<Node> nodes;
  for (const int64_t number : wanted.order) {
    nodes.push_back(std::move(wanted.region->nodes[number]));
    if (!wanted.stored.contains(number)) continue;
    const Ids result = nodes.back().results;
    const Ids before_barrier{static_cast<Id>(graph.types.size())};
    graph.types.push_back(TensorType(graph.types[result[0]]));
    nodes.back().results = before_barrier;
    nodes.push_back({Barrier{.only_stores = true}, before_barrier, result, {}, nodes.back().location});
  }
  wanted.region->nodes = std::move(nodes);
}

}  // namespace

void read_before_updates(Graph& graph) {
  std::vector<NewOrder> orders;
  find_orders(graph, UseIndex(graph), graph.body, /*is_loop_body=*/false, orders);
  for (const NewOrder& order : orders) reorder(order, graph);
}

}  // namespace tessera::detail
