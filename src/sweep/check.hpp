#pragma once

#include <tessera/ir/ops/sweep.hpp>

namespace tessera::detail {

/// Throws ProgramError unless a sweep that comes from text is one that `find_sweeps` might have made.
void check_sweep(const Sweep& op, const Types& operands);

}  // namespace tessera::detail
