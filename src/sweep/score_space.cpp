#include "sweep/score_space.hpp"

namespace tessera::detail {
namespace {

constexpr std::size_t most_members = 512;  ///< It bounds the length of a formula, and keeps the time linear.

bool is_function(const Node& node, Fn fn) { return node.is<Elementwise>() && node.as<Elementwise>()->fn == fn; }

/// Whether each element of the result comes from one element of each operand, and no two from the same.
bool keeps_elements(const Node& node, const Graph& graph) {
  const auto* view = node.as<View>();
  if (view == nullptr) return node.is<Elementwise, Reshape, Constrain>();
  return only_permutes(*view, graph.types[node.operands[0]].shape());
}

/// Spreads labels from one value over all that are joined to it, forwards and backwards.
class Flood {
public:
  Flood(const Graph& graph, const UseIndex& index, const Region& region, const std::vector<bool>& from_product)
      : graph_(graph), index_(index), region_(region), from_product_(from_product) {}

  /// Marks the values that it meets as `seen`.
  std::optional<ScoreSpace> run(Id seed, std::vector<bool>& seen) {
    reach(seed, mapped(shape_of(seed), [&](int64_t extent) { return extent == 1 ? Dims{} : Dims{add_label(extent)}; }));
    while (!pending_.empty() && space_.members.size() <= most_members) {
      const Id id = pending_.back();
      pending_.pop_back();
      seen[id] = true;
      spread_backwards(id);
      spread_forwards(id);
    }
    if (!pending_.empty() || !is_consistent_) return std::nullopt;
    number_labels();
    for (std::vector<const Node*>* nodes : {&space_.products, &space_.readers}) {
      std::ranges::sort(*nodes);
      nodes->erase(std::unique(nodes->begin(), nodes->end()), nodes->end());
    }
    space_.columns = softmax_labels();
    return space_.columns.empty() ? std::nullopt : std::optional(std::move(space_));
  }

private:
  const Dims& shape_of(Id id) const { return graph_.types[id].shape(); }
  bool is_here(const Node* node) const {
    return std::less_equal()(region_.nodes.data(), node) && std::less_equal()(node, &region_.nodes.back());
  }

  int64_t add_label(int64_t extent) {
    space_.extents.push_back(extent);
    return std::ssize(space_.extents) - 1;
  }

  /// With the parts of each label that a reshape has cut.
  Dims refined(const Dims& labels) const {
    Dims all;
    for (const int64_t label : labels)
      all = joined(std::move(all), parts_.contains(label) ? refined(parts_.at(label)) : Dims{label});
    return all;
  }
  Labelling refined(const Labelling& labelling) const {
    return mapped(labelling, [&](const Dims& labels) { return refined(labels); });
  }

  void reach(Id id, const Labelling& labelling) {
    const auto [entry, is_new] = space_.members.try_emplace(id, labelling);
    if (is_new) pending_.push_back(id);
    else is_consistent_ = is_consistent_ && refined(entry->second) == refined(labelling);
  }

  /// Cuts the label, if any, that a dimension ends in when `trailing` elements come after it.
  void cut_at(const Dims& labels, int64_t trailing) {
    for (auto label = labels.rbegin(); label != labels.rend() && trailing > 1; ++label) {
      const int64_t extent = space_.extents[*label];
      if (extent > trailing && extent % trailing == 0)
        parts_[*label] = {add_label(extent / trailing), add_label(trailing)};
      if (trailing % extent != 0) return;
      trailing /= extent;
    }
  }

  void reach_reshaped(Id from, Id to) {
    const auto labels = [&] { return refined(flattened(space_.members.at(from))); };
    for (const int64_t stride : row_major_strides(shape_of(to))) cut_at(labels(), stride);
    const std::optional<Labelling> labelling = relabelled(labels(), space_.extents, shape_of(to));
    if (labelling) reach(to, *labelling);
    else is_consistent_ = false;
  }

  void spread_backwards(Id id) {
    const Node& node = *index_.producer(id);
    const Labelling labelling = space_.members.at(id);
    if (!is_here(&node)) is_consistent_ = false;
    else if (node.is<Dot>()) space_.products.push_back(&node);
    else if (node.is<Reshape>()) reach_reshaped(id, node.operands[0]);
    else if (node.is<View>()) reach(node.operands[0], labelling_of_source(*node.as<View>(), labelling));
    if (!node.is<Elementwise, Constrain>()) return;
    for (const Id operand : node.operands) {
      if (from_product_[operand]) reach(operand, labelling);
    }
  }

  void reach_view(const Node& node, const Labelling& source) {
    const IndexMap& map = node.as<View>()->map;
    Labelling labelling(map.shape.size());
    for (std::size_t d = 0; d < source.size(); ++d) {
      if (!source[d].empty()) labelling[map.reads[d].terms[0].dim] = source[d];
    }
    reach(node.results[0], labelling);
  }

  void spread_forwards(Id id) {
    const Labelling labelling = space_.members.at(id);
    if (index_.is_returned(id)) space_.returned.push_back(id);
    for (const Node* user : index_.users(id)) {
      if (!is_here(user)) is_consistent_ = false;
      else if (!keeps_elements(*user, graph_)) space_.readers.push_back(user);
      else if (user->is<Reshape>()) reach_reshaped(id, user->results[0]);
      else if (user->is<View>()) reach_view(*user, labelling);
      else reach(user->results[0], labelling);
    }
  }

  /// Leaves only the labels that were not cut.
  void number_labels() {
    const Dims kept = refined(flattened(space_.members.begin()->second));
    for (auto& [id, labelling] : space_.members) {
      labelling = refined(labelling);
      for (Dims& labels : labelling) labels = mapped(labels, [&](int64_t label) { return index_of(kept, label); });
    }
    space_.extents = pick(space_.extents, kept);
  }

  /// Whether a value is an exponential, or one that has only been converted or masked.
  bool is_weight(Id id) const {
    const Node* node = space_.members.contains(id) ? index_.producer(id) : nullptr;
    if (node == nullptr || is_function(*node, Fn::exp)) return node != nullptr;
    if (is_function(*node, Fn::select)) return is_weight(node->operands[1]);
    if (is_function(*node, Fn::multiply)) {
      const bool is_first = space_.members.contains(node->operands[0]);
      return is_first != space_.members.contains(node->operands[1]) && is_weight(node->operands[is_first ? 0 : 1]);
    }
    return (is_function(*node, Fn::convert) || node->is<View>()) && is_weight(node->operands[0]);
  }

  bool is_shifted_exponential(Id id) const {
    const Node& node = *index_.producer(id);
    if (!is_function(node, Fn::exp)) return false;
    const Node& exponent = *index_.producer(node.operands[0]);
    return is_function(exponent, Fn::subtract) && index_.made_by<View>(exponent.operands[1]) != nullptr;
  }

  /// A softmax shows in a maximum or in a sum of its weights. Where those were taken earlier, its gradient has a sum.
  Dims softmax_labels() const {
    const bool is_shifted =
        std::ranges::any_of(space_.members, [&](const auto& member) { return is_shifted_exponential(member.first); });
    for (const Node* reader : space_.readers) {
      if (!reader->is<Reduce>() || !space_.members.contains(reader->operands[0])) continue;
      const bool is_maximum = graph_.reduction_of(reader->regions[0]) == Reduction::max;
      if (!is_maximum && !is_shifted && !is_weight(reader->operands[0])) continue;
      return flattened(pick(space_.members.at(reader->operands[0]), reader->as<Reduce>()->dims));
    }
    return {};
  }

  const Graph& graph_;
  const UseIndex& index_;
  const Region& region_;
  const std::vector<bool>& from_product_;
  ScoreSpace space_;
  std::map<int64_t, Dims> parts_;
  Ids pending_;
  bool is_consistent_ = true;
};

struct SpaceFinder {
  const Graph& graph;
  const UseIndex& index;
  std::vector<bool> from_product = values_from_products(graph);
  std::vector<bool> seen = std::vector<bool>(graph.types.size());
  std::vector<ScoreSpace> spaces{};

  void search(const Region& region) {
    for (const Node& node : region.nodes) {
      for (const Region& inner : node.regions) search(inner);
      if (!is_function(node, Fn::exp) || !from_product[node.results[0]] || seen[node.results[0]]) continue;
      std::optional<ScoreSpace> space = Flood(graph, index, region, from_product).run(node.results[0], seen);
      if (space) spaces.push_back(*std::move(space));
    }
  }
};

}  // namespace

std::optional<Labelling> relabelled(const Dims& labels, const Dims& extents, const Dims& shape) {
  Labelling labelling(shape.size());
  auto next = labels.begin();
  for (std::size_t d = 0; d < shape.size(); ++d) {
    while (next != labels.end() && product(pick(extents, labelling[d])) < shape[d]) labelling[d].push_back(*next++);
    if (product(pick(extents, labelling[d])) != shape[d]) return std::nullopt;
  }
  return labelling;
}

Labelling labelling_of_source(const View& view, const Labelling& labelling) {
  return mapped(view.map.reads,
                [&](const DimRead& read) { return read.terms.empty() ? Dims{} : labelling[read.terms[0].dim]; });
}

std::optional<std::size_t> ScoreSpace::member_operand(const Node& reader) const {
  const auto is_member = [&](Id id) { return members.contains(id); };
  if (std::ranges::count_if(reader.operands, is_member) != 1) return std::nullopt;
  return std::ranges::find_if(reader.operands, is_member) - reader.operands.begin();
}

std::vector<bool> values_from_products(const Graph& graph) {
  std::vector<bool> marks(graph.types.size());
  walk(graph.body, [&](const Node& node) {
    const bool has_such_operand = std::ranges::any_of(node.operands, [&](Id id) { return marks[id]; });
    if (node.is<Dot>() || (has_such_operand && keeps_elements(node, graph))) marks[node.results[0]] = true;
  });
  return marks;
}

std::vector<ScoreSpace> find_score_spaces(const Graph& graph, const UseIndex& index) {
  SpaceFinder finder{graph, index};
  finder.search(graph.body);
  return std::move(finder.spaces);
}

}  // namespace tessera::detail
