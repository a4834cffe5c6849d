#include "kernel/lower/fusion.hpp"

#include "kernel/lower/code_size.hpp"
#include "kernel/lower/decoding.hpp"

namespace tessera::detail {
namespace {

// Work is in vector instructions for one element.
constexpr double near_load_work = 2;         ///< Of a load from the cache.
constexpr double far_load_work = 8;          ///< Of one from memory.
constexpr double indexing_work = 2;          ///< Of a gather's or a concatenation's choice of address.
constexpr double most_repeated_scalar = 60;  ///< Less than a launch of its own would take.
constexpr double most_free_work = 4;         ///< Without loads, this much is no dearer than the load that it replaces.
constexpr double negligible_loads = 0.1;     ///< For each element: those of a broadcast leave the inner loop.

constexpr double least_sharing = 1.3;      ///< Readings for each element. Less is only the overlap at borders.
constexpr double readings_in_loop = 8;     ///< A guess at the trips of a loop that reads a value from outside.
constexpr double readings_by_product = 2;  ///< Enough to count as shared.
constexpr std::size_t most_readings = 12;  ///< That are told apart. It keeps the time linear.

// A sweep does hundreds of multiply-adds for each element that it reads, so a huge operand may take this much work.
constexpr int64_t huge_bytes = int64_t{256} << 20;
constexpr double most_swept_work = 16;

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
  bool is_swept = false;  ///< A sweep reads it, or a view of it.
  int phase = 0;
  int region = 0;
  int64_t source_rows = -1;  ///< Of a view that only transposes: its dimension along the rows of the source.
  // Of its expression, down to the buffers:
  double work = 0;
  double loads = 0;
  double loaded_bytes = 0;
  int64_t depth = 0;     ///< The instructions on its longest path.
  int64_t size = 0;      ///< Its instructions, but for those that an earlier reader has counted.
  std::set<Id> buffers;  ///< Counted only if they have a limit.
};

class Fusion {
public:
  Fusion(const Graph& graph, const Backend& backend, bool frugal)
      : graph_(graph),
        frugal_(frugal),
        cache_bytes_(backend.traits().cache_bytes),
        most_buffers_(backend.most_fused_buffers()),
        sharing_results_(static_cast<double>(backend.results_sharing_element())),
        facts_(graph.types.size()),
        fused_(graph.types.size()) {
    if (backend.decodes_in_products()) find_decodings();
  }

  std::vector<bool> run() {
    decide_all();
    // What is read on both sides of a cut is now seen to be shared.
    if (!cuts_.empty()) decide_all();
    return fused_;
  }

private:
  void find_decodings() {
    const UseIndex index(graph_);
    walk(graph_.body, [&](const Node& node) {
      if (!node.is<Dot>()) return;
      for (const Id operand : node.operands) {
        const Ids steps = decoding_of(operand, node.as<Dot>()->dtype, graph_, index).value_or(Ids{});
        decodings_.insert(steps.begin(), steps.end());
      }
    });
  }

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
  bool is_shared(Id id) const { return redundancy(id) > least_sharing; }

  void number_phases(const Region& region, int serial) {
    for (const Id id : region.parameters) facts_[id].region = serial;
    for (const Node& node : region.nodes) {
      int phase = 0;
      for (const Id id : node.operands) phase = std::max(phase, facts_[id].phase);
      if (node.is<Communicate, CustomCall, While, Case>()) ++phase;
      for (const Id id : node.results) facts_[id] = {.phase = phase, .region = serial};
      if (const auto* view = node.as<View>(); view != nullptr && only_transposes(*view, graph_.types[node.operands[0]]))
        facts_[node.results[0]].source_rows = view->map.reads.back().terms[0].dim;
      for (const Region& inner : node.regions) number_phases(inner, ++regions_);
    }
  }

  void read(Id id, Reading reading) {
    std::vector<Reading>& readings = facts_[id].readings;
    if (contains(readings, reading)) return;
    if (readings.size() < most_readings) readings.push_back(reading);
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
    for (const Id id : region.results) facts_[id].required = true;
    for (auto node = region.nodes.rbegin(); node != region.nodes.rend(); ++node) {
      for (const Region& inner : open_regions(*node)) find_readings(inner);
      if (node->is<Gather>() && cuts_across_rows(*node)) {
        facts_[node->operands[0]].required = true;
        facts_[node->operands[0]].kept = true;
      }
      const std::vector<Reading> readings = readings_of(*node);
      for (std::size_t n = 0; n < node->operands.size(); ++n) {
        const Id operand = node->operands[n];
        if (node->is<Communicate, CustomCall, Barrier, Case, Sort, Relocate>()) facts_[operand].required = true;
        if (node->is<Sweep>() || (only_moves(*node) && facts_[node->results[0]].is_swept))
          facts_[operand].is_swept = true;
        for (const Reading& reading : readings) read(operand, of_operand(*node, n, reading));
      }
    }
  }

  static std::span<const Region> open_regions(const Node& node) {
    return node.has_control_flow() ? std::span(node.regions) : std::span<const Region>{};
  }
  static std::uint64_t path_of(const Node& node) { return reinterpret_cast<std::uintptr_t>(&node); }

  /// Where a node is computed: in the readers of its result, in a stage of its own, or both.
  std::vector<Reading> readings_of(const Node& node) const {
    if (node.results.empty()) return {};
    const Id result = node.results[0];
    const Facts& facts = facts_[result];
    const bool goes_along =
        only_moves(node) || (!facts.required && (!is_shared(result) || decodings_.contains(result)));
    std::vector<Reading> readings;
    if (can_fuse(node, graph_) && !facts.kept && goes_along) readings = facts.readings;
    if (readings.empty() || facts.required) readings.push_back({path_of(node), elements(result), facts.phase});
    return readings;
  }

  /// The reading of operand `n` that a reading of the node's result brings about.
  Reading of_operand(const Node& node, std::size_t n, Reading reading) const {
    constexpr std::uint64_t scrambler = 0x9E3779B97F4A7C15;
    const Id operand = node.operands[n];
    const Id result = node.results[0];
    const double share = elements(operand) / elements(result);
    if (!can_fuse(node, graph_)) {
      reading.path = path_of(node) + n;
      reading.elements = elements(operand) * (is_reused(node, n) ? readings_by_product : 1);
    } else if (!node.is<Elementwise>()) {
      reading.path = reading.path * scrambler + path_of(node) + n;
      if (node.is<Concatenate>()) reading.elements *= share;
    }
    // A pad reads no more than there is.
    if (const auto* view = node.as<View>(); view != nullptr && is_padding(*view))
      reading.elements *= std::min(1.0, share);
    if (facts_[operand].region != facts_[result].region) reading.elements *= readings_in_loop;
    return reading;
  }

  bool is_reused(const Node& node, std::size_t n) const {
    if (const auto* sweep = node.as<Sweep>()) return is_reused(*sweep, graph_.types_of(node.operands), n);
    const auto* dot = node.as<Dot>();
    return dot != nullptr && static_cast<double>(product(dot->extents(graph_.types_of(node.operands)))) >
                                 sharing_results_ * elements(node.operands[n]);
  }

  /// Each tile of rows reads the columns again. A few would not repay storing all of a cache, of which little is in
  /// use.
  static bool is_reused(const Sweep& op, const Types& operands, std::size_t n) {
    constexpr int64_t many_rows = 512;
    if (n >= op.labels.size()) return n == op.labels.size();  // Of the plan's operands, the states are searched.
    const Dims extents = op.extents(operands);
    return op.has_columns(op.labels[n]) && !op.has_rows(op.labels[n]) && product(pick(extents, op.rows)) > many_rows;
  }

  static bool is_padding(const View& view) {
    const auto reads = std::count_if(view.map.reads.begin(), view.map.reads.end(),
                                     [](const DimRead& read) { return read.terms.size() == 1; });
    return reads ==
           std::count_if(view.map.shape.begin(), view.map.shape.end(), [](int64_t extent) { return extent > 1; });
  }

  /// Whether computing a value at each reading costs less than storing it and loading it there.
  bool worth_repeating(Id id) const {
    const Facts& facts = facts_[id];
    if (elements(id) == 1) return facts.work + facts.loads <= most_repeated_scalar;
    if (facts.loads == 0 && facts.work <= most_free_work) return true;
    if (frugal_ && !has_small_sources(id)) return false;
    // A value that is used in its own phase can pass through the cache, but a large one for a later phase cannot.
    const bool far = graph_.types[id].bytes() > cache_bytes_ &&
                     std::any_of(facts.readings.begin(), facts.readings.end(),
                                 [&](const Reading& reading) { return reading.phase != facts.phase; });
    const double load = far ? far_load_work : near_load_work;
    const double once = facts.work + load * facts.loads;
    const double storing = 2 * load;  // A store reads its line first.
    return redundancy(id) * once <= once + storing + redundancy(id) * load;
  }

  /// Whether they are no larger than it is. If it is not stored, they live as long as it would have.
  bool has_small_sources(Id id) const {
    return facts_[id].loaded_bytes <= least_sharing * static_cast<double>(element_bytes(graph_.types[id].dtype()));
  }

  bool spares_huge_buffer(Id id) const {
    const Facts& facts = facts_[id];
    return facts.is_swept && graph_.types[id].bytes() >= huge_bytes && facts.work <= most_swept_work &&
           has_small_sources(id);
  }

  /// Adds up what the expression of a node takes, down to the buffers.
  void measure(const Node& node) {
    const Id id = node.results[0];
    Facts& facts = facts_[id];
    const auto* op = node.as<Elementwise>();
    if (op != nullptr) facts.work = info(op->fn).cost;
    if (node.is<Gather, Concatenate>()) facts.work = indexing_work;
    for (int64_t n = 0; n < std::ssize(node.operands); ++n) {
      const Id operand = node.operands[n];
      if (index_of(node.operands, operand) < n) continue;
      // What is broadcast is mostly computed outside the inner loop.
      const double share = std::min(1.0, elements(operand) / elements(id));
      if (!fused_[operand]) {
        facts.loads += share;
        facts.loaded_bytes += share * static_cast<double>(element_bytes(graph_.types[operand].dtype()));
        if (most_buffers_) facts.buffers.insert(operand);
        continue;
      }
      Facts& inner = facts_[operand];
      facts.work += share * inner.work;
      facts.loads += share * inner.loads;
      facts.loaded_bytes += share * inner.loaded_bytes;
      facts.depth = std::max(facts.depth, inner.depth);
      facts.size += std::exchange(inner.size, 0);
      facts.buffers.insert(inner.buffers.begin(), inner.buffers.end());
    }
    if (elements(id) > 1 && facts.loads < negligible_loads) facts.loads = 0;
    const int64_t own_size = op != nullptr ? code_size(op->fn) : least_code_size;
    facts.depth += own_size;
    facts.size += own_size;
  }

  bool is_worth_fusing(const Node& node) const {
    const Id id = node.results[0];
    const Facts& facts = facts_[id];
    if (facts.kept || (most_buffers_ && std::ssize(facts.buffers) > *most_buffers_)) return false;
    if (only_moves(node)) return true;
    return !facts.required &&
           (!is_shared(id) || decodings_.contains(id) || worth_repeating(id) || spares_huge_buffer(id));
  }

  void decide(const Region& region) {
    for (const Node& node : region.nodes) {
      for (const Region& inner : open_regions(node)) decide(inner);
      if (!can_fuse(node, graph_)) continue;
      measure(node);
      const Id id = node.results[0];
      const bool is_wanted = is_worth_fusing(node);
      const bool is_too_long = std::max(facts_[id].depth, facts_[id].size) >= most_stage_code;
      if (is_wanted && is_too_long) cuts_.push_back(id);
      fused_[id] = is_wanted && !is_too_long;
    }
  }

  const Graph& graph_;
  bool frugal_;
  int64_t cache_bytes_;
  std::optional<int64_t> most_buffers_;
  double sharing_results_;
  std::vector<Facts> facts_;
  std::vector<bool> fused_;
  std::set<Id> decodings_;  ///< The values on the way from weights to a product.
  Ids cuts_;                ///< The values that are stored only because their expressions would be too long.
  int regions_ = 0;
};

}  // namespace

bool can_fuse(const Node& node, const Graph& graph) {
  constexpr std::size_t most_pieces = 4;  // Each element tests them all.
  if (node.is<Concatenate>()) return node.operands.size() <= most_pieces;
  return node.is<Elementwise, View, Reshape, Iota, Gather, DeviceIndex>() ||
         (node.is<Constant>() && graph.types[node.results[0]].rank() == 0);
}

std::vector<bool> choose_fused(const Graph& graph, const Backend& backend, bool frugal) {
  return Fusion(graph, backend, frugal).run();
}

}  // namespace tessera::detail
