#pragma once

// From a per-device program to steps and kernels.

#include <tessera/compiler/target.hpp>
#include <tessera/ir/program.hpp>

#include "passes/lower/stage.hpp"
#include "runtime/image.hpp"

namespace tessera::detail {

/// A Step, or for a Launch the stages that will be its kernel.
struct Item {
  Step step;
  std::vector<Stage> stages;
  std::vector<Dims> grid;  ///< For each dimension that tasks may divide, the loop of each stage that runs along it.
};

/// A Script in the making. Its temporaries have no places yet.
struct Plan {
  std::vector<Buffer> buffers;
  std::vector<std::vector<Item>> blocks;
  std::vector<std::shared_ptr<const std::string>> constants;
  std::set<int64_t> donated;  ///< Argument buffers that may be overwritten.
};

/// Each buffer that an item uses, without those of its blocks, and whether it writes it.
std::vector<std::pair<int64_t, bool>> uses_of(const Item& item);

/// Stages that run one after another on each tile of a grid. Buffers are numbered by their place in the launch, and
/// after those come the parts of the scratch memory.
struct Kernel {
  Dims grid;
  std::vector<Stage> stages;
  int64_t parameters = 0;
  Dims scratch_offsets;
  Dims bytes;             ///< Of each buffer.
  int64_t workspace = 0;  ///< The offset of what sorts and transposes use for a moment.
};

/// For a CPU, transposes a product's result or its narrow operand, where that fills the vectors better.
Graph orient_products(const Graph& graph, const ProcessorTraits& traits);

/// Keeps the operands that products read many times from being fused into them, unless they are plain windows.
Graph isolate_operands(const Graph& graph, const ProcessorTraits& traits);

/// Has what reads a large array run before the op that makes its successor, so that one buffer can hold both.
void read_before_updates(Graph& graph);

/// Decides which values get buffers, and fuses all others into the stages that use them.
/// Ensures: each buffer is written by one op, apart from those that Copy steps initialise.
Plan make_stages(const Program& program, const ProcessorTraits& traits);

/// Removes the copies whose two ends can be one buffer, which makes updates, loop state and donation work in place.
void coalesce_copies(Plan& plan);

/// Joins stages into kernels that pass their tiles on through the cache. If `frugal`, none moves past a
/// communication, since that makes buffers live longer.
void group_stages(Plan& plan, const ProcessorTraits& traits, bool frugal);

struct Lowered {
  Script script;                ///< Without code.
  std::vector<Kernel> kernels;  ///< All different, in the order of `script.kernels`.
};

/// Tiles and vectorises each kernel, and places the temporaries by liveness.
Lowered make_script(Plan plan, const ProcessorTraits& traits);

/// Gives each temporary an offset, such that those in use at the same time do not overlap.
void assign_buffers(Script& script);

}  // namespace tessera::detail
