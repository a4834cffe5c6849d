// A block keeps the scores of a sweep's tile in shared memory, and its sums in registers.

#include "gpu/passes.hpp"

namespace tessera::detail {
namespace {

constexpr int64_t most_few_rows = 4;  ///< With more, the threads form a square.
constexpr int64_t longest_side = 64;
constexpr int64_t columns_of_few_rows = 128;
constexpr int64_t most_planes_share = 2;  ///< Of shared memory. The rest is for the slices of products.

constexpr int64_t most_feature_bytes = 512;   ///< Of one accumulator's row.
constexpr int64_t most_register_bytes = 256;  ///< Of a thread's sums.

constexpr int64_t enough_blocks = 512;  ///< To fill a large GPU several times, so that long rows hold up no others.
constexpr int64_t least_columns_of_part = 512;

}  // namespace

std::optional<SweepTiles> tile_sweep_for_blocks(const SweepSizes& sizes, const ProcessorTraits& traits) {
  if (!sizes.crosswise_widths.empty()) return std::nullopt;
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
  if (!sums_fit() || !planes_fit()) return std::nullopt;

  const int64_t wanted = enough_blocks / (sizes.batch * ceil_div(sizes.rows, tiles.rows));
  tiles.parts = std::max<int64_t>(std::min(wanted, sizes.columns / least_columns_of_part), 1);
  return tiles;
}

}  // namespace tessera::detail
