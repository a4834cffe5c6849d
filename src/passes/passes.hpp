#pragma once

#include <tessera/compiler/options.hpp>
#include <tessera/ir/program.hpp>
#include <tessera/runtime/executable.hpp>

namespace tessera::detail {

struct SimplifyOptions {
  bool per_device = false;
  bool hoist = true;  ///< Moves what does not change out of loops, which may cost memory.
};

/// Folds constants, composes views, merges equal ops, unrolls short loops and drops what is not used.
/// Ensures: no Pad, and no op on an empty array apart from those with regions of their own.
Graph simplify(const Graph& graph, const SimplifyOptions& options);

/// Drops the nodes that no result, annotation or side effect needs.
void remove_dead_nodes(Graph& graph, bool keep_annotations);

/// Rewrites convolutions and the other ops with windows as views, products, reductions and scans.
/// Ensures: a plain Reduce starts from the identity, and products and sums of f16 and bf16 are in f32, but for
/// scatters of few updates.
Graph expand(const Graph& graph);

/// The sharding that each value should have, and after them that of each of the program's results.
using Shardings = std::vector<Sharding>;

/// Spreads the annotated shardings over all values, forwards and backwards, by factor rules.
Shardings propagate(const Program& program);

struct PartitionOptions {
  CompileOptions compile;
  CostModel costs;
  bool frugal = false;  ///< Gathers a value again for each use, instead of keeping it.
};

/// Rewrites a program on whole arrays into the one that each device runs on its tiles.
/// Requires: an expanded graph. Ensures: devices communicate only in Communicate ops, and every port has a sharding.
Program partition(const Program& global, const Shardings& shardings, const PartitionOptions& options,
                  std::vector<Replication>& replications);

/// Gives every port of a per-device program a layout, and every donated parameter the result that it becomes, if any.
void assign_layouts(Program& program);

/// Requires: the port has a sharding.
ArraySpec spec_of(const Port& port);

/// Splits long reductions and products with few results in two, so that threads can share them, and
/// products whose sums are too long for one kernel to keep their digits.
Graph split_reductions(const Graph& graph, int64_t task_instructions);

/// Cuts the long lines of scans, of top-k sorts and of reductions with a body of their own, where they are too few to
/// occupy the processor. The order of their elements is kept.
Graph split_lines(const Graph& graph, int64_t task_instructions);

}  // namespace tessera::detail
