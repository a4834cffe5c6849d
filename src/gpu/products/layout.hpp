#pragma once

// How the threads of a block share the tiles of a product.

#include "gpu/mapping.hpp"

namespace tessera::detail {

/// The loops of a stage on a tile in registers. A product has the third.
enum TileLoopNumber : std::uint8_t { row_loop, column_loop, depth_loop };

/// A matrix unit multiplies fragments with so many rows, and a warp has so many columns at least.
inline constexpr int64_t fragment_side = 16;
inline constexpr int64_t fragment_depth_bytes = 32;
inline constexpr int64_t warps_in_group = 4;  ///< That issue one `wgmma` together.

/// For multiply-adds, the threads of a usual block form a square with this side.
inline constexpr int64_t block_side = 16;
/// The neighbouring elements that a thread loads at once for multiply-adds: a word of f32. Slices are aligned to it.
inline constexpr int64_t longest_thread_run = 4;
static_assert(block_side * block_side == block_threads);

struct ThreadLayout {
  MatrixUnit unit = MatrixUnit::none;
  int64_t down = block_side;  ///< How many warps share the rows; with no unit, how many threads.
  int64_t across = block_side;

  /// For `warps` that each have whole rows, so that they can reduce them.
  static ThreadLayout by_rows(MatrixUnit best, int64_t warps) {
    return {best == MatrixUnit::wgmma && warps < warps_in_group ? MatrixUnit::mma : best, warps, 1};
  }

  int64_t threads(const ProcessorTraits& traits) const {
    return down * across * (unit == MatrixUnit::none ? 1 : traits.warp_lanes);
  }
};

/// Maps a stage whose first loops are the rows and the columns of a tile in registers. With one column, all threads
/// that have a part of a row have its element.
void spread_over_tile(Stage& stage, const ThreadLayout& layout);

/// Maps a pack of one or two loops, such that neighbouring threads read neighbouring words.
void spread_over_words(Stage& pack, int64_t threads);
/// Leaves a pack that has been mapped so to the first half of the threads.
void spread_over_first_half(Stage& pack);

}  // namespace tessera::detail
