#include "kernel/lower/decoding.hpp"

#include "kernel/lower/fusion.hpp"

namespace tessera::detail {
namespace {

constexpr int64_t most_steps = 96;         ///< That are looked at. It keeps the time linear.
constexpr int dearest_function = 40;       ///< Of those that unpack: a remainder.
constexpr int dearest_float_function = 8;  ///< Of those that scale: a division.
constexpr int64_t largest_table = 256;     ///< In which codes are looked up.
constexpr int64_t least_elements = 2048;   ///< Fewer are as quickly stored.
constexpr double most_byte_share = 0.6;    ///< Of the operand. Floats of 16 bits with their scales stay below it.

/// What a value is made from, and by way of which others.
struct Decoding {
  std::set<Id> steps;
  std::map<Id, int64_t> sources;  ///< With the bytes that are read of each.

  int64_t bytes() const {
    int64_t total = 0;
    for (const auto& [source, read] : sources) total += read;
    return total;
  }
};

/// As the windows of a convolution have, and the parts of a long sum do not.
bool has_overlaps(const IndexMap& map) {
  return std::ranges::any_of(map.reads, [&](const DimRead& read) {
    const Dims extents = mapped(read.terms, [&](const auto& term) { return map.shape[term.dim]; });
    return product(extents) > read.range(map.shape).size();
  });
}

class Tracer {
public:
  Tracer(const Graph& graph, const UseIndex& index) : graph_(graph), index_(index) {}

  const Decoding& trace(Id id) {
    if (!known_.contains(id)) known_[id] = traced(id);
    return known_.at(id);
  }

private:
  bool may_decode(const Node& node) const {
    if (const auto* op = node.as<Elementwise>())
      return info(op->fn).cost <=
             (is_float(graph_.types[node.results[0]].dtype()) ? dearest_float_function : dearest_function);
    if (const auto* op = node.as<Gather>())
      return op->addressing.batch.empty() || graph_.types[node.operands[0]].elements() <= largest_table;
    if (const auto* op = node.as<View>()) return !has_overlaps(op->map);
    return can_fuse(node, graph_);
  }

  Decoding traced(Id id) {
    const int64_t own_bytes = graph_.types[id].bytes();
    Decoding stored{.sources = {{id, own_bytes}}};
    const Node* node = index_.producer(id);
    if (node == nullptr || !may_decode(*node) || ++steps_ > most_steps) return stored;

    Decoding all{.steps = {id}};
    const bool slices = node->is<View>() || (node->is<Gather>() && node->as<Gather>()->addressing.batch.empty());
    for (const Id operand : std::span(node->operands).first(slices ? 1 : node->operands.size())) {
      const Decoding& own = trace(operand);
      const double share =
          slices ? static_cast<double>(own_bytes) / static_cast<double>(graph_.types[operand].bytes()) : 1;
      for (const auto& [source, read] : own.sources)
        all.sources[source] =
            std::max(all.sources[source], static_cast<int64_t>(std::min(share, 1.0) * static_cast<double>(read)));
      all.steps.insert(own.steps.begin(), own.steps.end());
    }
    // What adds up arrays of its own size is no part of it.
    constexpr int64_t most_growth = 2;
    return all.bytes() < most_growth * own_bytes ? all : stored;
  }

  const Graph& graph_;
  const UseIndex& index_;
  std::map<Id, Decoding> known_;
  int64_t steps_ = 0;
};

}  // namespace

std::optional<Ids> decoding_of(Id operand, DType dtype, const Graph& graph, const UseIndex& index) {
  const int64_t elements = graph.types[operand].elements();
  if (elements < least_elements) return std::nullopt;
  Tracer tracer(graph, index);
  const Decoding& decoding = tracer.trace(operand);
  const auto largest = std::ranges::max_element(decoding.sources, {}, [](const auto& source) { return source.second; });
  if (largest == decoding.sources.end()) return std::nullopt;

  const DType source_type = graph.types[largest->first].dtype();
  const Node* producer = index.producer(largest->first);
  const bool is_weight = is_integer(source_type) || producer == nullptr || producer->is<Constant, Communicate>();
  const bool is_narrow =
      static_cast<double>(decoding.bytes()) <= most_byte_share * static_cast<double>(bytes_of(dtype, elements));
  // A broadcast is narrow too, but is better computed before it.
  constexpr int64_t most_weights_in_byte = 8;
  const bool is_dense = largest->second * most_weights_in_byte >= elements;
  return is_weight && is_narrow && is_dense ? std::optional(Ids(decoding.steps.begin(), decoding.steps.end()))
                                            : std::nullopt;
}

}  // namespace tessera::detail
