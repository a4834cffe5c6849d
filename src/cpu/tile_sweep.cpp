// With many rows, a sweep's vectors run along them. Then maxima and totals need no shuffles, and only the rows' matrix
// is transposed, once for all its tiles.

#include "cpu/passes.hpp"

namespace tessera::detail {
namespace {

constexpr int64_t most_few_rows = 4;  ///< More do better as a vector that is partly empty.
constexpr int64_t tile_rows = 64;
constexpr int64_t tile_columns = 64;
constexpr int64_t columns_of_few_rows = 16;

constexpr int64_t enough_tasks = 16;
constexpr int64_t least_columns_of_part = 1024;

// A task that has crosswise sums keeps those of all columns. That saves making the scores a second time.
constexpr int64_t most_crosswise_bytes = int64_t{4} << 20;
constexpr int64_t least_rows_of_band = 512;  ///< That repay clearing and storing them.
constexpr int64_t longest_band = 256;        ///< In tiles, which are added one after another.
constexpr int64_t least_crosswise_tasks = 8;

}  // namespace

std::optional<SweepTiles> tile_sweep_for_cache(const SweepSizes& sizes, const ProcessorTraits& traits) {
  const int64_t lanes = lanes_of(sizes.dtype, traits);
  const bool has_few_rows = sizes.rows <= most_few_rows;
  const int64_t block_width = sizes.rows <= lanes ? lanes : 2 * lanes;
  const int64_t even_rows = ceil_div(sizes.rows, ceil_div(sizes.rows, tile_rows));
  SweepTiles tiles{
      .rows = has_few_rows ? sizes.rows : round_up(even_rows, block_width),
      .columns = std::min(has_few_rows ? columns_of_few_rows : tile_columns, round_up(sizes.columns, lanes)),
      .features = longest_product_run,
      .is_along_rows = !has_few_rows,
      .has_few_rows = has_few_rows,
      .packs_matrices = true};
  const int64_t row_tiles = ceil_div(sizes.rows, tiles.rows);
  if (sizes.crosswise_widths.empty()) {
    const int64_t wanted = enough_tasks / (sizes.batch * row_tiles);
    tiles.parts = std::max<int64_t>(std::min(wanted, sizes.columns / least_columns_of_part), 1);
    return tiles;
  }

  const int64_t width = std::accumulate(sizes.crosswise_widths.begin(), sizes.crosswise_widths.end(), int64_t{0});
  const int64_t bands = std::clamp<int64_t>(sizes.rows / least_rows_of_band, 1, ceil_div(enough_tasks, sizes.batch));
  if (sizes.widths.empty() || bytes_of(sizes.dtype, sizes.columns * width) > most_crosswise_bytes ||
      sizes.batch * bands < least_crosswise_tasks)
    return std::nullopt;
  tiles.band = std::min(ceil_div(row_tiles, bands), longest_band);
  return tiles;
}

}  // namespace tessera::detail
