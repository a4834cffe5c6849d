#include "gpu/passes.hpp"
#include "graph/rewriter.hpp"

namespace tessera::detail {
namespace {

class ResultNarrower final : public Rewriter {
public:
  using Rewriter::Rewriter;

private:
  Values rewrite(const Node& node, const Values& operands) override {
    const auto* function = node.as<Elementwise>();
    if (function != nullptr && function->fn == Fn::convert && operands[0].dtype() == function->to) return operands;
    const auto* given = node.as<Dot>();
    if (given == nullptr || given->dtype != f32) return copy(node, operands);
    const Id result = node.results[0];
    const DType dtype = operands[0].dtype();
    const auto rounds = [&](const Node* user) {
      const auto* applied = user->as<Elementwise>();
      return applied != nullptr && applied->fn == Fn::convert && applied->to == dtype;
    };
    if (!is_narrow_float(dtype) || operands[1].dtype() != dtype || use_index().is_returned(result) ||
        !std::ranges::all_of(use_index().users(result), rounds))
      return copy(node, operands);
    Dot op = *given;
    op.dtype = dtype;
    return {emit(op, operands)};
  }
};

}  // namespace

Graph narrow_results(const Graph& graph) { return ResultNarrower(graph).run(); }

}  // namespace tessera::detail
