#include "passes/lower/fusion.hpp"

#include "passes/lower/code_size.hpp"

namespace tessera::detail {
namespace {

/// One way in which a stage reads a value. Reads by the same path of views are computed once.
struct Reading {
  std::uint64_t path = 0;
  double elements = 0;
  int phase = 0;  ///< How many communications come before the stage.
  bool operator==(const Reading& other) const { return path == other.path; }
};

struct Facts {
  std::vector<Reading> readings;
  bool required = false;  ///< Something needs its buffer.
  bool kept = false;      ///< All read its buffer, even if it only moves data.
  int phase = 0;
  int region = 0;
  int64_t source_rows = -1;  ///< Of a view that only transposes: its dimension along the rows of the source.
  // Of its expression, down to the buffers:
  double work = 0;
  double loads = 0;
  int64_t depth = 0;     ///< The instructions on its longest path.
  int64_t size = 0;      ///< Its instructions, but for those that an earlier reader has counted.
  std::set<Id> buffers;  ///< Counted only for a GPU, whose kernels take few.
};

class Fusion {
public:
  Fusion(const Graph& graph, const ProcessorTraits& traits)
      : graph_(graph), traits_(traits), facts_(graph.types.size()), fused_(graph.types.size()) {}

  std::vector<bool> run() {
    decide_all();
    // What is read on both sides of a cut is now seen to be shared.
    if (!cuts_.empty()) decide_all();
    return fused_;
  }

private:
  void decide_all() {
    facts_.assign(facts_.size(), {});
    number_phases(graph_.body, 0);
    for (const Id id : std::exchange(cuts_, {})) facts_[id].required = true;
    find_readings(graph_.body);
    decide(graph_.body);
  }

  static bool only_moves(const Node& node) { return node.is<View, Reshape, Iota, Constant, DeviceIndex>(); }
  static bool only_transposes(const View& view, const TensorType& source) {
    return source.rank() > 1 && source.shape().back() > 1 && product(view.map.shape) <= source.elements() &&
           view.map.reads.back().is_plain(view.map.shape, source.shape().back());
  }
  double elements(Id id) const { return static_cast<double>(std::max<int64_t>(graph_.types[id].elements(), 1)); }
  double redundancy(Id id) const {
    double read = 0;
    for (const Reading& reading : facts_[id].readings) read += reading.elements;
    return read / elements(id);
  }
  bool is_shared(Id id) const { return redundancy(id) > 1.3; }

  void number_phases(const Region& region, int serial) {
    for (const Id id : region.parameters) facts_[id].region = serial;
    for (const Node& node : region.nodes) {
      int phase = 0;
      for (const Id id : node.operands) phase = std::max(phase, facts_[id].phase);
      for (const Id id : node.results)
        facts_[id] = {.phase = phase + (node.is<Communicate, CustomCall, While, Case>() ? 1 : 0), .region = serial};
      if (const auto* view = node.as<View>(); view != nullptr && only_transposes(*view, graph_.types[node.operands[0]]))
        facts_[node.results[0]].source_rows = view->map.reads.back().terms[0].dim;
      for (const Region& inner : node.regions) number_phases(inner, ++regions_);
    }
  }

  void read(Id id, Reading reading) {
    constexpr std::size_t most = 12;
    std::vector<Reading>& readings = facts_[id].readings;
    if (contains(readings, reading)) return;
    if (readings.size() < most) readings.push_back(reading);
    else readings.back().elements += reading.elements;
  }

  /// Whether a loop gathers from a transpose such that it would take one element from each row of the source. It is
  /// cheaper to transpose once, before the loop.
  bool cuts_across_rows(const Node& node) const {
    const Id table = node.operands[0];
    const int64_t rows = facts_[table].source_rows;
    if (rows < 0 || facts_[table].region == facts_[node.results[0]].region) return false;
    const Gather& op = *node.as<Gather>();
    return op.addressing.window(rows, op.shape) == 1 &&
           op.addressing.window(graph_.types[table].rank() - 1, op.shape) > 1;
  }

  /// Goes backwards, as if every computed value that is read more than once were stored.
  void find_readings(const Region& region) {
    constexpr double many_times = 8;
    for (const Id id : region.results) facts_[id].required = true;
    for (auto node = region.nodes.rbegin(); node != region.nodes.rend(); ++node) {
      for (const Region& inner : node->has_control_flow() ? std::span(node->regions) : std::span<const Region>{})
        find_readings(inner);
      const auto own_path = static_cast<std::uint64_t>(reinterpret_cast<std::uintptr_t>(&*node));
      const Id result = node->results.empty() ? -1 : node->results[0];
      const bool fusable = can_fuse(*node, graph_);
      if (node->is<Gather>() && cuts_across_rows(*node))
        facts_[node->operands[0]].required = facts_[node->operands[0]].kept = true;
      std::vector<Reading> readings;
      if (fusable && !facts_[result].kept && (only_moves(*node) || (!facts_[result].required && !is_shared(result))))
        readings = facts_[result].readings;
      if (result >= 0 && (readings.empty() || facts_[result].required))
        readings.push_back({own_path, elements(result), facts_[result].phase});
      for (std::size_t n = 0; n < node->operands.size(); ++n) {
        const Id operand = node->operands[n];
        if (node->is<Communicate, CustomCall, Barrier, Case, Sort, Relocate>()) facts_[operand].required = true;
        for (Reading reading : readings) {
          if (!fusable)
            reading = {own_path + n, elements(operand) * (node->is<Dot>() && is_reused(*node, operand) ? 2 : 1),
                       reading.phase};
          if (fusable && !node->is<Elementwise>()) reading.path = reading.path * 0x9E3779B97F4A7C15 + own_path + n;
          if (node->is<Concatenate>() && fusable) reading.elements *= elements(operand) / elements(result);
          // A pad reads no more than there is.
          if (const auto* view = node->as<View>(); view != nullptr && is_padding(*view))
            reading.elements *= std::min(1.0, elements(operand) / elements(result));
          if (result >= 0 && facts_[operand].region != facts_[result].region) reading.elements *= many_times;
          read(operand, reading);
        }
      }
    }
  }

  bool is_reused(const Node& dot, Id operand) const {
    return static_cast<double>(product(dot.as<Dot>()->extents(graph_.types_of(dot.operands)))) > 2 * elements(operand);
  }

  static bool is_padding(const View& view) {
    const auto reads = std::count_if(view.map.reads.begin(), view.map.reads.end(),
                                     [](const DimRead& read) { return read.terms.size() == 1; });
    return reads ==
           std::count_if(view.map.shape.begin(), view.map.shape.end(), [](int64_t extent) { return extent > 1; });
  }

  /// Whether computing a value at each reading costs less than storing it and loading it there.
  bool worth_repeating(Id id) const {
    constexpr double longest_scalar = 60;
    const Facts& facts = facts_[id];
    if (elements(id) == 1) return facts.work + facts.loads <= longest_scalar;
    if (facts.loads == 0 && facts.work <= 4) return true;
    // A value that is used in its own phase can pass through the cache, but a large one for a later phase cannot.
    const bool far = graph_.types[id].bytes() > traits_.cache_bytes &&
                     std::any_of(facts.readings.begin(), facts.readings.end(),
                                 [&](const Reading& reading) { return reading.phase != facts.phase; });
    const double load = far ? 8 : 2;
    const double once = facts.work + load * facts.loads;
    return redundancy(id) * once <= once + (2 + redundancy(id)) * load;
  }

  void decide(const Region& region) {
    constexpr std::size_t most_buffers = 24;
    for (const Node& node : region.nodes) {
      for (const Region& inner : node.has_control_flow() ? std::span(node.regions) : std::span<const Region>{})
        decide(inner);
      if (!can_fuse(node, graph_)) continue;
      const Id id = node.results[0];
      Facts& facts = facts_[id];
      const auto* op = node.as<Elementwise>();
      facts.work = op != nullptr ? info(op->fn).cost : node.is<Gather, Concatenate>() ? 2 : 0;
      for (const Id& operand : node.operands) {
        if (&*std::find(node.operands.begin(), node.operands.end(), operand) != &operand) continue;
        // What is broadcast is mostly computed outside the inner loop.
        const double share = std::min(1.0, elements(operand) / elements(id));
        facts.work += share * (fused_[operand] ? facts_[operand].work : 0);
        facts.loads += share * (fused_[operand] ? facts_[operand].loads : 1);
        if (fused_[operand]) {
          facts.depth = std::max(facts.depth, facts_[operand].depth);
          facts.size += std::exchange(facts_[operand].size, 0);
        }
        if (traits_.is_gpu())
          facts.buffers.merge(fused_[operand] ? std::set(facts_[operand].buffers) : std::set{operand});
      }
      if (elements(id) > 1 && facts.loads < 0.1) facts.loads = 0;
      const int64_t own_size = op != nullptr ? code_size(op->fn) : least_code_size;
      facts.depth += own_size;
      facts.size += own_size;
      const bool is_wanted = facts.buffers.size() <= most_buffers && !facts.kept &&
                             (only_moves(node) || (!facts.required && (!is_shared(id) || worth_repeating(id))));
      const bool is_too_long = std::max(facts.depth, facts.size) >= most_stage_code;
      if (is_wanted && is_too_long) cuts_.push_back(id);
      fused_[id] = is_wanted && !is_too_long;
    }
  }

  const Graph& graph_;
  const ProcessorTraits& traits_;
  std::vector<Facts> facts_;
  std::vector<bool> fused_;
  Ids cuts_;  ///< The values that are stored only because their expressions would be too long.
  int regions_ = 0;
};

}  // namespace

bool can_fuse(const Node& node, const Graph& graph) {
  constexpr std::size_t most_pieces = 4;
  if (node.is<Concatenate>()) return node.operands.size() <= most_pieces;
  return node.is<Elementwise, View, Reshape, Iota, Gather, DeviceIndex>() ||
         (node.is<Constant>() && graph.types[node.results[0]].rank() == 0);
}

std::vector<bool> choose_fused(const Graph& graph, const ProcessorTraits& traits) {
  return Fusion(graph, traits).run();
}

}  // namespace tessera::detail
