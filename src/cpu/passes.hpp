#pragma once

#include "cpu/mapping.hpp"
#include "kernel/backend.hpp"

namespace tessera::detail {

/// Has a sort keep only the part of its order that dynamic slices take, as each device does of a line that it gathered.
void narrow_sorts(Graph& graph);

/// The stages of a sort by the digits of a key, or none unless its comparator has one and its lines are long.
std::vector<Stage> radix_sort(const RootOp& root, const MakeBuffer& temporary);

/// Makes one kernel of each loop whose steps are too short for several threads.
void absorb_loops(StagedScript& script, const ProcessorTraits& traits);

/// Transposes a product's result, where that fills the vectors better.
Graph orient_products(const Graph& graph, const ProcessorTraits& traits);

/// Stores the operand that a product broadcasts, in the type that it is multiplied in, unless it is a plain window.
Graph isolate_broadcast_operands(const Graph& graph, const ProcessorTraits& traits);

/// Tiles that stay in a core's cache.
std::unique_ptr<TileModel> make_cache_model(const StagedStep& group, const std::vector<Buffer>& buffers,
                                            const ProcessorTraits& traits);

std::optional<SweepTiles> tile_sweep_for_cache(const SweepSizes& sizes, const ProcessorTraits& traits);

/// Maps each stage of a kernel to vectors. A product may become loops around a pack and itself. `shapes` has that of
/// each product in turn, if they are tiles of larger ones.
void map_to_vectors(Kernel& kernel, const ProcessorTraits& traits, std::vector<ProductShape> shapes = {});

/// The stages of a task take turns at waiting for memory and at computing. To overlap the two, the map that computes
/// most fetches the next task's part of what it reads, and what the later stages will write.
void prefetch_next_tile(Kernel& kernel, const ProcessorTraits& traits);

/// Likewise in a kernel that loops over tiles of its own: the stage that computes most fetches what the next trip
/// packs.
void prefetch_next_trip(Kernel& kernel, const ProcessorTraits& traits);

/// Where the local buffers of a mapped kernel lie in a thread's scratch memory.
struct ScratchLayout {
  Dims offsets;           ///< By buffer.
  int64_t workspace = 0;  ///< The offset of what sorts and transposes use for a moment.
  int64_t bytes = 0;
};
ScratchLayout lay_out_scratch(const Kernel& kernel);

}  // namespace tessera::detail
