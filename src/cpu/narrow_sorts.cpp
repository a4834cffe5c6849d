#include "cpu/passes.hpp"
#include "graph/rewriter.hpp"

namespace tessera::detail {
namespace {

class SortNarrower final : public Rewriter {
public:
  using Rewriter::Rewriter;

  /// Whether all that reads the results of a sort takes the same dynamic slice along its lines.
  bool is_only_sliced(const Node& sort) const {
    const Sort* op = sort.as<Sort>();
    if (op == nullptr || op->keep) return false;
    const Node* first = nullptr;
    for (const Id id : sort.results) {
      if (use_index().is_returned(id)) return false;
      for (const Node* user : use_index().users(id)) {
        if (first == nullptr) first = user;
        if (!slices(*user, id, op->dim) || user->operands[1] != first->operands[1]) return false;
        if (user->as<Gather>()->shape != first->as<Gather>()->shape) return false;
      }
    }
    return first != nullptr;
  }

private:
  bool slices(const Node& node, Id table, int64_t dim) const {
    const auto* op = node.as<Gather>();
    if (op == nullptr || node.operands[0] != table || op->fill) return false;
    const Dims& shape = source().types[table].shape();
    const Dims others = other_dims(std::ssize(shape), {dim});
    return op->addressing.indexed == Dims{dim} && op->addressing.batch.empty() &&
           op->addressing.along == sequence(std::ssize(shape)) && pick(op->shape, others) == pick(shape, others);
  }

  /// The start may be computed after the sort, so that moves to its first slice.
  Values rewrite(const Node& node, const Values& operands) override {
    const Node* sort = node.is<Gather>() ? use_index().producer(node.operands[0]) : nullptr;
    if (sort == nullptr || !is_only_sliced(*sort) || draft().depth_of(operands[0].id()) != draft().current_depth())
      return copy(node, operands);
    Values& kept = narrowed_[sort];
    if (kept.empty()) {
      const int64_t dim = sort->as<Sort>()->dim;
      const Region& comparator = sort->regions[0];
      const Region before =
          draft().region(source().types_of(comparator.parameters), body_of(comparator), Draft::Scope::closed);
      const Values arrays = mapped(sort->operands, [&](Id id) { return rewritten(id); });
      const Value start = reshape(as_index(operands[1]), {});
      kept = draft().add(Sort{dim, node.as<Gather>()->shape[dim]}, joined(arrays, {start}), {before});
    }
    return {kept[index_of(sort->results, node.operands[0])]};
  }

  std::map<const Node*, Values> narrowed_;
};

}  // namespace

void narrow_sorts(Graph& graph) {
  SortNarrower narrower(graph);
  bool has_any = false;
  walk(graph.body, [&](const Node& node) { has_any = has_any || narrower.is_only_sliced(node); });
  if (!has_any) return;
  graph = narrower.run();
  remove_dead_nodes(graph, /*keep_annotations=*/false);
}

}  // namespace tessera::detail
