#include "passes/passes.hpp"
#include "passes/rewriter.hpp"

namespace tessera::detail {
namespace {

constexpr int64_t most_parts = 32;

/// The largest divisor of `extent` up to `most`.
int64_t divisor_up_to(int64_t extent, int64_t most) {
  while (most > 1 && extent % most != 0) --most;
  return std::max<int64_t>(most, 1);
}

class Splitter final : public Rewriter {
public:
  Splitter(const Graph& graph, int64_t task_instructions) : Rewriter(graph), grain_(task_instructions) {}

private:
  Values rewrite(const Node& node, const Values& operands) override {
    std::optional<Value> split;
    if (const auto* dot = node.as<Dot>()) split = split_product(*dot, operands);
    if (const auto kind = node.is<Reduce>() ? source().reduction_of(node.regions[0]) : std::nullopt)
      split = split_reduce(*node.as<Reduce>(), *kind, operands);
    return split ? Values{*split} : copy(node, operands);
  }

  /// A reduction over the outermost dimension has too few results to share out, or else walks memory in long strides.
  std::optional<Value> split_reduce(const Reduce& op, Reduction kind, const Values& operands) const {
    const int64_t part_elements = 2 * grain_;
    const Value& x = operands[0];
    const int64_t elements = x.type().elements();
    Dims dims = op.dims;
    std::sort(dims.begin(), dims.end());
    std::erase_if(dims, [&](int64_t d) { return x.extent(d) == 1; });
    if (dims.empty() || elements < 4 * part_elements || product(pick(x.shape(), sequence(dims[0]))) >= 8)
      return std::nullopt;
    const int64_t dim = x.extent(dims[0]) < 8 && dims.size() > 1 ? dims[1] : dims[0];
    const int64_t most =
        std::min({elements / part_elements, product(pick(x.shape(), dims)) / 32, x.extent(dim), 16 * most_parts});
    const int64_t even = divisor_up_to(x.extent(dim), most);
    const int64_t parts = 4 * even > most ? even : most;
    if (parts < 2) return std::nullopt;
    const Dims inner = mapped(op.dims, [&](int64_t d) { return d < dim ? d : d + 1; });
    const Value partial = reduce(in_parts(x, dim, parts, identity(kind, x.dtype())), kind, inner);
    return reduce_with({partial}, {operands[1]}, {index_of(other_dims(x.rank() + 1, inner), dim)}, combining(kind))[0];
  }

  /// A product with a small result and a long sum becomes a batch of shorter ones.
  std::optional<Value> split_product(const Dot& op, const Values& operands) const {
    const Dims extents = op.extents(types_of(operands));
    const int64_t results = product(pick(extents, op.result));
    const Dims summed = other_dims(op.labels(), op.result);
    const int64_t depth = product(pick(extents, summed));
    if (results > 32768 || depth < grain_ / 2 || results * depth < 256 * grain_) return std::nullopt;
    const int64_t most = std::min(most_parts, 8 * depth / grain_);
    Dims order = op.lhs;
    std::erase_if(order, [&](int64_t label) {
      return !contains(summed, label) || 2 * divisor_up_to(extents[label], most) <= most;
    });
    if (order.empty()) return std::nullopt;
    const int64_t label = order[0];
    const int64_t parts = divisor_up_to(extents[label], most);
    Dot batched = op;
    Values pieces;
    for (Dims* labels : {&batched.lhs, &batched.rhs}) {
      const int64_t dim = index_of(*labels, label);
      pieces.push_back(in_parts(operands[pieces.size()], dim, parts, 0));
      labels->insert(labels->begin() + dim, op.labels());
    }
    batched.result.insert(batched.result.begin(), op.labels());
    return sum(emit(batched, pieces), {0});
  }

  int64_t grain_;
};

}  // namespace

Graph split_reductions(const Graph& graph, int64_t task_instructions) {
  return Splitter(graph, task_instructions).run();
}

}  // namespace tessera::detail
