// An update works in place only if nothing reads the old array after it, or inside its kernel. Programs do not say when
// a read happens, and fusion would put it off to its last use. So reads are moved up, and small ones are stored.

#include "passes/lower/fusion.hpp"
#include "passes/lower/lower.hpp"
#include "passes/rewriter.hpp"

namespace tessera::detail {
namespace {

constexpr int64_t least_bytes = 4096;     // A smaller array costs less to copy than a kernel does to launch.
constexpr std::size_t most_readers = 64;  // Of one array. It keeps the time linear.

/// Nodes go by their first position in the region.
class RegionOrder {
public:
  RegionOrder(Graph& graph, Region& region) : graph_(graph), region_(region), nodes_(region.nodes) {}

  /// In a loop's body, each result succeeds a parameter.
  void run(bool is_loop_body) {
    if (!is_loop_body && std::ranges::none_of(nodes_, &Node::is<Scatter, While, Case, CustomCall>)) return;
    index_nodes();
    for (int64_t node = 0; node < std::ssize(nodes_); ++node) {
      for (const Id array : overwritten_by(node)) note_update(node, array);
    }
    for (std::size_t n = 0; is_loop_body && n < region_.results.size(); ++n) {
      if (producers_.contains(region_.results[n]))
        note_update(producers_.at(region_.results[n]), region_.parameters[n]);
    }
    if (reads_.empty()) return;
    const Dims order = schedule();
    rebuild(order, reads_to_store(order));
  }

private:
  struct Read {
    int64_t reader;
    int64_t update;
    bool is_small;
  };

  void index_nodes() {
    for (int64_t node = 0; node < std::ssize(nodes_); ++node) {
      std::set<Id> inputs(nodes_[node].operands.begin(), nodes_[node].operands.end());
      for (const Region& inner : nodes_[node].regions) inputs.merge(captures(inner));
      for (const Id id : inputs) users_[id].push_back(node);
      for (const Id id : nodes_[node].results) producers_[id] = node;
      inputs_.emplace_back(inputs.begin(), inputs.end());
    }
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

  /// Finds the nodes that read `array`, also through large values that would be fused into them.
  void note_update(int64_t update, Id array) {
    const TensorType& type = graph_.types[array];
    if (type.bytes() < least_bytes) return;
    std::set<int64_t> seen{update};
    for (Ids pending{array}; !pending.empty();) {
      const Id value = pending.back();
      pending.pop_back();
      for (const int64_t reader : users_[value]) {
        if (seen.size() > most_readers) return;
        if (!seen.insert(reader).second) continue;
        const Node& node = nodes_[reader];
        const bool fuses = can_fuse(node, graph_);
        const bool is_small = fuses && 4 * graph_.types[node.results[0]].elements() <= type.elements();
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
        if (producers_.contains(id)) depend(node, producers_.at(id));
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
        if (--missing_reads[update] == 0 && ready.erase({true, update}) > 0) offer(update);
      }
      for (const int64_t dependent : dependents[node]) {
        if (--missing_inputs[dependent] == 0) offer(dependent);
      }
    }
    return order;
  }

  /// The small reads that come before their update, but would be fused into it or into a later node.
  std::set<int64_t> reads_to_store(const Dims& order) {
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
      for (const int64_t user : users_[node.results[0]])
        last_time[number] = std::max(last_time[number], last_time[user]);
    }
    std::set<int64_t> stored;
    for (const auto& [reader, update, is_small] : reads_) {
      if (is_small && time[reader] < time[update] && last_time[reader] >= time[update]) stored.insert(reader);
    }
    return stored;
  }

  void rebuild(const Dims& order, const std::set<int64_t>& stored) {
    std::vector<Node> nodes;
    for (const int64_t number : order) {
      nodes.push_back(std::move(nodes_[number]));
      if (!stored.contains(number)) continue;
      const Ids result = nodes.back().results;
      const Ids before_barrier{static_cast<Id>(graph_.types.size())};
      graph_.types.push_back(TensorType(graph_.types[result[0]]));
      nodes.back().results = before_barrier;
      nodes.push_back({Barrier{}, before_barrier, result, {}, nodes.back().location});
    }
    nodes_ = std::move(nodes);
  }

  Graph& graph_;
  Region& region_;
  std::vector<Node>& nodes_;
  std::vector<Ids> inputs_;  ///< With what its regions take from outside.
  std::unordered_map<Id, Dims> users_;
  std::unordered_map<Id, int64_t> producers_;
  std::vector<Read> reads_;
};

void order_region(Graph& graph, Region& region, bool is_loop_body) {
  for (Node& node : region.nodes) {
    if (!node.has_control_flow()) continue;
    for (Region& inner : node.regions) order_region(graph, inner, node.is<While>() && &inner == &node.regions.back());
  }
  RegionOrder(graph, region).run(is_loop_body);
}

}  // namespace

void read_before_updates(Graph& graph) { order_region(graph, graph.body, false); }

}  // namespace tessera::detail
