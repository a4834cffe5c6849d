#pragma once

#include "sweep/passes.hpp"
#include "sweep/readings.hpp"

namespace tessera::detail {

/// With no more columns, the scores are about as large as the operands.
inline constexpr int64_t most_stored_columns = 128;
/// The longest vectors that one kernel takes. A sweep with longer ones becomes a loop of ordinary products.
inline constexpr int64_t longest_swept_vector = 512;

/// Whether sweeps do better than storing the scores. `is_read_again` says that a gradient will make them once more.
bool is_worth_sweeping(const ScoreSpace& space, const Readings& readings, bool is_read_again, const Graph& graph,
                       const SweepCriteria& criteria);

}  // namespace tessera::detail
