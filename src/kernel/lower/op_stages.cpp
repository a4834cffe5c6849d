#include "kernel/lower/op_stages.hpp"

#include "kernel/rewrite.hpp"

namespace tessera::detail {
namespace {

using Kind = StageLoop::Kind;

Stage reduce_stage(const RootOp& root, const Reduce& op) {
  StageBuilder builder(root.sources);
  const Index index = loops_with(builder, root.shape_of(0), op.dims, Kind::reduced);
  builder.stage.kind = Stage::Kind::reduce;
  builder.stage.initial = root.elements(builder, std::ssize(root.results), {});
  builder.stage.next =
      builder.call(root.node.regions[0], joined(root.states(builder), root.elements(builder, 0, index)));
  const std::optional<Reduction> kind = root.sources.graph.reduction_of(root.node.regions[0]);
  if (kind && builder.stage.initial[0] ==
                  builder.constant(root.results[0].type.dtype(), identity(*kind, root.results[0].type.dtype())))
    builder.stage.reduction = kind;
  return root.finish(builder, pick(index, other_dims(std::ssize(index), op.dims)), root.states(builder));
}

Stage scan_stage(const RootOp& root, const Scan& op) {
  StageBuilder builder(root.sources);
  Index index = loops_with(builder, root.shape_of(0), {op.dim}, Kind::reduced);
  const Ref has_begun = builder.non_negative(index[op.dim] + -1);
  if (op.reverse) index[op.dim] = Affine{root.shape_of(0)[op.dim] - 1} - index[op.dim];
  const std::vector<Ref> elements = root.elements(builder, 0, index);
  const std::optional<Reduction> kind = root.sources.graph.reduction_of(root.node.regions[0]);
  builder.stage.kind = Stage::Kind::scan;
  if (kind == Reduction::sum && root.results[0].type.dtype() == f32 &&
      root.shape_of(0)[op.dim] > longest_reduction_run) {
    const Ref recent = builder.state(0, f32);
    const Ref earlier = builder.state(1, f32);
    builder.stage.has_two_parts = true;
    builder.stage.initial = {builder.constant(f32, 0), builder.constant(f32, 0)};
    builder.stage.next = {builder.apply(Fn::add, {recent, elements[0]}), earlier};
    return root.finish(builder, index, {builder.apply(Fn::add, {earlier, recent})});
  }
  builder.stage.next = builder.call(root.node.regions[0], joined(root.states(builder), elements));
  for (std::size_t n = 0; n < elements.size(); ++n) {
    const DType dtype = root.results[n].type.dtype();
    builder.stage.initial.push_back(builder.constant(dtype, kind ? identity(*kind, dtype) : 0));
    if (!kind) builder.stage.next[n] = builder.apply(Fn::select, {has_begun, builder.stage.next[n], elements[n]});
  }
  return root.finish(builder, index, root.states(builder));
}

std::vector<Stage> dot_stages(const RootOp& root, const Dot& op, const MakeBuffer& temporary) {
  StageBuilder builder(root.sources);
  const Dims extents = op.extents(root.sources.graph.types_of(root.node.operands));
  Index index(extents.size());
  for (const int64_t label : joined(op.result, other_dims(op.labels(), op.result)))
    index[label] = builder.add_loop(extents[label], contains(op.result, label) ? Kind::parallel : Kind::reduced);
  const Ref first = builder.element(root.node.operands[0], pick(index, op.lhs));
  const Ref second = builder.element(root.node.operands[1], pick(index, op.rhs));
  const Ref sum = builder.convert(builder.multiply(first, second, traits_of(op.dtype).computed_in), op.dtype);
  builder.stage.is_rough = op.dtype == f32 && root.sources.backend.allows_tf32(op.precision);
  const Stage product = root.finish(builder, pick(index, op.result), {sum});
  std::vector<Stage> stages = root.sources.backend.product_stages(product, root.sources, temporary);
  if (stages.empty()) stages.push_back(in_best_form(product, root.sources.backend));
  return stages;
}

/// One stage finds the order, and another reads the operands in it.
std::vector<Stage> sort_stages(const RootOp& root, const Sort& op, const MakeBuffer& temporary) {
  const Dims& shape = root.results[0].type.shape();
  const int64_t extent = root.shape_of(0)[op.dim];
  if (extent > INT32_MAX) throw Unsupported("sort along {} elements is over the limit of {}", extent, INT32_MAX);
  const Dims order_dims = joined(other_dims(std::ssize(shape), {op.dim}), {op.dim});
  Dims order_shape = pick(shape, order_dims);
  const int64_t sorted = root.has_start() ? extent : shape[op.dim];
  order_shape.back() = root.sources.backend.sorted_indices(extent, sorted);
  const StoredArray order = temporary({i32, order_shape});
  std::vector<Stage> stages;
  if (extent > 1) {
    StageBuilder builder(root.sources);
    Dims lines = shape;
    lines[op.dim] = 1;
    std::array<Index, 2> pair{builder.add_loops(lines)};
    pair[1] = pair[0];
    builder.stage.kind = Stage::Kind::sort;
    builder.stage.initial = {builder.constant(i64, sorted)};
    builder.store(order, pick(pair[0], order_dims), builder.state(0, i32));
    for (Index& side : pair) side[op.dim] = builder.add_loop(extent, Kind::serial);
    std::vector<Ref> arguments;
    for (const Id id : std::span(root.node.operands).first(root.results.size()))
      arguments.insert(arguments.end(), {builder.element(id, pair[0]), builder.element(id, pair[1])});
    builder.stage.next = builder.call(root.node.regions[0], arguments);
    stages.push_back(builder.finish());
  }
  StageBuilder builder(root.sources);
  const Index index = builder.add_loops(shape);
  Index from = index;
  from[op.dim] = from[op.dim] + first_kept(root, builder);
  from[op.dim] = builder.data(builder.load_from(order, pick(from, order_dims), always), {0, extent});
  return joined(std::move(stages), {root.finish(builder, index, root.elements(builder, 0, from))});
}

std::vector<Stage> piece_stages(const RootOp& root, const Concatenate& op) {
  std::vector<Stage> stages;
  for (int64_t first = 0; const Id piece : root.node.operands) {
    StageBuilder builder(root.sources);
    Index index = builder.add_loops(root.sources.graph.types[piece].shape());
    const Ref value = builder.element(piece, index);
    index[op.dim].constant += first;
    first += root.sources.graph.types[piece].extent(op.dim);
    stages.push_back(root.finish(builder, index, {value}));
  }
  return stages;
}

}  // namespace

Affine first_kept(const RootOp& sort, StageBuilder& builder) {
  if (!sort.has_start()) return {};
  const int64_t dim = sort.node.as<Sort>()->dim;
  const int64_t last = sort.shape_of(0)[dim] - sort.results[0].type.extent(dim);
  const Ref start =
      builder.apply(Fn::maximum, {builder.element(sort.node.operands.back(), {}), builder.constant(i64, 0)});
  return builder.data(builder.apply(Fn::minimum, {start, builder.constant(i64, last)}), {0, last + 1});
}

Stage as_reduction(const Stage& product) {
  StageRewriter rewriter(product);
  rewriter.keep_loops();
  ExprBuilder& builder = rewriter.builder;
  const Ref term = builder.apply(Fn::multiply, {rewriter.copy(product.next[0]), rewriter.copy(product.next[1])});
  const DType dtype = builder.exprs[term].dtype;
  const Ref next = builder.apply(Fn::add, {builder.state(0, dtype), term});
  if (const Store& store = product.stores[0]; product.resumes) {
    const Ref earlier = builder.load(store.buffer, dtype, rewriter.copy(store.address), always);
    rewriter.replace(store.value, builder.apply(Fn::add, {earlier, builder.state(0, dtype)}));
  }
  Stage sum = rewriter.finish();
  sum.kind = Stage::Kind::reduce;
  sum.next = {next};
  sum.reduction = Reduction::sum;
  sum.resumes.reset();
  sum.is_rough = false;
  return sum;
}

Stage in_best_form(Stage product, const Backend& backend) {
  if (product.exprs[product.next[0]].dtype == i1 || product.loops_of(Kind::reduced).empty())
    return as_reduction(product);
  // Either operand may be the one along the result's rows.
  for (int turn = 0; turn < 2; ++turn) {
    if (backend.suits_registers(product)) return product;
    std::swap(product.next[0], product.next[1]);
  }
  return as_reduction(product);
}

std::vector<Stage> stages_of(const Node& node, const std::vector<StoredArray>& results, const Sources& sources,
                             const MakeBuffer& temporary) {
  const RootOp root{node, results, sources};
  if (const auto* op = node.as<Reduce>()) return {reduce_stage(root, *op)};
  if (const auto* op = node.as<Scan>()) return {scan_stage(root, *op)};
  if (const auto* op = node.as<Dot>()) return dot_stages(root, *op, temporary);
  if (const auto* op = node.as<Scatter>()) return scatter_stages(root, *op, temporary);
  if (const auto* op = node.as<Sort>()) return sort_stages(root, *op, temporary);
  if (const auto* op = node.as<Concatenate>()) return piece_stages(root, *op);
  StageBuilder builder(sources);
  const Index index = builder.add_loops(results[0].type.shape());
  return {root.finish(builder, index, {builder.compute(node, index)})};
}

Stage stage_of_value(Id id, const StoredArray& target, const Sources& sources) {
  StageBuilder builder(sources);
  const Index index = builder.add_loops(target.type.shape());
  builder.store(target, index, builder.element(id, index));
  return builder.finish();
}

}  // namespace tessera::detail
