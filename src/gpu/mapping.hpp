#pragma once

// How stages use the threads of a block.

#include <tessera/compiler/target.hpp>

#include "image/image.hpp"
#include "kernel/kernel.hpp"

namespace tessera::detail {

/// Every GPU has room for several such blocks on each of its processors.
inline constexpr int64_t block_threads = 256;
/// For a product they form a square with this side, and a slice has as many steps of the sum.
inline constexpr int64_t block_side = 16;
static_assert(block_side * block_side == block_threads);
/// OpenCL promises room for 128 addresses among a kernel's arguments.
inline constexpr std::size_t most_kernel_buffers = 120;

/// The rows of the grid in which so many blocks lie.
inline int64_t grid_rows(int64_t blocks) { return ceil_div(blocks, most_threads_in_row / block_threads); }

/// Whether one thread must take all the steps that lead to a result, in order.
bool is_sequential(const Stage& stage);

/// The stage's parallel loops, with the one along which neighbouring threads should run last.
Dims parallel_order(const Stage& stage);
/// Whether neighbouring threads of a reduction should run along a reduced loop instead.
bool reduces_rows(const Stage& stage);
/// The loop along which a map's threads would read some of its loads in runs, if they do not as it is.
int64_t transposed_loop(const Stage& stage);
/// How many steps of `loop` a thread takes at once, such that every access is one aligned word or the same for all.
int64_t vector_lanes(const Stage& stage, int64_t loop, const ProcessorTraits& traits);

/// The parallel and the summed loops of a product, each kind from the outside in.
struct ProductLoops {
  Dims batch;
  Dims rows;     ///< Only the first operand changes along them.
  Dims columns;  ///< Only the second does.
  Dims summed;
};
ProductLoops product_loops(const Stage& stage);

}  // namespace tessera::detail
