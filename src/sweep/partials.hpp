#pragma once

// A sweep over some of the columns gives partial results. Those of a running sweep combine by their maxima.

#include "sweep/formula.hpp"

namespace tessera::detail {

/// Combines the partial values of result `number`. What it returns broadcasts against them.
using CombinePartials = std::function<Value(const Value& partial, Reduction kind, int64_t number)>;

/// The results of `op` from partial ones, which may have one more dimension in front.
Values combined(const Sweep& op, const Values& partials, const CombinePartials& combine);
/// The same where the partial results lie along a first dimension, for those that have one.
Values combined_along_first(const Sweep& op, const Values& partials);
/// The results for the columns of both. Those of crosswise sums are the `second`'s.
Values combined_pair(const Sweep& op, const Values& first, const Values& second);

/// The same sweep with all its sums in the type in which it adds, as partial results need.
Sweep with_wide_sums(Sweep op);
/// Wide results in the types that `op` has for them.
Values in_result_types(const Sweep& op, Values results);

}  // namespace tessera::detail
