#pragma once

// From a per-device program to groups of stages.

#include <tessera/ir/program.hpp>

#include "kernel/backend.hpp"

namespace tessera::detail {

/// Gives each sweep its tiles, and the operands that say which of them its masks hide. One that is too much for a
/// kernel becomes several, or a loop. Nothing if there is no sweep.
std::optional<Graph> plan_sweeps(const Graph& graph, const Backend& backend);

/// Has what reads a large array run before the op that makes its successor, so that one buffer can hold both.
void read_before_updates(Graph& graph);

/// Decides which values get buffers, and fuses all others into the stages that use them.
/// Ensures: each launch has one stage, and each buffer is written by one op, apart from those that copies initialise.
StagedScript make_stages(const Program& program, const Backend& backend, bool frugal = false);

/// Joins stages into groups that can pass their tiles on, and gives each group its grid. If `frugal`, none moves past a
/// product or a step of another kind, since that makes buffers live longer.
void group_stages(StagedScript& script, const Backend& backend, bool frugal);

}  // namespace tessera::detail
