#pragma once

// How stages use vectors, registers and caches.

#include <tessera/compiler/target.hpp>

#include "passes/lower/stage.hpp"

namespace tessera::detail {

/// The lanes of one register for the widest type in the stage.
int64_t register_lanes(const Stage& stage, const ProcessorTraits& traits);

/// The vector loop and the order of the loops of any stage but a product.
Mapping map_loops(const Stage& stage, const ProcessorTraits& traits);

/// Whether a load is contiguous along `across` and not along `vector`, so that blocks of it are transposed.
bool is_transposed_load(const Stage& stage, const std::vector<std::uint64_t>& dependencies, const Expr& expr,
                        int64_t vector, int64_t across);

/// How many elements a sort stage keeps, and whether so few that it inserts each into a short list instead of merging.
inline int64_t sort_keeps(const Stage& stage) { return stage.exprs[stage.initial[0]].number; }
inline bool sorts_by_insertion(const Stage& stage) {
  return sort_keeps(stage) <= 24 || sort_keeps(stage) * sort_keeps(stage) <= stage.loops.back().extent;
}
inline int64_t sort_workspace(const Stage& stage) {
  return 4 * (sorts_by_insertion(stage) ? sort_keeps(stage) + 1 : 2 * stage.loops.back().extent);
}

/// A product with so few columns, and operands that are contiguous for so long along the sum, is a plain reduction.
inline constexpr int64_t narrow_width = 4;
inline constexpr int64_t long_sum = 32;

/// The most terms that are added to a float one after another. The rounding error of a sum grows with that number, so
/// longer ones are sums of sums. A product has more sums than registers for a second level, and so pays more for it.
inline constexpr int64_t longest_reduction_run = 64;
inline constexpr int64_t longest_product_run = 512;

/// A product with so few rows reads its second operand where it is, so many steps of the sum at a time.
inline constexpr int64_t thin_rows = 8;
inline constexpr int64_t thin_chunk = 16;

/// The load that an operand of a product is, apart from conversions, or null.
const Expr* plain_load(const Stage& stage, Ref ref);
/// The summed loops, with those along which the operands are most nearly contiguous last.
Dims summed_in_order(const Stage& stage);

/// The type of 16 bits in which the processor takes two steps at a time of a `sum` of products of `a` and `b`, if any.
std::optional<DType> pair_type(DType a, DType b, DType sum, const ProcessorTraits& traits);
/// The summed loop of a product whose steps the processor can take two at a time, or -1.
int64_t paired_loop(const Stage& stage, const ProcessorTraits& traits);
/// The product with half the steps of that loop. The bits of each element of its operands are those of a pair.
Stage pair_steps(const Stage& stage, int64_t loop);

/// The block of results that a product keeps in registers, and how it reads its second operand.
struct ProductShape {
  int64_t columns = -1;  ///< The loop along the result's rows.
  int64_t rows = -1;     ///< The longest loop along which the second operand does not change, if there is one.
  int64_t width = 1;
  int64_t height = 1;
  int64_t depth = 1;  ///< The length of the sum.
  bool thin = false;  ///< So few rows that the second operand is read once, where it is.
  bool packs = false;
  std::uint64_t second = 0;  ///< The loops that the second operand changes along.
};
ProductShape shape_product(const Stage& stage, const ProcessorTraits& traits);

/// The bytes that a pack may take.
inline int64_t pack_budget(const ProcessorTraits& traits) { return traits.cache_bytes / 2; }

/// The stage for a tile of a product, after its pack if it has one, which writes `pack_bytes` to the buffer `pack`.
std::vector<Stage> map_product(Stage stage, const ProductShape& whole, const ProcessorTraits& traits, int64_t pack,
                               int64_t& pack_bytes);

}  // namespace tessera::detail
