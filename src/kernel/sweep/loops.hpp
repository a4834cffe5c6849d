#pragma once

// Which tiles a task of a sweep's kernel visits.

#include "kernel/sweep/tile.hpp"

namespace tessera::detail {

/// `body`, where a condition holds that is the same for the whole task.
Statements only_if(const SweepTile& tile, const std::function<Ref(StageBuilder&)>& condition, Statements body);

/// One of both, by the visibility of the present tile.
Statements by_visibility(const SweepTile& tile, const std::function<Statements(Visibility)>& body);

/// `body` for each of the task's tiles of columns that masks do not hide. If hidden scores may still count beside the
/// rows' `maxima`, or beside 0 without those, then for the hidden tiles as well. The `fetches` come first in each, and
/// may run ahead.
Statements for_column_tiles(SweepTile& tile, const std::optional<StoredArray>& maxima, Statements fetches,
                            Statements body);

/// `body` for each of the task's tiles of rows.
Statements for_row_tiles(const SweepTile& tile, Statements body);

}  // namespace tessera::detail
