// A softmax may run along scores that are joined with others: a sink for each head, or those of the newest keys. What
// is done to the whole can be done to each piece, and only their maxima and their sums need to meet.

#include "graph/rewriter.hpp"
#include "sweep/worth.hpp"

namespace tessera::detail {
namespace {

constexpr std::size_t most_pieces = 4;
constexpr std::size_t most_values = 256;  ///< That come from one concatenation. It keeps the time linear.
constexpr int deepest_operand = 8;        ///< How far back other operands are taken apart too, as a gradient's need.

class JointSplitter final : public Rewriter {
public:
  explicit JointSplitter(const Graph& graph) : Rewriter(graph) {
    const std::vector<bool> from_product = values_from_products(graph);
    walk(graph.body, [&](const Node& node) {
      if (!node.is<Concatenate>() || node.operands.size() > most_pieces) return;
      const auto has_scores = [&](Id id) {
        return from_product[id] && graph.types[id].extent(node.as<Concatenate>()->dim) > most_stored_columns;
      };
      if (std::ranges::any_of(node.operands, has_scores)) follow(node);
    });
  }

  bool has_found_any() const { return !joints_.empty(); }

private:
  /// Notes the values that come from a concatenation element by element, if a softmax runs along it.
  void follow(const Node& joint) {
    Ids values{joint.results[0]};
    bool has_exponential = false;
    bool is_reduced = false;
    for (std::size_t n = 0; n < values.size() && values.size() <= most_values; ++n) {
      for (const Node* user : use_index().users(values[n])) {
        if (const auto* reduce = user->as<Reduce>())
          is_reduced = is_reduced || contains(reduce->dims, joint.as<Concatenate>()->dim);
        if (!user->is<Elementwise>() || contains(values, user->results[0])) continue;
        values.push_back(user->results[0]);
        has_exponential = has_exponential || user->as<Elementwise>()->fn == Fn::exp;
      }
    }
    const auto is_taken = [&](Id id) { return joints_.contains(id); };
    if (!has_exponential || !is_reduced || values.size() > most_values || std::ranges::any_of(values, is_taken)) return;
    for (const Id id : values) joints_[id] = &joint;
  }

  /// The part of `x` along `dim` that goes with piece `n`.
  Value slice_of(const Value& x, int64_t dim, const Node& joint, std::size_t n) const {
    const auto extent = [&](std::size_t piece) {
      return source().types[joint.operands[piece]].extent(joint.as<Concatenate>()->dim);
    };
    int64_t first = 0;
    for (std::size_t earlier = 0; earlier < n; ++earlier) first += extent(earlier);
    return slice_in_dim(x, dim, first, first + extent(n));
  }

  Value piece_of(Id id, const Node& joint, std::size_t n, int depth) {
    if (const auto known = pieces_.find({id, &joint, n});
        known != pieces_.end() && draft().in_scope(known->second.id()))
      return known->second;
    const Node* node = use_index().producer(id);
    const auto of_operand = [&](Id operand) { return piece_of(operand, joint, n, depth + 1); };
    Value piece;
    if (node == &joint) piece = rewritten(joint.operands[n]);
    else if (node != nullptr && node->is<Elementwise>() && depth < deepest_operand)
      piece = emit(node->op, mapped(node->operands, of_operand));
    else piece = slice_of(rewritten(id), joint.as<Concatenate>()->dim, joint, n);
    return pieces_[{id, &joint, n}] = piece;
  }

  Values pieces_of(Id id) {
    const Node& joint = *joints_.at(id);
    return mapped(sequence(std::ssize(joint.operands)), [&](int64_t n) { return piece_of(id, joint, n, 0); });
  }
  int64_t dim_of(Id id) const { return joints_.at(id)->as<Concatenate>()->dim; }

  static Value all_combined(const Values& parts, Reduction kind) {
    return std::accumulate(parts.begin() + 1, parts.end(), parts[0],
                           [&](const Value& a, const Value& b) { return apply(combiner(kind), a, b); });
  }

  Value product_by_pieces(const Node& node, const Values& operands, std::size_t side) {
    const Dot& op = *node.as<Dot>();
    const Id id = node.operands[side];
    const int64_t label = (side == 0 ? op.lhs : op.rhs)[dim_of(id)];
    const int64_t other_dim = index_of(side == 0 ? op.rhs : op.lhs, label);
    Values parts = pieces_of(id);
    for (std::size_t n = 0; n < parts.size(); ++n) {
      const Value other =
          other_dim < 0 ? operands[1 - side] : slice_of(operands[1 - side], other_dim, *joints_.at(id), n);
      parts[n] = emit(op, side == 0 ? Values{parts[n], other} : Values{other, parts[n]});
    }
    return contains(op.result, label) ? concatenate(parts, index_of(op.result, label))
                                      : all_combined(parts, Reduction::sum);
  }

  Values rewrite(const Node& node, const Values& operands) override {
    if (node.is<Elementwise>() && joints_.contains(node.results[0]))
      return {concatenate(pieces_of(node.results[0]), dim_of(node.results[0]))};
    for (const std::size_t side : {0, 1}) {
      if (node.is<Dot>() && joints_.contains(node.operands[side])) return {product_by_pieces(node, operands, side)};
    }
    const auto* reduce = node.as<Reduce>();
    const std::optional<Reduction> kind = reduce != nullptr ? source().reduction_of(node.regions[0]) : std::nullopt;
    if (!kind || !joints_.contains(node.operands[0]) || !contains(reduce->dims, dim_of(node.operands[0])))
      return copy(node, operands);
    const auto reduced = [&](const Value& piece) { return reduce_in_type(piece, *kind, reduce->dims); };
    return {all_combined(mapped(pieces_of(node.operands[0]), reduced), *kind)};
  }

  std::map<Id, const Node*> joints_;  ///< The concatenation that each value comes from.
  std::map<std::tuple<Id, const Node*, std::size_t>, Value> pieces_;
};

}  // namespace

std::optional<Graph> split_joined_scores(const Graph& graph, const SweepCriteria& /*criteria*/) {
  JointSplitter splitter(graph);
  return splitter.has_found_any() ? std::optional(splitter.run()) : std::nullopt;
}

}  // namespace tessera::detail
