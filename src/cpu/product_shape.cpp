#include "cpu/mapping.hpp"

namespace tessera::detail {
namespace {

constexpr int64_t most_thin_rows = 8;    ///< With so few, packing the second operand takes longer than using it.
constexpr int64_t enough_rows = 24;      ///< A later loop with so many is taken for the rows, even if it is shorter.
constexpr int64_t most_block_rows = 12;  ///< Each needs a general register for its address.
constexpr int64_t spare_registers = 2;   ///< For the element that is broadcast, and for a mask.
constexpr std::array<int64_t, 3> block_vectors{1, 2, 4};  ///< In a row. Wider blocks have too few rows.

// What a step of a block takes, in multiply-adds.
constexpr double latency_cover = 10;   ///< Fewer independent sums leave the units waiting.
constexpr double load_time = 1.2;      ///< Loads run beside the arithmetic, but at this rate.
constexpr double load_overhead = 0.1;  ///< It settles ties for the block with fewer loads.

// A second operand is read where it is, if its rows are close or if it is small.
constexpr int64_t close_panels = 2;
constexpr int64_t small_operands_in_cache = 32;

/// Chooses the block with the most useful multiply-adds per cycle.
void choose_block(ProductShape& shape, int64_t columns, int64_t rows, int64_t lanes, const ProcessorTraits& traits) {
  double best = 0;
  for (const int64_t vectors : block_vectors) {
    const int64_t height =
        std::min({(traits.vector_registers - vectors - spare_registers) / vectors, rows, most_block_rows});
    const auto sums = static_cast<double>(height * vectors);
    const auto loads = static_cast<double>(height + vectors);
    const double used = static_cast<double>(columns) / static_cast<double>(round_up(columns, vectors * lanes));
    const double rate = used * sums / (std::max({sums, latency_cover, loads * load_time}) + load_overhead * loads);
    if (rate <= best) continue;
    best = rate;
    shape.width = vectors * lanes;
    shape.height = height;
  }
}

}  // namespace

ProductShape shape_product(const Stage& stage, const ProcessorTraits& traits) {
  ProductShape shape{.second = stage.dependencies()[stage.next[1]]};
  int64_t all_rows = 1;
  for (const int64_t loop : stage.loops_of(StageLoop::Kind::parallel)) {
    const int64_t extent = stage.loops[loop].extent;
    if (stage.stride(stage.stores[0].address, loop) == 1) {
      shape.columns = loop;
    } else if (!shape.second.has(loop)) {
      all_rows *= extent;
      if (shape.rows == no_loop || extent >= std::min(stage.loops[shape.rows].extent, enough_rows)) shape.rows = loop;
    }
  }
  const Dims summed = summed_in_order(stage);
  shape.depth = stage.steps(summed);
  const DType dtype = stage.exprs[stage.next[1]].dtype;
  const int64_t columns = stage.loops[shape.columns].extent;
  choose_block(shape, columns, shape.rows == no_loop ? 1 : stage.loops[shape.rows].extent, lanes_of(dtype, traits),
               traits);

  const Expr* load = plain_load(stage, stage.next[1]);
  const bool is_contiguous = load != nullptr && stage.stride(load->affine, shape.columns) == 1;
  const bool is_small = bytes_of(dtype, shape.depth * columns) <= traits.cache_bytes / small_operands_in_cache;
  const bool is_close = is_contiguous && load->dtype == dtype &&
                        (is_small || std::abs(stage.stride(load->affine, summed.back())) <= close_panels * shape.width);
  shape.thin = is_contiguous && all_rows <= most_thin_rows;
  shape.packs = !shape.thin && !is_close;
  if (!shape.thin && paired_loop(stage, traits) != no_loop) shape.depth /= 2;
  return shape;
}

}  // namespace tessera::detail
