#include "kernel/lower/isolate_operands.hpp"

#include "gpu/passes.hpp"

namespace tessera::detail {
namespace {

class ReusedIsolator final : public OperandIsolator {
public:
  ReusedIsolator(const Graph& graph, MatrixUnit unit) : OperandIsolator(graph), unit_(unit) {}

private:
  Value isolated(const Operand& operand) override {
    const int64_t reuse = product(pick(operand.extents, other_dims(operand.op.labels(), operand.labels)));
    if (reuse <= results_sharing_fetch) return operand.value;
    const Value narrow = unwidened(operand.value);
    const Value stored = is_best_turned(operand, narrow) ? along_sum(operand, narrow) : in_buffer(narrow);
    return convert(stored, operand.value.dtype());
  }

  Value unwidened(const Value& x) const {
    const auto [function, operands] = draft().definition<Elementwise>(x);
    const bool widens = function != nullptr && function->fn == Fn::convert && bit_width(operands[0].dtype()) <= 16 &&
                        bit_width(x.dtype()) == 32;
    return widens ? operands[0] : x;
  }

  /// Asynchronous copies and vendors' libraries need plain matrices. The windows of a convolution are read where they
  /// are, with their padding.
  Value in_buffer(const Value& x) {
    const auto [view, source] = view_of(x);
    if (view == nullptr || (view->map.may_miss(source.shape()) && !slides(x))) return addressable(x);
    return emit(*view, {in_buffer(source)});
  }

  /// Each block would have to turn the bytes of its slices.
  bool is_best_turned(const Operand& operand, const Value& x) const {
    if (unit_ == MatrixUnit::none || operand.op.dtype != i32 || x.dtype() != i8) return false;
    return view_of(x).first == nullptr && x.rank() > 1 && contains(operand.op.result, operand.labels.back());
  }

  static Value along_sum(const Operand& operand, const Value& x) {
    const Dims dims = sequence(x.rank());
    const Dims order =
        sorted_by(dims, [&](int64_t d) { return contains(operand.op.result, operand.labels[d]) ? 0 : 1; });
    const Value turned = stored(transpose(x, order));
    return transpose(turned, mapped(dims, [&](int64_t d) { return index_of(order, d); }));
  }

  MatrixUnit unit_;
};

}  // namespace

Graph isolate_reused_operands(const Graph& graph, MatrixUnit unit) { return ReusedIsolator(graph, unit).isolate_all(); }

}  // namespace tessera::detail
