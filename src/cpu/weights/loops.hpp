#pragma once

// Rewrites of the loops of a product on whole arrays.

#include "cpu/weights/weights.hpp"

namespace tessera::detail {

/// Splits the loops that the second operand divides or compares, until it walks groups, pieces and their elements with
/// a loop each.
Stage split_at_borders(Stage product);

/// The short loops that choose among the weights of one element, as between its low and its high bits.
Dims selectors_of(const Stage& product, const WeightContext& context);

/// The most of `loops` that `address` walks as if they were one, from the outside in, and with the least stride.
Dims dense_run(const Stage& stage, const Affine& address, const Dims& loops);

/// The parallel loops along which an expression changes, or with `is_changing` false stays the same.
Dims parallel_loops(const Stage& stage, Ref ref, bool is_changing = true);

/// With one last loop of that form in place of `loops`.
Stage flattened(const Stage& stage, const Dims& loops, StageLoop::Form form);

/// The place of a step of `loops` in a row-major array.
Affine row_major_place(const Stage& stage, const Dims& loops, const std::vector<Affine>& indices);

/// Stores the first operand, with the loops that it changes along in the given `order`. Returns that stage.
Stage store_first_operand(Stage& product, const Dims& order, const MakeBuffer& temporary);

/// Unless the results lie along `columns` as along one loop, has them written to a temporary in which they do. Returns
/// the stage that then moves them to their places.
std::vector<Stage> redirect_results(Stage& product, const Dims& columns, const MakeBuffer& temporary);

}  // namespace tessera::detail
