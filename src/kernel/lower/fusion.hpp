#pragma once

#include "kernel/backend.hpp"

namespace tessera::detail {

/// Whether an element of the op's result is an expression of elements of its operands.
bool can_fuse(const Node& node, const Graph& graph);

/// Marks the values that are computed where they are used, instead of being stored.
std::vector<bool> choose_fused(const Graph& graph, const Backend& backend);

}  // namespace tessera::detail
