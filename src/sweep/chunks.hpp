#pragma once

#include "sweep/formula.hpp"

namespace tessera::detail {

/// The operands of a sweep for `length` indices of the column label `label`, from the i64 scalar `first` on. Those that
/// are no longer than that stay as they are.
Values column_window(const Sweep& op, const Values& operands, int64_t label, const Value& first, int64_t length);

/// The results of a sweep, by a loop of ordinary products and reductions over chunks of its columns. Those do better
/// than one kernel where the vectors are long, as in the logits of a vocabulary.
Values sweep_in_chunks(const Sweep& op, const Values& operands, int64_t least_columns);

}  // namespace tessera::detail
