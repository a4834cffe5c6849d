// One thread walks each line of a scan or of a reduction with a body of its own. So a few long lines become many
// short ones, whose results are then joined in their order. A top-k first takes the best of each part.

#include "gpu/passes.hpp"
#include "graph/rewriter.hpp"

namespace tessera::detail {
namespace {

// A block's work is `task_instructions` elements.
constexpr int64_t parts_in_block = 32;  ///< A part has at least that share of it: one for each thread of a warp.
constexpr int64_t enough_blocks = 256;  ///< With a line for each of their elements, no more parts are needed.
constexpr int64_t least_parts = 4;      ///< Fewer do not repay joining them.
constexpr int64_t least_shrinking = 4;  ///< A part of a top-k is at least so many times what it keeps.

class LineSplitter final : public Rewriter {
public:
  LineSplitter(const Graph& graph, int64_t task_instructions)
      : Rewriter(graph),
        grain_(task_instructions),
        shortest_(std::max<int64_t>(task_instructions / parts_in_block, 2)) {}

private:
  Values rewrite(const Node& node, const Values& operands) override {
    if (const auto* op = node.as<Scan>()) {
      const auto turned = [&](const Values& arrays) {
        return mapped(arrays, [&](const Value& x) { return op->reverse ? reverse(x, {op->dim}) : x; });
      };
      if (parts_for(operands[0], {op->dim}) > 1) return turned(scan(turned(operands), op->dim, node.regions[0]));
    }
    if (const auto* op = node.as<Sort>(); op != nullptr && op->keep) return sort_start(*op, operands, node.regions[0]);
    if (const auto* op = node.as<Sort>(); op != nullptr && is_strided(operands[0], op->dim))
      return sort_rows(*op, operands, node.regions[0]);
    if (const auto* op = node.as<Reduce>(); op != nullptr && !source().reduction_of(node.regions[0])) {
      const auto middle = operands.begin() + std::ssize(node.results);
      return reduce_in_order({operands.begin(), middle}, {middle, operands.end()}, op->dims, node.regions[0]);
    }
    return copy(node, operands);
  }

  /// Into how many parts, none of them empty, the first of `dims` is cut.
  int64_t parts_for(const Value& x, const Dims& dims) const {
    if (dims.empty() || x.type().elements() == 0) return 1;
    const int64_t extent = x.extent(dims[0]);
    const int64_t steps = product(pick(x.shape(), dims));
    const int64_t most = std::min({extent, steps / shortest_, enough_blocks * grain_ / (x.type().elements() / steps)});
    return most < least_parts ? 1 : ceil_div(extent, ceil_div(extent, most));
  }

  /// The parts of each array, and last whether each element is one of the array's.
  Values cut(const Values& arrays, int64_t dim, int64_t parts) const {
    return mapped(joined(arrays, {builder().full({i1, arrays[0].shape()}, true)}),
                  [&](const Value& x) { return in_parts(x, dim, parts, 0); });
  }

  /// The first `extent` elements of the parts along `dim`, in one dimension again.
  static Value rejoined(const Value& x, int64_t dim, int64_t extent) {
    Dims shape = x.shape();
    shape[dim + 1] *= shape[dim];
    shape.erase(shape.begin() + dim);
    return slice_in_dim(reshape(x, shape), dim, 0, extent);
  }

  Values reduce_in_order(const Values& inputs, const Values& initial, Dims dims, const Region& body) {
    std::sort(dims.begin(), dims.end());
    Dims long_dims = dims;
    std::erase_if(long_dims, [&](int64_t d) { return inputs[0].extent(d) == 1; });
    const int64_t parts = parts_for(inputs[0], long_dims);
    if (parts == 1) return reduce_with(inputs, initial, dims, body_of(body));
    const int64_t dim = long_dims[0];
    const Dims inner = mapped(dims, [&](int64_t d) { return d < dim ? d : d + 1; });
    Values partial = reduce_with(cut(inputs, dim, parts), joined(initial, {builder().full(i1, false)}), inner,
                                 skipping_invalid(body_of(body)));
    partial.pop_back();
    return reduce_in_order(partial, initial, {index_of(other_dims(inputs[0].rank() + 1, inner), dim)}, body);
  }

  Values scan(const Values& inputs, int64_t dim, const Region& body) {
    const int64_t parts = parts_for(inputs[0], {dim});
    const Values pieces = mapped(inputs, [&](const Value& x) { return parts == 1 ? x : in_parts(x, dim, parts, 0); });
    Values own = draft().add(Scan{parts == 1 ? dim : dim + 1}, pieces, {combiner_region(pieces, body_of(body))});
    if (parts == 1) return own;

    const Dims shape = own[0].shape();
    const Dims kept = other_dims(std::ssize(shape), {dim + 1});
    const auto total = [&](const Value& x) { return slab_at(x, dim + 1, shape[dim + 1] - 1); };
    View previous{IndexMap::along(shape, kept)};
    previous.map.reads[dim].offset = -1;
    const Values before =
        mapped(scan(mapped(own, total), dim, body), [&](const Value& x) { return emit(previous, {x}); });
    Values results = apply_to_arrays(body_of(body), joined(before, own));
    const Value is_first = equal(builder().iota({i32, shape}, dim), 0);
    for (std::size_t n = 0; n < results.size(); ++n)
      results[n] = rejoined(select(is_first, own[n], results[n]), dim, inputs[0].extent(dim));
    return results;
  }

  bool is_strided(const Value& x, int64_t dim) const {
    return x.extent(dim) > shortest_ && row_major_strides(x.shape())[dim] > 1;
  }

  /// A block reads a line in order, so the lines are turned into rows and back.
  Values sort_rows(const Sort& op, const Values& inputs, const Region& before) {
    const int64_t rank = inputs[0].rank();
    const Dims order = joined(other_dims(rank, {op.dim}), {op.dim});
    const Dims back = mapped(sequence(rank), [&](int64_t d) { return index_of(order, d); });
    const Values rows = mapped(inputs, [&](const Value& x) { return stored(transpose(x, order)); });
    return mapped(sort(rows, rank - 1, body_of(before)), [&](const Value& x) { return transpose(x, back); });
  }

  Values sort_start(const Sort& op, const Values& inputs, const Region& before) {
    const auto sorted = [&](const Values& arrays, int64_t dim, const Body& compare) {
      Types pairs;
      for (const Value& x : arrays) pairs.insert(pairs.end(), 2, x.dtype());
      return draft().add(Sort{dim, op.keep}, arrays, {draft().region(pairs, compare, Draft::Scope::closed)});
    };
    const int64_t extent = inputs[0].extent(op.dim);
    const int64_t keep = op.keep.value_or(extent);
    const int64_t most = extent / std::max(grain_, least_shrinking * keep);
    if (most < 2) return sorted(inputs, op.dim, body_of(before));

    const int64_t length = ceil_div(extent, most);
    const int64_t parts = ceil_div(extent, length);
    Values starts = sorted(cut(inputs, op.dim, parts), op.dim + 1, [&](const Values& pairs) {
      const Value wins = inline_region(before, {pairs.begin(), pairs.end() - 2})[0];
      return Values{pairs.end()[-2] & (~pairs.back() | wins)};
    });
    starts.pop_back();
    const int64_t candidates = (parts - 1) * keep + std::min(keep, extent - (parts - 1) * ceil_div(extent, parts));
    return sort_start(op, mapped(starts, [&](const Value& x) { return rejoined(x, op.dim, candidates); }), before);
  }

  int64_t grain_;
  int64_t shortest_;
};

}  // namespace

Graph split_lines(const Graph& graph, int64_t task_instructions) {
  return LineSplitter(graph, task_instructions).run();
}

}  // namespace tessera::detail
