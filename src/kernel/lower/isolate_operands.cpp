#include "kernel/lower/isolate_operands.hpp"

#include "graph/passes.hpp"

namespace tessera::detail {
namespace {

constexpr int64_t least_reuse = 4;  ///< Below it, storing an operand costs more than computing it again.

}  // namespace

Graph OperandIsolator::isolate_all() {
  Graph graph = run();
  remove_dead_nodes(graph, /*keep_annotations=*/false);
  return graph;
}

Values OperandIsolator::rewrite(const Node& node, const Values& operands) {
  const auto* op = node.as<Dot>();
  if (op == nullptr) return copy(node, operands);
  const Dims extents = op->extents(types_of(operands));
  const auto isolate = [&](std::size_t side, const Dims& labels) {
    const int64_t reuse = product(pick(extents, other_dims(op->labels(), labels)));
    return isolated({*op, operands, extents, node.operands[side], operands[side], labels, reuse >= least_reuse});
  };
  return {emit(*op, {isolate(0, op->lhs), isolate(1, op->rhs)})};
}

std::pair<const View*, Value> OperandIsolator::view_of(const Value& x) const {
  const auto [view, operands] = draft().definition<View>(x);
  return {view, view != nullptr ? operands[0] : Value()};
}

bool OperandIsolator::slides(const Value& x) const {
  const View* view = view_of(x).first;
  return view != nullptr &&
         std::ranges::any_of(view->map.reads, [](const DimRead& read) { return read.terms.size() > 1; });
}

Value OperandIsolator::converted(const Value& x, DType dtype) {
  const auto [view, source] = view_of(x);
  return view != nullptr ? emit(*view, {converted(source, dtype)}) : stored_once(x, dtype);
}

Value OperandIsolator::stored_once(const Value& x, DType dtype) {
  Value& known = stored_[{x.id(), dtype}];
  if (known.id() < 0 || !draft().in_scope(known.id())) known = stored(convert(x, dtype));
  return known;
}

Value OperandIsolator::addressable(const Value& x) {
  const auto [view, source] = view_of(x);
  if (view == nullptr) return is_dynamic_slice(x) ? x : stored_once(x, x.dtype());
  if (!view->map.may_miss(source.shape())) return emit(*view, {addressable(source)});

  // The padding is stored, and the rest stays a window.
  IndexMap window = view->map;
  View padding{IndexMap::identity(source.shape()), view->fill};
  for (int64_t d = 0; d < source.rank(); ++d) {
    DimRead& read = window.reads[d];
    if (!read.may_miss(window.shape, source.extent(d))) continue;
    const Interval range = read.range(window.shape);
    padding.map.shape[d] = range.size();
    padding.map.reads[d] = {{{d, 1}}, range.begin, read.divisor};
    read.offset -= range.begin;
    read.divisor = 1;
  }
  return emit(View{window}, {stored(emit(padding, {source}))});
}

/// One of a buffer is read in place.
bool OperandIsolator::is_dynamic_slice(const Value& x) const {
  const auto [slice, operands] = draft().definition<Gather>(x);
  if (slice == nullptr || !slice->addressing.batch.empty() || slice->fill) return false;
  const Node* table = draft().producer(operands[0].id());
  return table == nullptr || !table->is<View, Reshape, Gather, Barrier>();
}

}  // namespace tessera::detail
