#pragma once

// How stages use the threads of a block.

#include <tessera/compiler/target.hpp>

#include "image/image.hpp"
#include "kernel/kernel.hpp"

namespace tessera::detail {

/// Of a kernel that does not say. Every GPU has room for several such blocks on each of its processors.
inline constexpr int64_t block_threads = 256;

/// An H100 has as many processors, each of which runs blocks.
inline constexpr int64_t processors_of_gpu = 132;

/// The most that a thread loads or stores at once.
inline constexpr int64_t word_bytes = 16;

/// OpenCL promises room for 128 addresses among a kernel's arguments.
inline constexpr std::size_t most_kernel_buffers = 120;

/// The rows of the grid in which its blocks lie.
inline int64_t grid_rows(const Kernel& kernel) {
  return ceil_div(product(kernel.grid), most_threads_in_row / kernel.threads);
}

/// Whether one thread must take all the steps that lead to a result, in order.
bool is_sequential(const Stage& stage);

/// The stage's parallel loops, with the one along which neighbouring threads should run last.
Dims parallel_order(const Stage& stage);
/// Whether neighbouring threads of a reduction should run along a reduced loop instead.
bool reduces_rows(const Stage& stage);
/// The loop along which a map's threads would read some of its loads in runs, if they do not as it is.
int64_t transposed_loop(const Stage& stage);
/// The most steps of `loop` for which an access is aligned words, or the same for all. 0 stands for any number.
int64_t access_lanes(const Stage& stage, int64_t loop, const MemoryAccess& access);

/// The most that a thread can take at once, by its loads and functions.
int64_t loaded_lanes(const Stage& stage, int64_t loop);

/// The most for which each access is one word.
int64_t word_lanes(const Stage& stage, int64_t loop);

/// A pack that stores what it loads where all the conditions hold, and zero elsewhere.
struct PlainCopy {
  const Expr* load = nullptr;
  std::vector<Ref> conditions;
};

std::optional<PlainCopy> as_plain_copy(const Stage& pack);

/// Whether a kernel with this body awaits earlier kernels itself.
bool starts_early(const Statements& statements);

/// The size of the shared memory in which the buffers with an offset lie.
int64_t placed_shared_bytes(const Kernel& kernel);

}  // namespace tessera::detail
