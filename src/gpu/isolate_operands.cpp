#include "kernel/lower/isolate_operands.hpp"

#include "gpu/passes.hpp"

namespace tessera::detail {
namespace {

class ReusedIsolator final : public OperandIsolator {
public:
  using OperandIsolator::OperandIsolator;

private:
  /// Vendors' libraries need plain matrices. The windows of a convolution are read where they are.
  Value isolated(const Operand& operand) override {
    return operand.is_reused && !slides(operand.value) ? addressable(operand.value) : operand.value;
  }
};

}  // namespace

Graph isolate_reused_operands(const Graph& graph) { return ReusedIsolator(graph).isolate_all(); }

}  // namespace tessera::detail
