#pragma once

#include <tessera/ir/draft.hpp>

namespace tessera::detail {

/// Where an entry of the index vectors only counts through a dimension of the table, as in `x[arange(n), ids]`, makes
/// that a batching dimension. Returns the indices without such entries.
Value without_counting_entries(Addressing& addressing, const Dims& table, const Value& indices);

}  // namespace tessera::detail
