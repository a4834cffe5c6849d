#include "kernel/lower/isolate_operands.hpp"

#include "cpu/passes.hpp"
#include "kernel/lower/decoding.hpp"

namespace tessera::detail {
namespace {

class BroadcastIsolator final : public OperandIsolator {
public:
  BroadcastIsolator(const Graph& graph, const ProcessorTraits& traits) : OperandIsolator(graph), traits_(traits) {}

private:
  Value isolated(const Operand& operand) override {
    const Dot& op = operand.op;
    const Value& x = operand.value;
    // The operand along the result's rows is packed, which takes care of its views and conversions.
    const auto is_long = [&](int64_t label) { return operand.extents[label] > 1; };
    const auto along_rows = std::find_if(op.result.rbegin(), op.result.rend(), is_long);
    const bool is_packed = along_rows != op.result.rend() && contains(operand.labels, *along_rows);
    if (is_packed || !operand.is_reused) return slides(x) && !is_decoded(operand) ? addressable(x) : x;
    if (is_decoded_in_place(operand)) return x;

    const Value window = addressable(x);
    const std::optional<DType> pair = pair_type(operand.both[0].dtype(), operand.both[1].dtype(), op.dtype, traits_);
    const DType dtype = pair && sums_along_rows(window, operand) ? *pair : op.dtype;
    return window.dtype() == dtype ? window : converted(window, dtype);
  }

  /// Small weights are converted once, unless they are the larger operand.
  bool is_decoded_in_place(const Operand& operand) const {
    const int64_t elements = operand.value.type().elements();
    const bool is_larger = 2 * elements > operand.both[0].type().elements() + operand.both[1].type().elements();
    const bool is_large = bytes_of(operand.op.dtype, elements) > traits_.cache_bytes;
    return (is_large || is_larger) && is_decoded(operand) && !is_among_peers(operand);
  }

  /// Of a product of two matrices of 16 bits, neither of which dwarfs the rest. Each tile of columns would convert it
  /// again.
  static bool is_among_peers(const Operand& operand) {
    constexpr int64_t dwarfing = 2;
    const int64_t elements = operand.value.type().elements();
    const int64_t others = operand.both[0].type().elements() + operand.both[1].type().elements() - elements +
                           product(pick(operand.extents, operand.op.result));
    const bool are_alike = is_float(operand.value.dtype()) && operand.value.dtype() != operand.op.dtype &&
                           operand.both[0].dtype() == operand.both[1].dtype();
    return are_alike && elements <= dwarfing * others;
  }

  bool is_decoded(const Operand& operand) const {
    const std::optional<Ids> steps = decoding_of(operand.source, operand.op.dtype, source(), use_index());
    return steps && !(steps->empty() && slides(operand.value));
  }

  /// Whether the sum runs along rows of `x` that can be read in pairs.
  bool sums_along_rows(const Value& x, const Operand& operand) const {
    if (operand.labels.empty()) return false;
    const auto [view, source] = view_of(x);
    if (view != nullptr && (source.rank() == 0 || !view->map.reads.back().is_plain(x.shape(), source.extent(-1))))
      return false;
    const int64_t along = view != nullptr ? view->map.reads.back().terms[0].dim : x.rank() - 1;
    return !contains(operand.op.result, operand.labels[along]) && x.extent(along) % 2 == 0;
  }

  const ProcessorTraits& traits_;
};

}  // namespace

Graph isolate_broadcast_operands(const Graph& graph, const ProcessorTraits& traits) {
  return BroadcastIsolator(graph, traits).isolate_all();
}

}  // namespace tessera::detail
