#pragma once

// How kernels use a GPU. A task is a block: its threads share each stage of a tile, and meet between the stages.

#include "passes/lower/lower.hpp"

namespace tessera::detail {

inline constexpr int64_t block_threads = 256;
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
/// The loop along which a map's threads would read some of its loads in runs, if they do not as it is; or -1.
int64_t transposed_loop(const Stage& stage);

/// The stages for a tile of `stage`, mapped to threads. Transposed loads pass through the buffers that `reserve` makes,
/// if it is given.
std::vector<Stage> map_threads(Stage stage, const ProcessorTraits& traits,
                               const std::function<int64_t(int64_t bytes)>& reserve);

/// What decides the tiles of a group of stages. Its functions mean what TileModel's do.
class BlockModel {
public:
  BlockModel(const Item& item, const ProcessorTraits& traits);

  bool fits() const { return fits_; }
  int64_t most_tasks() const;
  int64_t wanted_tasks() const { return std::min<int64_t>(work_ / (16 * grain_), 256); }
  Dims tile_sizes() const;
  Dims task_order() const { return order_; }

private:
  int64_t grain_;
  Dims extents_;
  Dims least_;
  Dims order_;
  int64_t work_ = 0;  ///< The steps of the largest stage.
  bool reduces_ = false;
  bool fits_ = true;
};

/// The parallel and the summed loops of a product, each kind from the outside in.
struct ProductLoops {
  Dims batch;
  Dims rows;     ///< Only the first operand changes along them.
  Dims columns;  ///< Only the second does.
  Dims summed;
};
ProductLoops product_loops(const Stage& stage);

/// A product's block is a square of threads with this side, and sums this many steps between two loads of its tiles.
inline constexpr int64_t product_side = 16;

/// The kernel of a lone product. Its grid is batch, rows and columns, and its two scratch buffers hold the operands.
Kernel make_product_kernel(const Stage& whole, const Plan& plan, const ProcessorTraits& traits, Launch& launch);

/// What the vendor's library may use besides the matrices of `product`.
int64_t library_workspace_bytes(const MatrixProduct& product);

}  // namespace tessera::detail
