#include "gpu/products/tiles.hpp"

#include "gpu/tile_options.hpp"

namespace tessera::detail {
namespace {

constexpr int64_t least_side = 4;           ///< With fewer rows or columns, only a long product gains by tiles.
constexpr int64_t least_thin_extent = 64;   ///< Of its other side and of its sum.
constexpr int64_t smallest_tile_side = 64;  ///< To which a tile shrinks for the sake of more blocks.

// A thread has up to 8 by 8 results if they are at least so many blocks' work in all, which still fills a large GPU.
// Otherwise it has up to 4 by 4.
constexpr int64_t least_work_for_large_parts = 2048;
constexpr int64_t large_part = 8;
constexpr int64_t small_part = 4;
constexpr int64_t thin_slice_bytes = 256;

constexpr int64_t results_of_busy_warp = 2048;
constexpr int64_t most_sums_of_thread = 128;
/// Three such blocks fit on a processor, each with 32 KiB on their way.
constexpr GpuTiles thin_tiles{most_thin_rows, smallest_tile_side, 128, 3, 4};
/// Several blocks with so small a tile and so few stages share a processor, and fill each other's gaps.
constexpr int64_t most_results_of_narrow_tile = 8192;
constexpr int64_t stages_of_narrow_tile = 3;
constexpr int64_t narrow_blocks_of_gpu = 3 * processors_of_gpu;

constexpr int64_t least_split_work = 256;  ///< In blocks' worth. A smaller product ends before a second kernel starts.
constexpr int64_t shortest_part = 256;
constexpr int64_t long_part = 4096;  ///< Beside which the sums of one more part cost little.
constexpr int64_t side_of_split_tile = 128;

int64_t count_blocks(const ProductSizes& sizes, int64_t rows, int64_t columns) {
  return sizes.batch * ceil_div(sizes.rows, rows) * ceil_div(sizes.columns, columns);
}

/// Whether narrow tiles, whose lines in memory are short, still do better than a second kernel that adds parts.
bool is_short_and_thin(const ProductSizes& sizes) {
  constexpr int64_t most_depth = 2048;
  return sizes.batch == 1 && sizes.rows <= most_thin_rows && sizes.depth <= most_depth &&
         count_blocks(sizes, fragment_side, fragment_side) >= processors_of_gpu;
}

/// Each warp's part is as nearly square as it can be.
ThreadLayout layout_of(const GpuTiles& tiles, MatrixUnit unit) {
  const int64_t strips = tiles.rows / fragment_side;
  if (unit == MatrixUnit::wgmma && std::min(strips, tiles.warps) >= warps_in_group)
    return ThreadLayout::by_rows(unit, std::min(strips, tiles.warps));
  ThreadLayout layout{unit == MatrixUnit::wgmma ? MatrixUnit::mma : unit, 1, 1};
  while (layout.down * layout.across < std::min(tiles.warps, strips * tiles.columns / fragment_side))
    (tiles.rows / layout.down > tiles.columns / layout.across ? layout.down : layout.across) *= 2;
  return layout;
}

/// The processor's best, made smaller until there are enough of them.
GpuTiles usual_tiles(const ProductSizes& sizes, const ProcessorTraits& traits) {
  GpuTiles tiles = sizes.rows <= most_thin_rows ? thin_tiles : traits.product_tiles;
  if (sizes.rows <= most_thin_rows) {
    while (is_short_and_thin(sizes) && count_blocks(sizes, tiles.rows, tiles.columns) < processors_of_gpu)
      tiles.columns /= 2;
    return tiles;
  }
  tiles.rows = std::min(tiles.rows, next_power_of_two(sizes.rows));
  tiles.columns = std::min(tiles.columns, next_power_of_two(sizes.columns));
  while (count_blocks(sizes, tiles.rows, tiles.columns) < processors_of_gpu &&
         std::max(tiles.rows, tiles.columns) > smallest_tile_side)
    (tiles.rows > tiles.columns ? tiles.rows : tiles.columns) /= 2;
  tiles.warps = std::min(tiles.warps, std::max(tiles.rows * tiles.columns / results_of_busy_warp, warps_in_group));
  if (tiles.rows * tiles.columns <= most_results_of_narrow_tile &&
      count_blocks(sizes, tiles.rows, tiles.columns) >= 2 * processors_of_gpu)
    tiles.stages = std::min(tiles.stages, stages_of_narrow_tile);
  return tiles;
}

}  // namespace

ProductTiles square_tiles(const ProductSizes& sizes, DType dtype, int64_t part) {
  const auto side = [&](int64_t extent) {
    return block_side * std::min(part, next_power_of_two(ceil_div(extent, block_side)));
  };
  return {dtype, side(sizes.rows), side(sizes.columns), block_side};
}

ProductTiles multiply_add_tiles(const ProductSizes& sizes, DType dtype, const ProcessorTraits& traits) {
  if (sizes.rows <= most_thin_rows && sizes.columns >= least_thin_extent) {
    const int64_t depth = std::min({elements_in(dtype, thin_slice_bytes), least_thin_extent, sizes.depth});
    const ThreadLayout side_by_side{MatrixUnit::none, 1, smallest_tile_side};
    return {dtype, next_power_of_two(sizes.rows), smallest_tile_side, next_power_of_two(depth), 1, side_by_side};
  }
  const bool is_large =
      sizes.batch * sizes.rows * sizes.columns >= least_work_for_large_parts * traits.task_instructions;
  return square_tiles(sizes, dtype, is_large ? large_part : small_part);
}

ProductTiles matrix_tiles(const ProductSizes& sizes, DType dtype, const ProcessorTraits& traits,
                          const GpuTiles& option) {
  const GpuTiles given = sizes.rows <= most_thin_rows ? GpuTiles{} : option;
  GpuTiles wanted = completed(given, usual_tiles(sizes, traits));
  const auto fitted = [](int64_t most, int64_t extent, int64_t least) {
    return std::max(std::min(most, next_power_of_two(extent)), least);
  };
  wanted.rows = fitted(wanted.rows, sizes.rows, fragment_side);
  wanted.columns = fitted(wanted.columns, sizes.columns, fragment_side);
  const int64_t depth =
      fitted(elements_in(dtype, bytes_of(bf16, wanted.depth)), sizes.depth, elements_in(dtype, fragment_depth_bytes));
  ProductTiles tiles{dtype,
                     wanted.rows,
                     wanted.columns,
                     depth,
                     std::min(wanted.stages, ceil_div(sizes.depth, depth)),
                     layout_of(wanted, traits.matrix_unit)};

  const auto bytes = [&] { return bytes_of(dtype, (tiles.rows + tiles.columns) * tiles.depth * tiles.stages); };
  while (given.stages == 0 && tiles.stages > 1 && bytes() > traits.shared_bytes) --tiles.stages;
  require(bytes() <= traits.shared_bytes, "gpu_product_tiles={} needs {} bytes of shared memory, and a block has {}",
          given.to_string(), bytes(), traits.shared_bytes);
  const int64_t sums = tiles.rows * tiles.columns / tiles.layout.threads(traits);
  require(sums <= most_sums_of_thread, "gpu_product_tiles={} gives each thread {} sums, over the limit of {}",
          given.to_string(), sums, most_sums_of_thread);
  return tiles;
}

bool suits_tiles(int64_t rows, int64_t columns, int64_t depth) {
  const bool is_long = std::min(std::max(rows, columns), depth) >= least_thin_extent;
  return is_long || (rows > least_side && columns >= least_side);
}

std::optional<int64_t> parts_to_fill_gpu(const ProductSizes& sizes, const ProcessorTraits& traits) {
  const auto [rows, columns] = std::minmax(sizes.rows, sizes.columns);
  if (!suits_tiles(columns, rows, sizes.depth)) return std::nullopt;
  const bool is_small = sizes.batch * rows * columns * sizes.depth < least_split_work * traits.task_instructions;
  if (is_small || is_short_and_thin(sizes) ||
      count_blocks(sizes, smallest_tile_side, smallest_tile_side) >= processors_of_gpu)
    return 1;
  const bool is_thin = rows <= most_thin_rows;
  const int64_t side = is_thin ? smallest_tile_side : side_of_split_tile;
  const int64_t blocks = count_blocks(sizes, side, side);
  const int64_t enough =
      std::min(ceil_div(processors_of_gpu, blocks), sizes.depth / (is_thin ? thin_tiles.depth : shortest_part));
  return is_thin ? enough : std::max(enough, std::min(narrow_blocks_of_gpu / blocks, sizes.depth / long_part));
}

}  // namespace tessera::detail
