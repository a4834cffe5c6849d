#include "graph/expand_products.hpp"
#include "graph/passes.hpp"
#include "graph/rewriter.hpp"

namespace tessera::detail {
namespace {

class Expander final : public Rewriter {
public:
  using Rewriter::Rewriter;

private:
  /// A combiner, and the Reduction that it is if it is a plain one.
  struct Combiner {
    Body body;
    std::optional<Reduction> kind;
  };

  Combiner combiner_of(const Region& region) {
    const std::optional<Reduction> kind = source().reduction_of(region);
    return {kind ? combining(*kind) : body_of(region), kind};
  }

  /// If a combiner of several arrays is a plain Reduction of each, those.
  std::vector<Reduction> separate_reductions(const Region& region) const {
    const std::size_t count = region.results.size();
    std::vector<Reduction> kinds;
    for (std::size_t n = 0; n < count; ++n) {
      Region own{{region.parameters[n], region.parameters[count + n]}, region.nodes, {region.results[n]}};
      std::erase_if(own.nodes, [&](const Node& node) { return node.results != own.results; });
      const std::optional<Reduction> kind = source().reduction_of(own);
      if (!kind) return {};
      kinds.push_back(*kind);
    }
    return kinds;
  }

  Values rewrite(const Node& node, const Values& operands) override {
    if (const auto* op = node.as<Dot>()) return {wide_dot(*op, operands[0], operands[1])};
    if (const auto* op = node.as<RaggedDot>(); op != nullptr && is_narrow_float(op->dtype))
      return {convert(emit(RaggedDot{op->sums_rows, f32, op->precision}, operands), op->dtype)};
    if (const auto* op = node.as<Convolution>()) return {expand_convolution(*op, operands, shape_of(node))};
    if (const auto* op = node.as<SelectAndScatter>()) return {select_and_scatter(*op, node, operands)};
    if (const auto* op = node.as<Sort>()) return sort_start(*op, node, operands);
    if (is_one_hot(node)) return {one_hot(*node.as<Scatter>(), node, operands)};
    if (!node.is<Reduce, ReduceWindow, Scatter>()) return copy(node, operands);

    const Region& region = node.regions[0];
    if (node.is<Scatter>() && subtracts(region))
      return combine(node, {operands[0], operands[1], -operands[2]}, {combining(Reduction::sum), Reduction::sum});
    // Plain sums are the ones that keep their digits.
    const std::vector<Reduction> kinds = separate_reductions(region);
    if (!contains(kinds, Reduction::sum)) return combine(node, operands, combiner_of(region));
    const int64_t count = std::ssize(kinds);
    return mapped(sequence(count), [&](int64_t n) {
      const Dims own = node.is<Scatter>() ? Dims{n, count, count + 1 + n} : Dims{n, count + n};
      return combine(node, pick(operands, own), {combining(kinds[n]), kinds[n]})[0];
    });
  }

  const Dims& shape_of(const Node& node) const { return source().types[node.results[0]].shape(); }

  static bool subtracts(const Region& region) {
    if (region.nodes.size() != 1) return false;
    const Node& node = region.nodes[0];
    const auto* op = node.as<Elementwise>();
    return op != nullptr && op->fn == Fn::subtract && node.operands == region.parameters &&
           node.results == region.results;
  }

  /// Whether it puts one element into each line of a constant array, as the gradient of a cross-entropy does.
  bool is_one_hot(const Node& node) const {
    if (!node.is<Scatter>() || node.results.size() != 1) return false;
    const Addressing& addressing = node.as<Scatter>()->addressing;
    const auto* table = use_index().made_by<View>(node.operands[0]);
    const Dims& shape = shape_of(node);
    const Dims& updates = source().types[node.operands[2]].shape();
    const auto is_aligned = [&](int64_t d) {
      return addressing.is_aligned(d, shape, updates) && contains(addressing.batch, addressing.along[d]);
    };
    return table != nullptr && table->map.reads.empty() && addressing.indexed.size() == 1 && shape.size() > 1 &&
           source().reduction_of(node.regions[0]) &&
           product(updates) * shape[addressing.indexed[0]] == product(shape) &&
           std::ranges::all_of(other_dims(std::ssize(shape), addressing.indexed), is_aligned);
  }

  /// As a comparison, which needs no memory.
  Value one_hot(const Scatter& op, const Node& node, const Values& operands) {
    const Value& table = operands[0];
    const int64_t dim = op.addressing.indexed[0];
    const Dims lines = other_dims(table.rank(), {dim});
    const auto spread = [&](const Value& x, const Dims& dims) {
      IndexMap map{table.shape(), std::vector<DimRead>(x.rank())};
      for (const int64_t d : lines) map.reads[index_of(dims, op.addressing.along[d])].terms = {{d, 1}};
      return emit(View{map}, {x});
    };
    const DType narrowest = table.extent(dim) <= INT32_MAX ? i32 : i64;  // A vector holds twice as many.
    const Value places = convert(clamp(as_index(operands[1]), -1, table.extent(dim)), narrowest);
    const Value updated = apply(combiner(source().reduction_of(node.regions[0]).value()), table,
                                spread(operands[2], sequence(operands[2].rank())));
    const Value positions = builder().iota({narrowest, table.shape()}, dim);
    return select(equal(positions, spread(places, op.addressing.batch)), updated, table);
  }

  /// The op of `node` on `operands`, with `combiner` as its region.
  Values combine(const Node& node, const Values& operands, const Combiner& combiner) {
    if (const auto* op = node.as<Scatter>()) return scatter_with(*op, operands, combiner);
    const Values inputs(operands.begin(), operands.begin() + std::ssize(operands) / 2);
    const Values initial(operands.begin() + std::ssize(inputs), operands.end());
    if (const auto* op = node.as<Reduce>()) return reduce_all(inputs, initial, op->dims, combiner);
    return reduce_windows(*node.as<ReduceWindow>(), shape_of(node), inputs, initial, combiner);
  }

  /// A table that gets few updates is not worth converting. It stays narrow, and its kernel sums beside it.
  Values scatter_with(const Scatter& op, Values operands, const Combiner& combiner) {
    constexpr int64_t sparse = 4;  // Elements of the table for each of the updates.
    const DType dtype = operands[0].dtype();
    const bool widens = rounds_each_step(combiner.kind, dtype) &&
                        !op.addressing.rivals(operands.back().shape()).empty() &&
                        sparse * operands.back().type().elements() >= operands[0].type().elements();
    if (widens) operands = {widened(operands[0]), operands[1], widened(operands[2])};
    const Values tables(operands.begin(), operands.begin() + std::ssize(operands) / 2);
    Values results = draft().add(op, operands, {combiner_region(tables, combiner.body)});
    results[0] = convert(results[0], dtype);
    return results;
  }

  Values reduce_windows(const ReduceWindow& op, const Dims& shape, const Values& inputs, const Values& initial,
                        const Combiner& combiner) {
    if (const auto scan = as_scan(op, inputs[0].shape())) {
      return from_initial(inputs, initial, combiner, [&](const Values& wide) {
        return draft().add(*scan, wide, {combiner_region(wide, combiner.body)});
      });
    }
    const IndexMap map = unfolded(shape, op.sizes, op.window);
    const auto viewed = [&](const Value& x) {
      return emit(View{map, combiner.kind ? identity(*combiner.kind, x.dtype()) : 0}, {x});
    };
    const Dims dims = sequence(std::ssize(shape), std::ssize(shape));
    if (combiner.kind || !map.may_miss(inputs[0].shape()))
      return reduce_all(mapped(inputs, viewed), initial, dims, combiner);
    return reduce_valid(mapped(inputs, viewed), viewed(builder().full({i1, inputs[0].shape()}, true)), initial, dims,
                        combiner);
  }

  /// Runs `combine_all` on the inputs, in f32 for sums of f16 and bf16, and then combines `initial` into its results.
  Values from_initial(Values inputs, const Values& initial, const Combiner& combiner,
                      const std::function<Values(const Values&)>& combine_all) {
    const DType dtype = inputs[0].dtype();
    if (rounds_each_step(combiner.kind, dtype)) inputs[0] = convert(inputs[0], f32);
    Values results = combine_all(inputs);
    if (!combiner.kind || draft().scalar(initial[0].id()) != identity(*combiner.kind, dtype)) {
      Values starts = initial;
      for (std::size_t n = 0; n < starts.size(); ++n)
        starts[n] = broadcast(convert(starts[n], inputs[n].dtype()), results[0].shape());
      results = apply_to_arrays(combiner.body, joined(starts, results));
    }
    results[0] = convert(results[0], dtype);
    return results;
  }

  Values reduce_all(const Values& inputs, const Values& initial, const Dims& dims, const Combiner& combiner) {
    if (!combiner.kind) return reduce_with(inputs, initial, dims, combiner.body);
    return from_initial(inputs, initial, combiner,
                        [&](const Values& wide) { return Values{reduce_in_type(wide[0], *combiner.kind, dims)}; });
  }

  /// Reduces the elements where `valid` holds.
  Values reduce_valid(const Values& inputs, const Value& valid, const Values& initial, const Dims& dims,
                      const Combiner& combiner) {
    if (combiner.kind)
      return reduce_all({select(valid, inputs[0], identity_of(*combiner.kind, inputs[0]))}, initial, dims, combiner);
    Values results = reduce_with(joined(inputs, {valid}), joined(initial, {builder().full(i1, true)}), dims,
                                 skipping_invalid(combiner.body));
    results.pop_back();
    return results;
  }

  /// Finds the tap that each window picks, and then lets each element collect from the windows that picked it.
  Value select_and_scatter(const SelectAndScatter& op, const Node& node, const Values& operands) {
    const Value& x = operands[0];
    const int64_t rank = x.rank();
    const Dims taps = sequence(rank, rank);
    const auto tap_numbers = [&](const Dims& places) {
      return broadcast(reshape(builder().iota({i32, {product(op.sizes)}}), op.sizes), joined(places, op.sizes));
    };
    const View windows{unfolded(operands[1].shape(), op.sizes, op.window)};
    const Value candidates =
        select(emit(windows, {builder().full({i1, x.shape()}, true)}), tap_numbers(operands[1].shape()), -1);
    const Value picked = reduce_with({emit(windows, {x}), candidates}, {operands[2], builder().full(i32, -1)}, taps,
                                     picking(body_of(node.regions[0])))[1];
    IndexMap covering{joined(x.shape(), op.sizes)};
    for (int64_t d = 0; d < rank; ++d)
      covering.reads.push_back({{{d, 1}, {rank + d, -1}}, op.window.low[d], op.window.strides[d]});
    const Value mine = equal(emit(View{covering, all_ones(i32)}, {picked}), tap_numbers(x.shape()));
    return reduce_valid({emit(View{covering}, {operands[1]})}, mine, {operands[2]}, taps,
                        combiner_of(node.regions[1]))[0];
  }

  /// Keeps no more of a sort than slices take from its start.
  Values sort_start(Sort op, const Node& node, const Values& operands) {
    const int64_t extent = source().types[node.results[0]].extent(op.dim);
    int64_t keep = 1;
    for (const Id id : node.results) {
      int64_t views = 0;
      for (const Node* user : use_index().users(id)) {
        const auto* view = user->as<View>();
        if (view == nullptr) continue;
        keep = std::max(keep, view->map.reads[op.dim].range(view->map.shape).end);
        ++views;
      }
      if (use_index().uses(id) > views) keep = extent;
    }
    if (2 * keep > extent) return copy(node, operands);
    op.keep = keep;
    Dims rest(operands[0].rank(), 0);
    rest[op.dim] = extent - keep;
    const Region before =
        draft().region(source().types_of(node.regions[0].parameters), body_of(node.regions[0]), Draft::Scope::closed);
    return mapped(draft().add(op, operands, {before}),
                  [&](const Value& start) { return pad(start, 0.0, Dims(rest.size(), 0), rest); });
  }
};

}  // namespace

Graph expand(const Graph& graph) { return Expander(graph).run(); }

}  // namespace tessera::detail
