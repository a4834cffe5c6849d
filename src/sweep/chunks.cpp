#include "sweep/chunks.hpp"

#include "sweep/partials.hpp"

namespace tessera::detail {
namespace {

/// A chunk has about so many scores, unless that leaves it too few columns.
constexpr int64_t scores_of_chunk = int64_t{4} << 20;

/// A sweep as plain ops, which store its scores. `simplify` merges those that several sums repeat.
class StoredSweep {
public:
  StoredSweep(const Sweep& op, const Values& operands)
      : op_(op),
        operands_(operands),
        labels_(joined(op.row_labels(), op.columns)),
        shape_(pick(op.extents(types_of(operands)), labels_)) {}

  Values results() {
    const Value scores = array_of(op_.score);
    Values found;
    if (op_.is_running) {
      found.push_back(reduced(scores, Reduction::max, op_.row_labels()));
      weights_ = exp(scores - aligned(shift_of(found[0]), op_.row_labels(), labels_));
      found.push_back(reduced(weights_, Reduction::sum, op_.row_labels()));
    } else {
      weights_ = exp(scores);
    }
    for (const Sweep::Sum& sum : op_.sums) {
      const Value terms = array_of(sum.term);
      const Value whole = sum.values ? weighted(terms, sum) : reduced(terms, Reduction::sum, sum.labels);
      const Value total = sum.is_mean() ? aligned(found[1], op_.row_labels(), sum.labels) : Value();
      found.push_back(sum.is_mean() ? whole / select(equal(total, 0), 1, total) : whole);
    }
    return found;
  }

private:
  /// For a Dot, whose labels count from 0.
  Dims numbered(Dims labels) const {
    std::ranges::replace(labels, Sweep::features, op_.label_count());
    return labels;
  }
  Dims matrix_labels(int64_t operand) const { return numbered(joined(op_.labels[operand], {Sweep::features})); }

  Value leaf(const Term& term) const {
    if (term.kind == Term::Kind::weight) return weights_;
    const int64_t first = term.arguments.front();
    const int64_t last = term.arguments.back();
    if (term.kind == Term::Kind::operand) return aligned(operands_[first], op_.labels[first], labels_);
    const Dot dot{matrix_labels(first), matrix_labels(last), labels_, term.dtype};
    return emit(dot, {operands_[first], operands_[last]});
  }

  Value array_of(int64_t term) const {
    return broadcast(as_array(op_.terms, term, operands_[0].builder(), [&](const Term& any) { return leaf(any); }),
                     shape_);
  }

  Value reduced(const Value& x, Reduction kind, const Dims& kept) const {
    Dims dims = sequence(std::ssize(labels_));
    std::erase_if(dims, [&](int64_t dim) { return contains(kept, labels_[dim]); });
    return aligned(reduce_in_type(x, kind, dims), pick(labels_, other_dims(x.rank(), dims)), kept);
  }

  /// Terms that have been rounded go into the product as they were then, which a library may need.
  Value weighted(const Value& terms, const Sweep::Sum& sum) const {
    const Value& values = operands_[sum.values.value()];
    const Term& last = op_.terms[sum.term];
    const bool was_rounded = last.kind == Term::Kind::apply && last.fn == Fn::convert &&
                             op_.terms[last.arguments[0]].dtype == values.dtype();
    const Dims labels = joined(op_.labels[sum.values.value()], {Sweep::features});
    const Dims left = without(op_.is_crosswise(sum) ? op_.rows : op_.columns, labels);
    // A product sums only over what both operands have.
    const Value spread = aligned(values, labels, joined(left, labels));
    const Dims shape = joined(pick(op_.extents(types_of(operands_)), left), values.shape());
    const Dot dot{labels_, numbered(joined(left, labels)), numbered(sum.labels), op_.dtype()};
    return emit(dot, {was_rounded ? convert(terms, values.dtype()) : terms, broadcast(spread, shape)});
  }

  const Sweep& op_;
  const Values& operands_;
  Dims labels_;
  Dims shape_;
  Value weights_;
};

/// Results to which those of any columns can be added.
Values no_results(const Sweep& op, const Values& operands) {
  const Builder builder = operands[0].builder();
  Values results =
      mapped(op.infer({types_of(operands)}), [&](const TensorType& type) { return builder.full(type, 0); });
  if (op.is_running) results[0] = builder.full(results[0].type(), -HUGE_VAL);
  return results;
}

}  // namespace

Values column_window(const Sweep& op, const Values& operands, int64_t label, const Value& first, int64_t length) {
  return mapped(sequence(std::ssize(operands)), [&](int64_t n) {
    const Value& x = operands[n];
    const int64_t dim = index_of(op.labels[n], label);
    if (dim < 0 || x.extent(dim) == length) return x;
    Dims sizes = x.shape();
    sizes[dim] = length;
    return gather(x, reshape(first, {1}), {.window_dims = sequence(x.rank()), .indexed_dims = {dim}}, sizes);
  });
}

Values sweep_in_chunks(const Sweep& op, const Values& operands, int64_t least_columns) {
  const Sweep wide = with_wide_sums(op);
  const Dims extents = op.extents(types_of(operands));
  const int64_t label = op.columns[0];
  const int64_t extent = extents[label];
  const int64_t others = product(extents) / extent;
  const int64_t minor_columns = product(pick(extents, op.columns)) / extent;
  const int64_t length =
      std::min(extent, next_power_of_two(std::max(scores_of_chunk / others, least_columns / minor_columns)));

  // The columns of a crosswise sum are done with their chunk.
  const auto add_chunk = [&](const Values& so_far, const Value& first, int64_t size) {
    const Values chunk = StoredSweep(wide, column_window(op, operands, label, first, size)).results();
    Values results = combined_pair(wide, so_far, chunk);
    for (int64_t n = 0; n < std::ssize(results); ++n) {
      const int64_t dim = index_of(op.labels_of_result(n), label);
      if (dim < 0) continue;
      const IndexingDims dims{.window_dims = sequence(chunk[n].rank()), .indexed_dims = {dim}};
      results[n] = scatter(so_far[n], reshape(first, {1}), convert(chunk[n], so_far[n].dtype()), dims);
    }
    return results;
  };
  Sweep carried = op;
  for (Sweep::Sum& sum : carried.sums) sum.dtype = op.is_crosswise(sum) ? sum.dtype : op.dtype();
  Values results = for_loop(
      extent / length, no_results(carried, operands),
      [&](const Value& trip, const Values& so_far) { return add_chunk(so_far, convert(trip, i64) * length, length); });
  const int64_t rest = extent % length;
  if (rest > 0) results = add_chunk(results, operands[0].builder().full(i64, extent - rest), rest);
  return in_result_types(op, results);
}

}  // namespace tessera::detail
