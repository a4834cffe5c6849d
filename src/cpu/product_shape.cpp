#include "cpu/mapping.hpp"

namespace tessera::detail {
namespace {

using Form = StageLoop::Form;

constexpr int64_t most_thin_rows = 8;      ///< With so few, even a small second operand is not worth packing.
constexpr int64_t enough_rows = 24;        ///< A later loop with so many is taken for the rows, even if it is shorter.
constexpr int64_t most_block_rows = 12;    ///< Each needs a general register for its address.
constexpr int64_t spare_registers = 2;     ///< For the element that is broadcast, and for a mask.
constexpr int64_t decoding_registers = 2;  ///< For the steps from an element to a term.
constexpr int64_t most_sides = 4;          ///< Each is a stream from memory.
constexpr std::array<int64_t, 3> block_vectors{1, 2, 4};  ///< In a row. Wider blocks have too few rows.

// What a step of a block takes, in multiply-adds.
constexpr double latency_cover = 10;   ///< Fewer independent sums leave the units waiting.
constexpr double load_time = 1.2;      ///< Loads run beside the arithmetic, but at this rate.
constexpr double load_overhead = 0.1;  ///< It settles ties for the block with fewer loads.

// A second operand is read where it is, if its rows are close or if it is small.
constexpr int64_t close_panels = 2;
constexpr int64_t small_operands_in_cache = 32;

int64_t extent_of(const Stage& stage, int64_t loop) { return loop == no_loop ? 1 : stage.loops[loop].extent; }

/// Chooses the block with the most useful multiply-adds per cycle.
void choose_block(ProductShape& shape, const Stage& stage, const ProcessorTraits& traits) {
  const int64_t lanes = lanes_of(stage.exprs[stage.next[1]].dtype, traits);
  const int64_t columns = extent_of(stage, shape.columns);
  const bool is_decoded = !stage.loops_of(Form::written_out).empty() && shape.thin;
  const bool needs_more = is_decoded || stage.packing == Packing::bytes || stage.packing == Packing::nibbles;
  const int64_t registers = traits.vector_registers - spare_registers - (needs_more ? decoding_registers : 0);
  double best = 0;
  for (const int64_t vectors : block_vectors) {
    const int64_t in_row = vectors * shape.sides;
    if (in_row > block_vectors.back() && vectors > 1) break;
    const int64_t height =
        std::clamp<int64_t>(registers / in_row - 1, 1, std::min(extent_of(stage, shape.rows), most_block_rows));
    const auto sums = static_cast<double>(height * in_row);
    const auto loads = static_cast<double>(height + in_row);
    const double used = static_cast<double>(columns) / static_cast<double>(round_up(columns, vectors * lanes));
    const double rate = used * sums / (std::max({sums, latency_cover, loads * load_time}) + load_overhead * loads);
    if (rate <= best) continue;
    best = rate;
    shape.width = vectors * lanes;
    shape.height = height;
  }
  // A last block of very few rows would wait for its own sums.
  const int64_t rows = extent_of(stage, shape.rows);
  shape.height = ceil_div(rows, ceil_div(rows, shape.height));
}

/// Half of the registers hold sums. Rows come first, since they share the decoding.
void choose_block_along_sum(ProductShape& shape, const Stage& stage, const ProcessorTraits& traits) {
  const LoopSet first = stage.dependencies()[stage.next[0]];
  for (const int64_t loop : stage.loops_of(StageLoop::Kind::parallel)) {
    if (!first.has(loop) && stage.loops[loop].extent > extent_of(stage, shape.beside)) shape.beside = loop;
  }
  const int64_t sums = traits.vector_registers / 2;
  const int64_t rows = extent_of(stage, shape.rows);
  shape.height = ceil_div(rows, ceil_div(rows, sums / 2));
  shape.sides = std::min({sums / shape.height, most_sides, extent_of(stage, shape.beside)});
  shape.sides = static_cast<int64_t>(std::bit_floor(static_cast<std::uint64_t>(shape.sides)));
  shape.width = lanes_of(stage.exprs[stage.next[1]].dtype, traits);
  shape.thin = true;
}

/// Whether a vector of the second operand comes from neighbouring elements.
bool is_read_along(const Stage& stage, int64_t columns) {
  const Ref leading = leading_load(stage, stage.next[1]);
  if (leading == always) return false;
  const std::vector<LoopSet> dependencies = stage.dependencies();
  const Expr& load = stage.exprs[leading];
  return linear_stride(stage, dependencies, load.affine, columns) == 1 &&
         (load.guard() == always || !dependencies[load.guard()].has(columns));
}

}  // namespace

ProductShape shape_product(const Stage& stage, const ProcessorTraits& traits) {
  ProductShape shape{.second = stage.dependencies()[stage.next[1]]};
  const bool is_along_sum = !stage.loops_of(Form::in_lanes).empty();
  int64_t all_rows = 1;
  for (const int64_t loop : stage.loops_of(StageLoop::Kind::parallel)) {
    const int64_t extent = stage.loops[loop].extent;
    if (stage.stride(stage.stores[0].address, loop) == 1 && !is_along_sum) {
      shape.columns = loop;
    } else if (stage.loops[loop].form == Form::written_out) {
      shape.beside = loop;
      shape.sides = extent;
    } else if (!shape.second.has(loop)) {
      all_rows *= extent;
      if (shape.rows == no_loop || extent >= std::min(stage.loops[shape.rows].extent, enough_rows)) shape.rows = loop;
    }
  }
  const Dims summed = summed_in_order(stage);
  shape.depth = stage.steps(summed);
  if (is_along_sum) {
    choose_block_along_sum(shape, stage, traits);
    return shape;
  }

  const DType dtype = stage.exprs[stage.next[1]].dtype;
  const int64_t columns = stage.loops[shape.columns].extent;
  const bool is_contiguous = is_read_along(stage, shape.columns);
  const bool is_small = bytes_of(dtype, shape.depth * columns) <= traits.cache_bytes / small_operands_in_cache;
  shape.thin =
      shape.beside != no_loop || (is_contiguous && all_rows <= (is_small ? most_thin_rows : most_streamed_rows));
  choose_block(shape, stage, traits);

  const Expr* load = plain_load(stage, stage.next[1]);
  const bool is_close = is_contiguous && load != nullptr && load->dtype == dtype &&
                        (is_small || std::abs(stage.stride(load->affine, summed.back())) <= close_panels * shape.width);
  shape.packs = !shape.thin && !is_close;
  shape.packs_first = !shape.thin && stage.exprs[stage.next[0]].kind != Expr::Kind::load;
  if (!shape.thin && paired_loop(stage, traits) != no_loop) shape.depth /= 2;
  return shape;
}

}  // namespace tessera::detail
