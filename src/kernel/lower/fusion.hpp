#pragma once

#include "kernel/backend.hpp"

namespace tessera::detail {

/// Whether an element of the op's result is an expression of elements of its operands.
bool can_fuse(const Node& node, const Graph& graph);

/// Marks the values that are computed where they are used, instead of being stored. If `frugal`, one with several
/// readers is stored unless its sources are no larger, since they would have to live as long as it does.
std::vector<bool> choose_fused(const Graph& graph, const Backend& backend, bool frugal);

}  // namespace tessera::detail
