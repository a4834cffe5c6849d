// A block keeps the sums of a sweep's tile in registers. With a matrix unit the scores are there too, and otherwise in
// shared memory.

#include "codegen/swizzle.hpp"
#include "gpu/passes.hpp"
#include "gpu/products/tiles.hpp"
#include "gpu/tile_options.hpp"

namespace tessera::detail {
namespace {

constexpr int64_t most_few_rows = 4;  ///< With more, the threads form a square.
constexpr int64_t longest_side = 64;
constexpr int64_t columns_of_few_rows = 128;
constexpr int64_t most_planes_share = 2;  ///< Of shared memory. The rest is for the slices of products.

constexpr int64_t most_feature_bytes = 512;   ///< Of one accumulator's row.
constexpr int64_t most_register_bytes = 256;  ///< Of a thread's sums.

constexpr int64_t enough_blocks =
    2 * processors_of_gpu;  ///< To fill a large GPU twice, so that long rows hold up no others.
constexpr int64_t least_columns_of_part = 128;
constexpr int64_t columns_for_each_row = 8;  ///< In a part, so that it reads far more than the sums that it writes.

constexpr int64_t most_held_values = 168;      ///< Of a thread with a matrix unit, which has 255 registers.
constexpr int64_t most_held_with_wgmma = 192;  ///< Whose operands need none.
constexpr int64_t stages_that_must_fit = 2;    ///< The backend drops further ones if it finds no room.
constexpr int64_t threads_of_row = 4;          ///< In a fragment.
constexpr int64_t longest_held_vector = 256;
constexpr int64_t rows_of_group = warps_in_group * fragment_side;

int64_t padded_total(const Dims& lengths) {
  int64_t total = 0;
  for (const int64_t length : lengths) total += length == 1 ? 1 : round_up(length, fragment_side);
  return total;
}

/// Each warp has whole rows. Nothing if even the smallest tiles are too much.
std::optional<SweepTiles> tiles_for_matrix_unit(const SweepSizes& sizes, const ProcessorTraits& traits,
                                                const GpuTargetOptions& options) {
  const GpuTiles given = sizes.is_running ? options.attention_tiles : options.gradient_tiles;
  GpuTiles tiles = completed(given, sizes.is_running ? traits.attention_tiles : traits.gradient_tiles);
  const auto fit = [](int64_t& side, int64_t extent) {
    side = std::clamp(next_power_of_two(extent), fragment_side, side);
  };
  fit(tiles.rows, sizes.rows);
  fit(tiles.columns, sizes.columns);
  // Few rows leave the matrix unit idle anyway, and one warp would take long to fetch a tile.
  if (given.rows == 0) tiles.rows = std::max(tiles.rows, rows_of_group);
  if (given.rows == 0 && sizes.batch * ceil_div(sizes.rows, tiles.rows) < processors_of_gpu)
    tiles.rows = std::min(tiles.rows, rows_of_group);
  // Several small blocks must fit on a processor.
  if (given.columns == 0 && tiles.rows <= rows_of_group) tiles.columns = std::min(tiles.columns, longest_side);
  if (given.stages == 0 && tiles.rows <= rows_of_group) tiles.stages = std::min(tiles.stages, stages_that_must_fit);

  const auto threads = [&] { return std::min(tiles.warps, tiles.rows / fragment_side) * traits.warp_lanes; };
  const auto fits = [&] {
    const bool is_wgmma =
        ThreadLayout::by_rows(traits.matrix_unit, threads() / traits.warp_lanes).unit == MatrixUnit::wgmma;
    int64_t held = tiles.rows * (padded_total(sizes.widths) + sizes.planes * tiles.columns) / threads();
    // Values of the columns only make a few registers spill, which may be worth it to one who tunes.
    if (given.columns == 0 && !is_wgmma) held += elements_in(f32, sizes.column_bytes * tiles.columns / threads_of_row);
    const int64_t stages = std::min(tiles.stages, stages_that_must_fit);
    const int64_t elements =
        tiles.rows * padded_total(sizes.row_vectors) + stages * tiles.columns * padded_total(sizes.column_vectors);
    const int64_t vectors = tiles.rows * sizes.row_bytes + stages * tiles.columns * sizes.column_bytes;
    // For the bounds of the loop, the columns that are seen, the maxima, and the threads' parts of reductions.
    const int64_t others = bytes_of(i32, fragment_side + tiles.columns + tiles.rows) +
                           round_up(bytes_of(i32, threads()), Swizzle::alignment);
    return held <= (is_wgmma ? most_held_with_wgmma : most_held_values) &&
           bytes_of(bf16, elements) + vectors + others <= traits.shared_bytes;
  };
  while (!fits()) {
    // Two sweeps repeat a product, which costs less than narrow tiles do.
    if (sizes.widths.size() > 1 && tiles.columns <= longest_side) return std::nullopt;
    const bool has_only_columns_left = tiles.rows == fragment_side;
    if (tiles.columns > (has_only_columns_left ? 1 : 2) * fragment_side) tiles.columns /= 2;
    else if (tiles.rows > fragment_side) tiles.rows /= 2;
    else return std::nullopt;
  }
  // Under a causal mask the tiles of rows differ in their work. The longest should not be the last to start.
  const int64_t row_tiles = ceil_div(sizes.rows, tiles.rows);
  const int64_t interleaved = row_tiles == 1 ? 1 : next_power_of_two(ceil_div(enough_blocks, row_tiles));
  return SweepTiles{.rows = tiles.rows,
                    .columns = tiles.columns,
                    .features = longest_held_vector,
                    .packs_matrices = true,
                    .matrix_unit = MatrixUnitUse{sizes.matrix_type.value(), tiles.stages, threads(), interleaved}};
}

std::optional<SweepTiles> tiles_for_multiply_adds(const SweepSizes& sizes, const ProcessorTraits& traits) {
  const bool has_few_rows = sizes.rows <= most_few_rows;
  SweepTiles tiles{
      .rows = has_few_rows ? sizes.rows : std::clamp(next_power_of_two(sizes.rows), block_side, longest_side),
      .columns = has_few_rows ? columns_of_few_rows : longest_side,
      .features = elements_in(sizes.dtype, most_feature_bytes),
      .has_few_rows = has_few_rows};

  int64_t row_bytes = 0;
  for (const int64_t width : sizes.widths) row_bytes += bytes_of(sizes.dtype, next_power_of_two(width));
  const int64_t room = traits.cache_bytes / most_planes_share;
  const auto sums_fit = [&] {
    return tiles.rows * row_bytes <= (has_few_rows ? room / 2 : most_register_bytes * block_threads);
  };
  const auto planes_fit = [&] { return bytes_of(sizes.dtype, sizes.planes * tiles.rows * tiles.columns) <= room; };
  while (!sums_fit() && tiles.rows > block_side) tiles.rows /= 2;
  while (!planes_fit() && std::max(tiles.rows, tiles.columns) > block_side)
    (tiles.columns >= tiles.rows ? tiles.columns : tiles.rows) /= 2;
  return sums_fit() && planes_fit() ? std::optional(tiles) : std::nullopt;
}

}  // namespace

std::optional<SweepTiles> tile_sweep_for_blocks(const SweepSizes& sizes, const ProcessorTraits& traits,
                                                const GpuTargetOptions& options) {
  if (!sizes.crosswise_widths.empty()) return std::nullopt;
  std::optional<SweepTiles> tiles;
  const auto is_held = [](int64_t width) { return width <= longest_held_vector; };
  if (sizes.matrix_type && traits.matrix_unit != MatrixUnit::none && std::ranges::all_of(sizes.widths, is_held)) {
    tiles = tiles_for_matrix_unit(sizes, traits, options);
    if (!tiles && sizes.widths.size() > 1) return std::nullopt;
  }
  if (!tiles) tiles = tiles_for_multiply_adds(sizes, traits);
  if (!tiles) return std::nullopt;

  const int64_t wanted = enough_blocks / (sizes.batch * ceil_div(sizes.rows, tiles->rows));
  tiles->least_columns_of_part =
      std::max(least_columns_of_part, columns_for_each_row * std::min(tiles->rows, sizes.rows));
  tiles->parts = std::max<int64_t>(std::min(wanted, sizes.columns / tiles->least_columns_of_part), 1);
  return tiles;
}

}  // namespace tessera::detail
