#include "passes/passes.hpp"
#include "passes/rewriter.hpp"

namespace tessera::detail {
namespace {

/// Reads `x` at every place of a window: the view's dimensions are the places, and then the window's.
IndexMap unfolded(const Dims& counts, const Dims& sizes, const Window& window) {
  IndexMap map{joined(counts, sizes)};
  const int64_t rank = std::ssize(counts);
  for (int64_t d = 0; d < rank; ++d)
    map.reads.push_back(
        {{{d, window.strides[d]}, {rank + d, window.window_dilation[d]}}, -window.low[d], window.base_dilation[d]});
  return map;
}

Value wide_dot(Dot op, const Value& lhs, const Value& rhs) {
  const DType dtype = op.dtype;
  if (is_half(dtype)) op.dtype = f32;
  return convert(emit(op, {lhs, rhs}), dtype);
}

/// An array with a Dot label for each dimension.
struct Labelled {
  Value value;
  Dims labels;

  /// Turns the dimension with `label` into a major one of `count` with the label `major`, and the rest.
  void split(int64_t label, int64_t major, int64_t count) {
    const int64_t dim = index_of(labels, label);
    Dims shape = value.shape();
    shape[dim] /= count;
    shape.insert(shape.begin() + dim, count);
    labels.insert(labels.begin() + dim, major);
    value = reshape(value, shape);
  }

  /// Reads the dimension with `label` along it and new ones after it, by `read`, whose terms count from it.
  void unfold(int64_t label, const Dims& minors, const Dims& counts, DimRead read) {
    const int64_t dim = index_of(labels, label);
    Dims shape = value.shape();
    shape.insert(shape.erase(shape.begin() + dim), counts.begin(), counts.end());
    IndexMap map = IndexMap::along(shape, other_dims(std::ssize(shape), sequence(std::ssize(minors), dim + 1)));
    for (DimRead::Term& term : read.terms) term.dim += dim;
    map.reads[dim] = std::move(read);
    labels.insert(labels.begin() + dim + 1, minors.begin(), minors.end());
    value = emit(View{map}, {value});
  }
};

Value expand_convolution(const Convolution& op, const Values& operands, const Dims& shape) {
  const int64_t spatial = std::ssize(shape) - 2;
  // The places of the output and the taps of the filter are labelled from 0 and from `spatial`.
  int64_t next = 2 * spatial;
  const int64_t batch = next++;
  const int64_t in = next++;
  const int64_t out = next++;
  const auto labelled = [&](const Dims& dims, int64_t first, int64_t second, int64_t others) {
    return mapped(sequence(spatial + 2),
                  [&](int64_t dim) { return joined({first, second}, sequence(spatial, others))[index_of(dims, dim)]; });
  };
  Labelled input{operands[0], labelled(op.dims.input, batch, in, 0)};
  Labelled filter{operands[1], labelled(op.dims.filter, out, in, spatial)};
  Dims result = labelled(op.dims.output, batch, out, 0);
  Dims padded = shape;
  if (const int64_t groups = op.feature_groups * op.batch_groups; groups > 1) {
    input.split(op.feature_groups > 1 ? in : batch, next, groups);
    filter.split(out, next, groups);
    result.insert(result.begin() + index_of(result, out), next++);
  }
  const Window& window = op.window;
  for (int64_t d = 0; d < spatial; ++d) {
    const int64_t taps = operands[1].extent(op.dims.filter[d + 2]);
    const int64_t places = shape[op.dims.output[d + 2]];
    const int64_t spread = window.base_dilation[d];
    if (spread == 1 || window.strides[d] != 1 || window.window_dilation[d] != 1) {
      input.unfold(d, {spatial + d}, {places, taps},
                   {{{0, window.strides[d]}, {1, window.window_dilation[d]}}, -window.low[d], spread});
      continue;
    }
    // Instead of multiplying by the holes of a spread input, give each phase of the output the taps that meet data.
    const int64_t first = ceil_div(-window.low[d], spread);
    const int64_t count = floor_div(taps + spread - 2 - window.low[d], spread) - first + 1;
    if (spread == 2 && count > ceil_div(taps, 2)) {
      // The second phase's window starts one element later, and a window that covers both would waste a tap.
      input.unfold(d, {next, spatial + d}, {ceil_div(places, 2), 2, taps / 2}, {{{0, 1}, {1, 1}, {2, 1}}, first});
      filter.unfold(spatial + d, {next}, {taps / 2, 2}, {{{0, 2}, {1, 1}}});
    } else {
      input.unfold(d, {spatial + d}, {ceil_div(places, spread), count}, {{{0, 1}, {1, 1}}, first});
      filter.unfold(spatial + d, {next}, {count, spread}, {{{0, spread}, {1, -1}}, spread * first + window.low[d]});
    }
    result.insert(result.begin() + index_of(result, d) + 1, next++);
    padded[op.dims.output[d + 2]] = round_up(places, spread);
  }
  return slice(reshape(wide_dot({input.labels, filter.labels, result, op.dtype}, input.value, filter.value), padded),
               Dims(shape.size(), 0), shape);
}

/// The Scan that a window is, if it covers all up to its place or all from there on.
std::optional<Scan> as_scan(const ReduceWindow& op, const Dims& shape) {
  const int64_t dim = std::max_element(op.sizes.begin(), op.sizes.end()) - op.sizes.begin();
  if (shape.empty() || shape[dim] < 2 || op.sizes[dim] < shape[dim] || product(op.sizes) != op.sizes[dim])
    return std::nullopt;
  const bool reverse = op.window.low[dim] == 0;
  Window running = with_defaults({}, shape.size());
  (reverse ? running.high : running.low)[dim] = op.sizes[dim] - 1;
  const auto all = [](const Window& window) {
    return std::tie(window.strides, window.low, window.high, window.base_dilation, window.window_dilation);
  };
  return all(running) == all(op.window) ? std::optional(Scan{dim, reverse}) : std::nullopt;
}

class Expander final : public Rewriter {
public:
  explicit Expander(const Graph& graph) : Rewriter(graph), needed_(graph.types.size()) {
    const std::vector<int> uses = count_uses(graph);
    walk(graph.body, [&](const Node& node) {
      for (const Id id : node.results) needed_[id].other_uses = uses[id];
      if (!node.is<View>()) return;
      --needed_[node.operands[0]].other_uses;
      needed_[node.operands[0]].views.push_back(&node.as<View>()->map);
    });
  }

private:
  /// A combiner, and the Reduction that it is if it is a plain one.
  struct Combiner {
    Body body;
    std::optional<Reduction> kind;
  };
  struct Need {
    int other_uses = 0;
    std::vector<const IndexMap*> views;
  };

  Combiner combiner_of(const Region& region) {
    const std::optional<Reduction> kind = source().reduction_of(region);
    return {kind ? combining(*kind) : body_of(region), kind};
  }

  Values rewrite(const Node& node, const Values& operands) override {
    const auto inputs = [&] { return Values(operands.begin(), operands.begin() + std::ssize(node.results)); };
    const auto initial = [&] { return Values(operands.begin() + std::ssize(node.results), operands.end()); };
    const Dims shape = node.results.empty() ? Dims{} : source().types[node.results[0]].shape();
    if (const auto* op = node.as<Dot>()) return {wide_dot(*op, operands[0], operands[1])};
    if (const auto* op = node.as<Convolution>()) return {expand_convolution(*op, operands, shape)};
    if (const auto* op = node.as<Reduce>())
      return reduce_all(inputs(), initial(), op->dims, combiner_of(node.regions[0]));
    if (const auto* op = node.as<SelectAndScatter>()) return {select_and_scatter(*op, node, operands)};
    if (const auto* op = node.as<Sort>()) return sort_start(*op, node, operands);
    const auto* op = node.as<ReduceWindow>();
    if (op == nullptr) return copy(node, operands);
    const Combiner combiner = combiner_of(node.regions[0]);
    if (const auto scan = as_scan(*op, operands[0].shape())) {
      return from_initial(inputs(), initial(), combiner, [&](const Values& wide) {
        return draft().add(*scan, wide, {combiner_region(wide, combiner.body)});
      });
    }
    const IndexMap map = unfolded(shape, op->sizes, op->window);
    const auto viewed = [&](const Value& x) {
      return emit(View{map, combiner.kind ? identity(*combiner.kind, x.dtype()) : 0}, {x});
    };
    const Dims dims = sequence(std::ssize(shape), std::ssize(shape));
    if (combiner.kind || !map.may_miss(operands[0].shape()))
      return reduce_all(mapped(inputs(), viewed), initial(), dims, combiner);
    return reduce_valid(mapped(inputs(), viewed), viewed(builder().full({i1, operands[0].shape()}, true)), initial(),
                        dims, combiner);
  }

  /// Runs `combine_all` on the inputs, in f32 for sums of f16 and bf16, and then combines `initial` into its results.
  Values from_initial(Values inputs, const Values& initial, const Combiner& combiner,
                      const std::function<Values(const Values&)>& combine_all) {
    const DType dtype = inputs[0].dtype();
    if (is_half(dtype) && (combiner.kind == Reduction::sum || combiner.kind == Reduction::product))
      inputs[0] = convert(inputs[0], f32);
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
                        [&](const Values& wide) { return Values{reduce(wide[0], *combiner.kind, dims)}; });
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
    const Value picked = reduce_with(
        {emit(windows, {x}), candidates}, {operands[2], builder().full(i32, -1)}, taps, [&](const Values& v) {
          const Value in_order = v[1] < v[3];
          const Value earlier_wins =
              inline_region(node.regions[0], {select(in_order, v[0], v[2]), select(in_order, v[2], v[0])})[0];
          const Value left = (v[3] < 0) | ((v[1] >= 0) & equal(earlier_wins, in_order));
          return Values{select(left, v[0], v[2]), select(left, v[1], v[3])};
        })[1];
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
      if (needed_[id].other_uses > 0) keep = extent;
      for (const IndexMap* view : needed_[id].views) keep = std::max(keep, view->reads[op.dim].range(view->shape).end);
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

  std::vector<Need> needed_;
};

}  // namespace

Graph expand(const Graph& graph) { return Expander(graph).run(); }

}  // namespace tessera::detail
