#pragma once

// Reductions and scans as trees of elementwise ops, which have a gradient whatever the combiner is.

#include <tessera/ir/primitives.hpp>

namespace tessera::detail {

/// Of each array: `count` indices along `dim`, from `first` on and `stride` apart.
inline Values slices_of(const Values& arrays, int64_t dim, int64_t first, int64_t count, int64_t stride = 1) {
  return mapped(arrays, [&](const Value& x) {
    IndexMap map = IndexMap::identity(x.shape());
    map.shape[dim] = count;
    map.reads[dim] = {{{dim, stride}}, first};
    return emit(View{map}, {x});
  });
}

inline Values pairwise(const Values& a, const Values& b, const std::function<Value(const Value&, const Value&)>& join) {
  return mapped(sequence(std::ssize(a)), [&](int64_t n) { return join(a[n], b[n]); });
}

inline Values with_initial(const Values& initial, const Values& arrays, const Body& combine) {
  const auto spread = [&](const Value& scalar) { return broadcast(scalar, arrays[0].shape()); };
  return apply_to_arrays(combine, joined(mapped(initial, spread), arrays));
}

inline Values reduce_as_tree(const Values& inputs, const Values& initial, const Dims& dims, const Body& combine) {
  const Dims kept = other_dims(inputs[0].rank(), dims);
  const Dims shape = pick(inputs[0].shape(), kept);
  int64_t count = product(pick(inputs[0].shape(), dims));
  if (count == 0) return mapped(initial, [&](const Value& scalar) { return broadcast(scalar, shape); });
  Values rows =
      mapped(inputs, [&](const Value& x) { return reshape(transpose(x, joined(dims, kept)), joined({count}, shape)); });
  for (; count > 1; count -= count / 2) {
    const int64_t half = count / 2;
    const Values pairs = apply_to_arrays(combine, joined(slices_of(rows, 0, 0, half), slices_of(rows, 0, half, half)));
    rows = pairwise(pairs, slices_of(rows, 0, 2 * half, count % 2),
                    [](const Value& most, const Value& odd) { return concatenate({most, odd}, 0); });
  }
  return with_initial(initial, mapped(rows, [&](const Value& row) { return reshape(row, shape); }), combine);
}

/// Scans the pairs of neighbours, which gives the results at the odd places, and those at the even ones follow.
inline Values scan_as_tree(const Values& inputs, const Scan& op, const Body& combine) {
  const int64_t dim = op.dim;
  const int64_t count = inputs[0].extent(dim);
  if (count < 2) return inputs;
  if (op.reverse) {
    const auto reversed = [&](const Value& x) { return reverse(x, {dim}); };
    return mapped(scan_as_tree(mapped(inputs, reversed), {dim}, combine), reversed);
  }
  const auto every_other = [&](int64_t first, int64_t places) { return slices_of(inputs, dim, first, places, 2); };
  const int64_t later_evens = (count - 1) / 2;
  const Values pairs = apply_to_arrays(combine, joined(every_other(0, count / 2), every_other(1, count / 2)));
  const Values odd = scan_as_tree(pairs, op, combine);
  const Values later =
      apply_to_arrays(combine, joined(slices_of(odd, dim, 0, later_evens), every_other(2, later_evens)));
  const Values even =
      pairwise(every_other(0, 1), later, [&](const Value& a, const Value& b) { return concatenate({a, b}, dim); });

  const auto spread = [&](const Value& x, int64_t first) {
    IndexMap map = IndexMap::identity(inputs[0].shape());
    map.reads[dim] = {{{dim, 1}}, -first, 2};
    return emit(View{map}, {x});
  };
  const Value is_even = equal(inputs[0].builder().iota({counter_type(count), inputs[0].shape()}, dim) & 1, 0);
  return pairwise(even, odd,
                  [&](const Value& a, const Value& b) { return select(is_even, spread(a, 0), spread(b, 1)); });
}

}  // namespace tessera::detail
