#include "sweep/partials.hpp"

namespace tessera::detail {

Values combined(const Sweep& op, const Values& partials, const CombinePartials& combine) {
  constexpr int64_t part = Sweep::features - 1;  // As a label.
  Values results;
  Value share;
  if (op.is_running) {
    const Value maximum = combine(partials[0], Reduction::max, 0);
    const Value weight = partials[1] * exp(shift_of(partials[0]) - shift_of(maximum));
    const Value total = combine(weight, Reduction::sum, 1);
    share = select(equal(total, 0), 0, weight / total);
    results = {maximum, total};
  }
  for (const Sweep::Sum& sum : op.sums) {
    const int64_t number = std::ssize(results);
    Value partial = partials[number];
    if (sum.is_mean()) {
      const Dims front(partial.rank() - sum.labels.size(), part);
      partial = partial * aligned(share, joined(front, op.row_labels()), joined(front, sum.labels));
    }
    results.push_back(combine(partial, Reduction::sum, number));
  }
  return results;
}

Values combined_along_first(const Sweep& op, const Values& partials) {
  const auto is_shared = [&](int64_t n) { return partials[n].rank() > std::ssize(op.labels_of_result(n)); };
  if (op.is_running && !is_shared(0)) return partials;
  return combined(op, partials, [&](const Value& partial, Reduction kind, int64_t n) {
    return is_shared(n) ? reduce_in_type(partial, kind, {0}) : partial;
  });
}

Values combined_pair(const Sweep& op, const Values& first, const Values& second) {
  const auto both = [&](int64_t n) {
    return op.has_columns(op.labels_of_result(n)) ? second[n] : stack({first[n], second[n]}, 0);
  };
  return combined(op, mapped(sequence(std::ssize(first)), both), [&](const Value& pair, Reduction kind, int64_t n) {
    return op.has_columns(op.labels_of_result(n)) ? pair
                                                  : apply(combiner(kind), slab_at(pair, 0, 0), slab_at(pair, 0, 1));
  });
}

Sweep with_wide_sums(Sweep op) {
  for (Sweep::Sum& sum : op.sums) sum.dtype = op.dtype();
  return op;
}

Values in_result_types(const Sweep& op, Values results) {
  for (int64_t n = op.first_sum(); n < std::ssize(results); ++n)
    results[n] = convert(results[n], op.sums[n - op.first_sum()].dtype);
  return results;
}

}  // namespace tessera::detail
