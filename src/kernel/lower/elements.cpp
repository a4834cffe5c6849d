#include "kernel/lower/elements.hpp"

#include "kernel/rewrite.hpp"

namespace tessera::detail {

Affine StageBuilder::add_loop(int64_t extent, StageLoop::Kind kind) {
  if (extent == 1) return {};
  if (std::ssize(stage.loops) == LoopSet::most_loops)
    throw Unsupported("an op has more than {} dimensions to loop over", LoopSet::most_loops);
  stage.loops.push_back({extent, kind});
  return loop(std::ssize(stage.loops) - 1, extent);
}

Affine StageBuilder::address(const StoredArray& array, const Index& index) {
  Affine total;
  for (std::size_t d = 0; d < index.size(); ++d) total = total + index[d] * array.strides[d];
  return total;
}

Ref StageBuilder::load_from(const StoredArray& array, const Index& index, Ref guard) {
  if (array.type.elements() == 0) return constant(array.type.dtype(), 0);
  const Affine at = address(array, index);
  const bool safe = range(at).begin >= 0 && range(at).end <= array.type.elements();
  return load(array.buffer, array.type.dtype(), at, safe && !never(guard) ? always : guard);
}

Ref StageBuilder::element(Id id, const Index& index, Ref guard) {
  if (const std::optional<StoredArray>& array = sources_.stored[id]; array) return load_from(*array, index, guard);
  if (never(guard)) return constant(sources_.graph.types[id].dtype(), 0);
  const auto [entry, added] = elements_.try_emplace({id, guard, index});
  if (added) entry->second = compute(*sources_.fused(id), index, guard);
  return entry->second;
}

Ref StageBuilder::view(const View& op, Id source, const Index& index, Ref guard) {
  const TensorType& type = sources_.graph.types[source];
  Index at;
  Ref hit = always;
  for (const DimRead& read : op.map.reads) {
    const int64_t extent = type.extent(std::ssize(at));
    Affine numerator{read.offset};
    for (const auto& [dim, scale] : read.terms) numerator = numerator + index[dim] * scale;
    at.push_back(quotient(numerator, read.divisor));
    if (read.range(op.map.shape).begin < 0) hit = both(hit, non_negative(numerator));
    if (read.range(op.map.shape).end > extent * read.divisor)
      hit = both(hit, non_negative(Affine{extent * read.divisor - 1} - numerator));
    if (read.divisor > 1) hit = both(hit, non_negative(at.back() * read.divisor - numerator));
  }
  const Ref value = element(source, at, both(guard, hit));
  return where(hit, value, op.fill);
}

Ref StageBuilder::concatenation(const Node& node, Index index, Ref guard) {
  const int64_t dim = node.as<Concatenate>()->dim;
  const Affine at = index[dim];
  const int64_t total = sources_.graph.types[node.results[0]].extent(dim);
  Ref value = always;
  for (int64_t first = 0; const Id piece : node.operands) {
    const int64_t end = first + sources_.graph.types[piece].extent(dim);
    // Neighbours test one condition, so that knowing it settles both.
    const Ref reached = first == 0 ? always : non_negative(at + -first);
    const Ref hit = end == total ? reached : both(reached, apply(Fn::bit_not, {non_negative(at + -end)}));
    index[dim] = at + -first;
    const Ref own = element(piece, index, both(guard, hit));
    value = first == 0 ? own : apply(Fn::select, {reached, own, value});
    first = end;
  }
  return value;
}

Index StageBuilder::unflatten(const Index& index, const Dims& shape, const Dims& source) {
  Index at(source.size());
  for (const ReshapeGroup& group : reshape_groups(source, shape)) {
    Affine flat;
    for (const int64_t dim : group.to) flat = flat * shape[dim] + index[dim];
    const Index digits = digits_of(flat, pick(source, group.from), *this);
    for (std::size_t n = 0; n < digits.size(); ++n) at[group.from[n]] = digits[n];
  }
  return at;
}

Index StageBuilder::look_up(const Addressing& addressing, const Dims& table, Id indices, const Dims& slices,
                            const Index& index, Starts starts, Ref guard) {
  Index at = mapped(addressing.along, [&](int64_t dim) { return dim < 0 ? Affine{} : index[dim]; });
  for (int64_t entry = 0; entry < std::ssize(addressing.indexed); ++entry) {
    const int64_t dim = addressing.indexed[entry];
    const int64_t window = addressing.window(dim, slices);
    const Interval allowed =
        starts == Starts::fit ? Interval{0, table[dim] - window + 1} : Interval{-window, table[dim] + 1};
    Ref start = element(indices, joined(pick(index, addressing.batch), {Affine{entry}}), guard);
    const DType given = exprs[start].dtype;
    const DType dtype = bit_width(given) <= bit_width(i32) && std::max(table[dim], window) < INT32_MAX ? i32 : i64;
    if (given == unsigned_of_width(bit_width(dtype))) start = apply(Fn::minimum, {start, constant(given, allowed.end)});
    start = apply(Fn::maximum, {convert(start, dtype), constant(dtype, from_number(dtype, allowed.begin))});
    at[dim] = at[dim] + data(apply(Fn::minimum, {start, constant(dtype, allowed.end - 1)}), allowed);
  }
  return at;
}

Ref StageBuilder::inside(const Index& index, const Dims& shape) {
  Ref hit = always;
  for (std::size_t d = 0; d < shape.size(); ++d) hit = both(hit, within(index[d], shape[d]));
  return hit;
}

Ref StageBuilder::compute(const Node& node, const Index& index, Ref guard) {
  const TensorType& type = sources_.graph.types[node.results[0]];
  if (const auto* op = node.as<Elementwise>())
    return apply(op->fn, mapped(node.operands, [&](Id id) { return element(id, index, guard); }), op->to);
  if (const auto* op = node.as<Constant>()) return constant(type.dtype(), op->element(0));
  if (const auto* op = node.as<View>()) return view(*op, node.operands[0], index, guard);
  if (const auto* op = node.as<Iota>())
    return convert(this->index(index[op->dim], type.extent(op->dim) < INT32_MAX ? i32 : i64), type.dtype());
  if (node.is<DeviceIndex>()) return partition();
  if (node.is<Concatenate>()) return concatenation(node, index, guard);
  const Id source = node.operands[0];
  const Dims& shape = sources_.graph.types[source].shape();
  const auto* gather = node.as<Gather>();
  if (gather == nullptr) return element(source, unflatten(index, type.shape(), shape), guard);
  const Index at = look_up(gather->addressing, shape, node.operands[1], gather->shape, index,
                           gather->fill ? Starts::overhang : Starts::fit, guard);
  const Ref hit =
      gather->fill ? inside(pick(at, gather->addressing.indexed), pick(shape, gather->addressing.indexed)) : always;
  const Ref value = element(source, at, both(guard, hit));
  return where(hit, value, gather->fill.value_or(0));
}

std::vector<Ref> StageBuilder::call(const Region& region, const std::vector<Ref>& arguments) {
  std::unordered_map<Id, Ref> values;
  for (std::size_t n = 0; n < arguments.size(); ++n) values[region.parameters[n]] = arguments[n];
  const auto lookup = [&](const Ids& ids) { return mapped(ids, [&](Id id) { return values.at(id); }); };
  for (const Node& node : region.nodes) {
    const auto* op = node.as<Elementwise>();
    if (op == nullptr && !(node.is<Constant>() && node.as<Constant>()->type.rank() == 0))
      throw Unsupported("a combiner or comparator must have elementwise ops alone");
    values[node.results[0]] = op != nullptr ? apply(op->fn, lookup(node.operands), op->to) : compute(node, {});
  }
  return lookup(region.results);
}

Ref StageBuilder::reduce(Reduction kind, Ref term) {
  const DType dtype = exprs[term].dtype;
  if (stage.loops_of(StageLoop::Kind::reduced).empty()) return term;
  stage.kind = Stage::Kind::reduce;
  stage.reduction = kind;
  stage.initial = {constant(dtype, identity(kind, dtype))};
  stage.next = {apply(combiner(kind), {state(0, dtype), term})};
  return state(0, dtype);
}

Ref StageBuilder::multiply(Ref first, Ref second, DType dtype) {
  stage.kind = Stage::Kind::product;
  stage.initial = {constant(dtype, 0)};
  stage.next = {convert(first, dtype), convert(second, dtype)};
  return state(0, dtype);
}

Stage StageBuilder::finish() {
  stage.exprs = std::move(exprs);
  return split_at_quotients(without_unused(stage));
}

}  // namespace tessera::detail
