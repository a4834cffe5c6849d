
#include "graph/passes.hpp"
#include "graph/rewriter.hpp"

namespace tessera::detail {
namespace {

// Sizes of work are in tasks: the least work that is worth handing to another thread.
constexpr int64_t tasks_in_reduction_part = 2;
constexpr int64_t least_reduction_parts = 4;     ///< Fewer do not repay a second reduction.
constexpr int64_t most_reduction_parts = 512;    ///< That second one has few results too, so it must stay short.
constexpr int64_t shortest_reduction_part = 32;  ///< In terms. Shorter ones cost more to join than to sum.
constexpr int64_t enough_results = 8;            ///< To occupy the threads without splitting.
constexpr int64_t worth_of_even_parts = 4;       ///< They need no padding, which is worth so many times fewer.

constexpr int64_t most_split_results = 32768;  ///< A product with more has enough tiles.
constexpr int64_t least_split_tasks = 256;     ///< A smaller product ends before its parts could be shared out.
constexpr int64_t product_parts_in_task = 8;   ///< A part of a sum has at least that share of a task's steps.
constexpr int64_t least_product_parts = 4;     ///< Fewer do not repay storing them.
constexpr int64_t most_product_parts = 32;     ///< Each is a whole result in memory.
constexpr int64_t slack_of_even_parts = 2;     ///< The factor by which their number may miss the one that is wanted.

// A part should not cut the usual groups of quantised weights.
constexpr int64_t short_group = 32;
constexpr int64_t long_group = 128;

constexpr int64_t aligned_terms = 16;  ///< A part with a multiple of them keeps the alignment of the whole.
// A kernel sums a product in two levels, and would lose digits beyond these lengths. One with few rows may have short
// runs, if it walks across the rows of its large operand.
constexpr int64_t longest_product_sum = int64_t{512} * 256;
constexpr int64_t longest_thin_sum = int64_t{512} * 16;
constexpr int64_t most_thin_rows = 16;
constexpr int64_t enough_rows = 64;

/// The largest divisor of `extent` up to `most`.
int64_t divisor_up_to(int64_t extent, int64_t most) {
  while (most > 1 && extent % most != 0) --most;
  return std::max<int64_t>(most, 1);
}

ProductSizes sizes_of(const Dot& op, const Dims& extents) {
  ProductSizes sizes;
  for (int64_t label = 0; label < op.labels(); ++label) {
    if (!contains(op.result, label)) sizes.depth *= extents[label];
    else if (!contains(op.rhs, label)) sizes.rows *= extents[label];
    else if (!contains(op.lhs, label)) sizes.columns *= extents[label];
    else sizes.batch *= extents[label];
  }
  return sizes;
}

class Splitter final : public Rewriter {
public:
  Splitter(const Graph& graph, int64_t task_instructions, const ProductParts& parts)
      : Rewriter(graph), grain_(task_instructions), parts_(parts) {}

private:
  Values rewrite(const Node& node, const Values& operands) override {
    if (const auto* dot = node.as<Dot>()) return {split_product(*dot, operands)};
    if (!node.is<Reduce>()) return copy(node, operands);
    const std::optional<Reduction> kind = source().reduction_of(node.regions[0]);
    const std::optional<Value> split = kind ? split_reduce(*node.as<Reduce>(), *kind, operands) : std::nullopt;
    return split ? Values{*split} : copy(node, operands);
  }

  /// A reduction over the outermost dimension has too few results to share out, or else walks memory in long strides.
  std::optional<Value> split_reduce(const Reduce& op, Reduction kind, const Values& operands) const {
    const int64_t part_elements = tasks_in_reduction_part * grain_;
    const Value& x = operands[0];
    const int64_t elements = x.type().elements();
    Dims dims = op.dims;
    std::sort(dims.begin(), dims.end());
    std::erase_if(dims, [&](int64_t d) { return x.extent(d) == 1; });
    if (dims.empty() || elements < least_reduction_parts * part_elements) return std::nullopt;
    if (product(pick(x.shape(), sequence(dims[0]))) >= enough_results) return std::nullopt;
    const int64_t dim = x.extent(dims[0]) < enough_results && dims.size() > 1 ? dims[1] : dims[0];
    const int64_t most = std::min({elements / part_elements, product(pick(x.shape(), dims)) / shortest_reduction_part,
                                   x.extent(dim), most_reduction_parts});
    const int64_t even = divisor_up_to(x.extent(dim), most);
    const int64_t parts = worth_of_even_parts * even > most ? even : most;
    if (parts < 2) return std::nullopt;
    const Dims inner = mapped(op.dims, [&](int64_t d) { return d < dim ? d : d + 1; });
    const Value partial = reduce_in_type(in_parts(x, dim, parts, identity(kind, x.dtype())), kind, inner);
    return reduce_with({partial}, {operands[1]}, {index_of(other_dims(x.rank() + 1, inner), dim)}, combining(kind))[0];
  }

  /// A product with a small result and a long sum becomes a batch of shorter ones.
  Value split_product(const Dot& op, const Values& operands) const {
    const Dims extents = op.extents(types_of(operands));
    if (const std::optional<int64_t> wanted = parts_ ? parts_(sizes_of(op, extents)) : std::nullopt)
      return in_aligned_parts(op, operands, *wanted);
    const int64_t results = product(pick(extents, op.result));
    const Dims summed = other_dims(op.labels(), op.result);
    const int64_t depth = product(pick(extents, summed));
    const int64_t most = std::min(most_product_parts, product_parts_in_task * depth / grain_);
    if (results > most_split_results || most < least_product_parts || results * depth < least_split_tasks * grain_)
      return short_products(op, operands);
    if (streams_rows(op, operands, extents)) return short_products(op, operands);
    const auto parts_along = [&](int64_t label) {
      const auto in_units_of = [&](int64_t group) {
        return divisor_up_to(extents[label] / (summed.size() == 1 ? std::gcd(extents[label], group) : 1), most);
      };
      return slack_of_even_parts * in_units_of(long_group) > most ? in_units_of(long_group) : in_units_of(short_group);
    };
    Dims order = op.lhs;
    std::erase_if(order, [&](int64_t label) {
      return !contains(summed, label) || slack_of_even_parts * parts_along(label) <= most;
    });
    if (order.empty()) return short_products(op, operands);
    return in_batches(op, operands, order[0], parts_along(order[0]));
  }

  static const Dims& larger_operand(const Dot& op, const Values& operands) {
    return operands[0].type().elements() > operands[1].type().elements() ? op.lhs : op.rhs;
  }

  /// Whether the sum runs along the rows of the larger operand, of which there are enough to share out.
  static bool streams_rows(const Dot& op, const Values& operands, const Dims& extents) {
    const Dims& large = larger_operand(op, operands);
    return !large.empty() && !contains(op.result, large.back()) &&
           product(pick(extents, without(large, other_dims(op.labels(), op.result)))) >= enough_rows &&
           product(pick(extents, other_dims(op.labels(), large))) <= most_thin_rows;
  }

  /// About `wanted` equal parts, if there are any that start at whole words.
  static Value in_aligned_parts(const Dot& op, const Values& operands, int64_t wanted) {
    const Dims extents = op.extents(types_of(operands));
    Dims summed = without(op.lhs, op.result);
    std::erase_if(summed, [&](int64_t label) { return extents[label] == 1; });
    if (wanted < 2 || summed.empty()) return short_products(op, operands);
    const int64_t extent = extents[summed[0]];
    if (summed.size() > 1 && slack_of_even_parts * extent <= wanted) {
      Dot batched = op;
      batched.result.insert(batched.result.begin(), summed[0]);
      return reduce_in_type(in_aligned_parts(batched, operands, wanted / extent), Reduction::sum, {0});
    }
    const int64_t granule = summed.size() == 1 && extent % aligned_terms == 0 ? aligned_terms : 1;
    int64_t parts = divisor_up_to(extent / granule, slack_of_even_parts * wanted - 1);
    for (int64_t fewer = parts - 1; fewer >= wanted; --fewer) {
      if (extent / granule % fewer == 0) parts = fewer;
    }
    if (slack_of_even_parts * parts < std::min(wanted, extent)) parts = std::min(wanted, extent);
    return parts < 2 ? short_products(op, operands) : in_batches(op, operands, summed[0], parts);
  }

  /// Cuts a sum that is too long for one kernel. A reduction adds its parts.
  static Value short_products(const Dot& op, const Values& operands) {
    const Dims extents = op.extents(types_of(operands));
    const Dims summed = other_dims(op.labels(), op.result);
    const int64_t wanted = ceil_div(product(pick(extents, summed)), longest_sum(op, operands, extents));
    if (!is_float(op.dtype) || wanted <= 1) return emit(op, operands);
    const int64_t label =
        *std::ranges::find_if(op.lhs, [&](int64_t any) { return contains(summed, any) && extents[any] > 1; });
    const int64_t even = divisor_up_to(extents[label], std::min(slack_of_even_parts * wanted, extents[label]));
    return in_batches(op, operands, label, even >= wanted ? even : std::min(wanted, extents[label]));
  }

  static int64_t longest_sum(const Dot& op, const Values& operands, const Dims& extents) {
    const Dims& large = larger_operand(op, operands);
    const bool thin = product(pick(extents, other_dims(op.labels(), large))) <= most_thin_rows;
    const bool across_rows = !large.empty() && contains(op.result, large.back());
    return thin && across_rows ? longest_thin_sum : longest_product_sum;
  }

  /// The sum of `parts` equal products along `label`, and of one for what is left over.
  static Value in_batches(const Dot& op, const Values& operands, int64_t label, int64_t parts) {
    Dot batched = op;
    Values pieces;
    Values rest;
    for (Dims* labels : {&batched.lhs, &batched.rhs}) {
      const Value& x = operands[pieces.size()];
      const int64_t dim = index_of(*labels, label);
      const int64_t covered = x.extent(dim) / parts * parts;
      pieces.push_back(in_parts(slice_in_dim(x, dim, 0, covered), dim, parts, 0));
      if (covered < x.extent(dim)) rest.push_back(slice_in_dim(x, dim, covered, x.extent(dim)));
      labels->insert(labels->begin() + dim, op.labels());
    }
    batched.result.insert(batched.result.begin(), op.labels());
    const Value total = reduce_in_type(short_products(batched, pieces), Reduction::sum, {0});
    return rest.empty() ? total : total + short_products(op, rest);
  }

  int64_t grain_;
  const ProductParts& parts_;
};

}  // namespace

Graph split_reductions(const Graph& graph, int64_t task_instructions, const ProductParts& parts) {
  return Splitter(graph, task_instructions, parts).run();
}

}  // namespace tessera::detail
