#pragma once

#include "gpu/mapping.hpp"
#include "kernel/backend.hpp"
#include "kernel/rewrite.hpp"

namespace tessera::detail {

/// Has each update of a scatter run on its own thread: directly if the indices are unique, by atomics where the order
/// cannot matter or `has_atomic_sums` says that it does not, and otherwise after a sort.
Graph parallel_scatters(const Graph& graph, const ProcessorTraits& traits, bool has_atomic_sums);

/// Cuts the long lines of scans, of top-k sorts and of reductions with a body of their own, where they are too few to
/// occupy the GPU. The order of their elements is kept.
Graph split_lines(const Graph& graph, int64_t task_instructions);

/// Has a product of f16 or bf16 store its results in that type, if they are only ever rounded to it.
Graph narrow_results(const Graph& graph);

/// An element of an operand that no more results than this use is fetched by a block or two, which may as well compute
/// it.
inline constexpr int64_t results_sharing_fetch = 256;

/// Stores the operands that a product reads more often, in the order that `unit` needs.
Graph isolate_reused_operands(const Graph& graph, MatrixUnit unit);

/// Tiles that give each thread of a block a few elements.
std::unique_ptr<TileModel> make_block_model(const StagedStep& group, const ProcessorTraits& traits);

std::optional<SweepTiles> tile_sweep_for_blocks(const SweepSizes& sizes, const ProcessorTraits& traits,
                                                const GpuTargetOptions& options);

/// Joins a product with a group of maps that work on each of its results alone.
/// Ensures: a group that has a product starts with it, and `with_epilogue` accepts the group. Its grid is that of the
/// maps. A thin product may come before all that, if it has the same tiles and the maps use its results alike.
void attach_epilogues(StagedScript& script);

/// The product of `stages[0]` with the stores of all, if each of the others is a map that can be computed from one
/// result. Its first store is that of the sum itself.
std::optional<Stage> with_epilogue(std::span<const Stage> stages);

/// Notes for each product and each branch in a counted loop the scalars that it reads, if they follow from constants.
void follow_counters(StagedScript& script);

/// Copies expressions with constants for the loads of `known` scalars.
ExprCopier with_scalars(const Stage& stage, const std::map<int64_t, Bits>& known, ExprBuilder& builder);

/// The mapped kernel of some products with any stores, in which each block does the same tile of one after another.
BoundKernel make_product_kernel(const std::vector<Stage>& products, const std::vector<Buffer>& buffers,
                                const ProcessorTraits& traits, const GpuTiles& given);

/// Has the threads share each product of a kernel that has no mapping yet. If the kernel has matrices in registers, the
/// matrix unit does the products, and each warp has whole rows. Otherwise multiply-adds do, and a tile that they add to
/// moves into registers. Requires, for those: the results have 16, 32, 64 or 128 rows, and at most 128 columns.
void map_products(Kernel& kernel, const ProcessorTraits& traits);

/// The call of a vendor's library for a product of `step`, if it is one of plain matrices and the library can do its
/// epilogue. Adds its workspace to `buffers`.
std::optional<LibraryCall> as_library_call(const Stage& whole, const StagedStep& step, std::vector<Buffer>& buffers);

/// Nothing if a tile of all the sort's operands would be too small.
std::vector<OwnLaunch> merge_sort(const RootOp& root, const MakeBuffer& temporary, const ProcessorTraits& traits);

/// The kernel of a stage whose accumulators must run in order. Requires: it has no serial loop.
BoundKernel make_line_kernel(const Stage& whole, const std::vector<Buffer>& buffers, const ProcessorTraits& traits);

/// Has a lone map read its transposed loads through shared memory.
void transpose_through_shared_memory(Kernel& kernel, const ProcessorTraits& traits);

/// Shares each stage that has no mapping yet among the threads.
void map_to_threads(Kernel& kernel, const ProcessorTraits& traits);

/// Has each loop with several slots fetch its tiles ahead, by asynchronous copies where the processor has them.
void pipeline_loops(Kernel& kernel, const ProcessorTraits& traits);

/// Lets a short kernel start before the one ahead of it has ended, where the processor can.
void start_early(Kernel& kernel, const ProcessorTraits& traits);

/// In a kernel with matrices for a matrix unit, lets the local buffers take turns at one block of memory.
void place_shared_memory(Kernel& kernel);

/// Has the threads meet wherever a statement and an earlier one use a buffer, and either writes it.
void insert_syncs(Statements& statements, const Kernel& kernel);

}  // namespace tessera::detail
