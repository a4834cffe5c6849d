#pragma once

// From staged steps to a script: which copies are needed, when each step runs, and where each buffer lies.

#include "kernel/backend.hpp"

namespace tessera::detail {

/// Removes the copies whose two ends can be one buffer, which makes updates, loop state and donation work in place.
void coalesce_copies(StagedScript& script);

/// Moves each step that writes nothing but results up to where its inputs exist, so that those need not stay alive.
/// So a layer's keys go into their cache before the next layer starts.
void write_results_early(StagedScript& script);

struct ScriptWithKernels {
  Script script;                ///< Without code.
  std::vector<Kernel> kernels;  ///< All different, in the order of `script.kernels`.
};

/// Has the backend make the kernels of each group. Ensures: every buffer is used, and no temporary has a place yet.
ScriptWithKernels make_kernels(StagedScript staged, const Backend& backend);

/// Joins small launches that do not depend on each other, where the backend wants that. `make_kernels` does it.
void share_launches(ScriptWithKernels& lowered, const Backend& backend);

/// Puts large communications on the transfer stream, and starts each as early and waits for it as late as the steps'
/// dependencies allow. That keeps buffers alive for longer, so the temporaries may grow by the share `spare_memory`,
/// and no more.
void schedule_steps(Script& script, double spare_memory);

/// Gives each temporary an offset, such that those which may be in use at the same time do not overlap.
void place_buffers(Script& script);

/// Of one call, on each of `replicas`.
Figures figures_of(const Script& script, int64_t replicas);
/// For people: the largest temporaries at the time when most are live, each on a line with the step that makes it.
std::string largest_temporaries(const Script& script);
/// For each device, with one thread's scratch.
int64_t temp_bytes(const Script& script);

}  // namespace tessera::detail
