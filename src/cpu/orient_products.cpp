// A product's vectors run along the last dimension of its result. If that one is short, as the colours of an image or
// the phases of a transposed convolution are, it is cheaper to put another there and read the result transposed.

#include "cpu/passes.hpp"
#include "graph/rewriter.hpp"

namespace tessera::detail {
namespace {

// Costs are in vector multiply-adds, for one element.
constexpr double transposing_cost = 2;
constexpr double scattered_packing_cost = 1;
constexpr double packing_multiply_adds = 4;  ///< Copying a vector to a pack takes as long as so many.
/// With one vector to a row, the broadcasts of the other operand take more time than the arithmetic.
constexpr double single_vector_slowdown = 1.5;
constexpr double margin = 0.9;  ///< The costs are rough, so another order must promise that share or less.

class Orienter final : public Rewriter {
public:
  Orienter(const Graph& graph, const ProcessorTraits& traits) : Rewriter(graph), traits_(traits) {}

private:
  Values rewrite(const Node& node, const Values& operands) override {
    const auto* op = node.as<Dot>();
    if (op == nullptr) return copy(node, operands);
    const Dims extents = op->extents(types_of(operands));
    if (product(extents) < traits_.task_instructions) return copy(node, operands);

    Dot best = *op;
    double least = margin * cost(*op, node.operands, extents);
    for (const int64_t label : op->result) {
      Dot turned = *op;
      std::erase(turned.result, label);
      turned.result.push_back(label);
      const double price = cost(turned, node.operands, extents) + transposing_cost;
      if (price >= least) continue;
      best = turned;
      least = price;
    }
    if (best.result == op->result) return copy(node, operands);
    const Dims back = mapped(op->result, [&](int64_t label) { return index_of(best.result, label); });
    return {transpose(emit(best, operands), back)};
  }

  /// For one element of the result, in vector multiply-adds.
  double cost(const Dot& op, const Ids& operands, const Dims& extents) const {
    Dims result = op.result;
    std::erase_if(result, [&](int64_t label) { return extents[label] == 1; });
    if (result.empty()) return 0;
    const bool in_lhs = contains(op.lhs, result.back());
    const Dims& labels = in_lhs ? op.lhs : op.rhs;
    const Dims& others = in_lhs ? op.rhs : op.lhs;
    const Id operand = operands[in_lhs ? 0 : 1];
    const int64_t dim = index_of(labels, result.back());

    // Dimensions that lie together in a dense operand and in the result become one loop.
    int64_t width = extents[result.back()];
    const bool is_dense = use_index().made_by<View>(operand) == nullptr;
    const int64_t neighbours = is_dense ? std::min(dim, std::ssize(result) - 1) : 0;
    for (int64_t n = 1; n <= neighbours; ++n) {
      const int64_t label = result[result.size() - 1 - n];
      if (labels[dim - n] != label || contains(others, label)) break;
      width *= extents[label];
    }
    const int64_t lanes = lanes_of(op.dtype, traits_);
    const double multiplying = ratio(ceil_div(width, lanes), width) * (width <= lanes ? single_vector_slowdown : 1);
    const bool contiguous = is_contiguous(operand, labels, result.back(), extents);
    const int64_t rows = contains(others, result.back()) ? 1 : product(pick(extents, other_dims(op.labels(), labels)));
    const double packing =
        (contiguous ? packing_multiply_adds * multiplying : scattered_packing_cost) / static_cast<double>(rows);
    return static_cast<double>(product(pick(extents, other_dims(op.labels(), op.result)))) * (multiplying + packing);
  }

  static double ratio(int64_t a, int64_t b) { return static_cast<double>(a) / static_cast<double>(b); }

  bool is_contiguous(Id operand, const Dims& labels, int64_t label, const Dims& extents) const {
    const int64_t dim = index_of(labels, label);
    const auto* view = use_index().made_by<View>(operand);
    if (view == nullptr) return product(pick(extents, {labels.begin() + dim + 1, labels.end()})) == 1;
    return !view->map.reads.empty() && contains(view->map.reads.back().terms, DimRead::Term{dim, 1});
  }

  const ProcessorTraits& traits_;
};

}  // namespace

Graph orient_products(const Graph& graph, const ProcessorTraits& traits) { return Orienter(graph, traits).run(); }

}  // namespace tessera::detail
