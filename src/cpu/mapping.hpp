#pragma once

// How stages use vectors, registers and caches.

#include <tessera/compiler/target.hpp>

#include "kernel/kernel.hpp"

namespace tessera::detail {

/// Narrower elements are computed in lanes of this size.
inline constexpr int64_t least_lane_bytes = 4;
inline int64_t lanes_of(DType dtype, const ProcessorTraits& traits) {
  return traits.vector_bytes / std::max(element_bytes(dtype), least_lane_bytes);
}

/// The lanes of one register for the widest type in the stage.
int64_t register_lanes(const Stage& stage, const ProcessorTraits& traits);

/// Joins the rows of a map if several fit in `lanes`, also where it loads one value for each, by a quotient.
Stage join_short_rows(const Stage& stage, int64_t lanes);

/// The vector loop and the order of the loops of any stage but a product.
Mapping map_loops(const Stage& stage, const ProcessorTraits& traits);

/// Whether a buffer is too large to be found in a core's own cache.
inline bool is_far(const KernelBuffer& buffer, const ProcessorTraits& traits) {
  constexpr int64_t near_caches = 2;  // Of a buffer that is only a little larger, much is still there.
  return buffer.bytes() > near_caches * traits.cache_bytes;
}

/// How many elements a sort stage keeps.
inline int64_t sort_keeps(const Stage& stage) { return static_cast<int64_t>(stage.exprs[stage.initial[0]].bits); }
/// Whether those are so few that it inserts each into a short list, instead of merging.
inline bool sorts_by_insertion(const Stage& stage) {
  constexpr int64_t longest_cheap_list = 24;  // Moving half of it takes as long as the passes of a merge.
  const int64_t kept = sort_keeps(stage);
  return kept <= longest_cheap_list || kept * kept <= stage.loops.back().extent;
}

/// A product with so few columns, and operands that are contiguous for so long along the sum, is a plain reduction.
inline constexpr int64_t narrow_width = 4;
inline constexpr int64_t long_sum = 32;

/// The type of 16 bits in which the processor takes two steps at a time of a `sum` of products of `a` and `b`, if any.
std::optional<DType> pair_type(DType a, DType b, DType sum, const ProcessorTraits& traits);
/// The summed loop of a product whose steps the processor can take two at a time, if any.
int64_t paired_loop(const Stage& stage, const ProcessorTraits& traits);
/// The product with half the steps of that loop. The bits of each element of its operands are those of a pair, which it
/// reads through aliases that it adds to `kernel`.
Stage pair_steps(const Stage& stage, int64_t loop, Kernel& kernel);

/// The block of results that a product keeps in registers, and how it reads its second operand.
struct ProductShape {
  int64_t columns = no_loop;  ///< The loop along the result's rows.
  int64_t rows = no_loop;     ///< The longest loop along which the second operand does not change, if there is one.
  int64_t width = 1;
  int64_t height = 1;
  int64_t depth = 1;  ///< The length of the sum.
  bool thin = false;  ///< So few rows that the second operand is read once, where it is.
  bool packs = false;
  LoopSet second;  ///< The loops that the second operand changes along.
};
ProductShape shape_product(const Stage& stage, const ProcessorTraits& traits);

/// The bytes that packs should take, which leaves half of the cache to the first operand and the results.
inline int64_t pack_budget(const ProcessorTraits& traits) { return traits.cache_bytes / 2; }
/// A pack may go a little over its budget, which costs less than cutting its sum into chunks.
inline int64_t most_pack_bytes(const ProcessorTraits& traits) {
  constexpr int64_t spare_percent = 25;
  return pack_budget(traits) + pack_budget(traits) * spare_percent / 100;
}

/// The statements for a tile of a product of the shape `whole`, inside `depth` loops. Adds its pack to `kernel`.
Statements map_product(Stage stage, const ProductShape& whole, int64_t depth, Kernel& kernel,
                       const ProcessorTraits& traits);

}  // namespace tessera::detail
