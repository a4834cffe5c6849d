#pragma once

// How stages use vectors, registers and caches.

#include <tessera/compiler/target.hpp>

#include "kernel/kernel.hpp"

namespace tessera::detail {

inline constexpr int64_t page_bytes = 4096;

/// Narrower elements are computed in lanes of this size.
inline constexpr int64_t least_lane_bytes = 4;
inline int64_t lanes_of(DType dtype, const ProcessorTraits& traits) {
  return traits.vector_bytes / std::max(element_bytes(dtype), least_lane_bytes);
}

/// The lanes of one register for the widest type in the stage, apart from those of indices.
int64_t register_lanes(const Stage& stage, const ProcessorTraits& traits);

/// Joins the rows of a map if several fit in `lanes`, also where it loads one value for each, by a quotient.
Stage join_short_rows(const Stage& stage, int64_t lanes);

inline constexpr int64_t longest_short_loop = 4;
/// The loops of a few steps that lie between those of a long one in memory, with the reduced ones; or none.
Dims short_loops(const Stage& stage);
/// A map with all steps of those loops in each of its own.
Stage write_out(const Stage& stage, const Dims& loops);

/// The vector loop and the order of the loops of any stage but a product.
Mapping map_loops(const Stage& stage, const ProcessorTraits& traits);

inline bool looks_up(const Stage& stage, const Affine& address) {
  return std::ranges::any_of(address.terms,
                             [&](Affine::Term term) { return stage.exprs[term.atom].kind == Expr::Kind::data; });
}

/// Whether a buffer is too large to be found in a core's own cache.
inline bool is_far(const KernelBuffer& buffer, const ProcessorTraits& traits) {
  constexpr int64_t near_caches = 2;  // Of a buffer that is only a little larger, much is still there.
  return buffer.bytes() > near_caches * traits.cache_bytes;
}

/// How many elements a sort stage keeps.
inline int64_t sort_keeps(const Stage& stage) { return static_cast<int64_t>(stage.exprs[stage.initial[0]].bits); }
/// Whether so few of a line are kept that each element is best inserted into a list of them.
inline bool is_short_list(int64_t kept, int64_t length) {
  constexpr int64_t longest_cheap_list = 24;  // Moving half of it takes as long as the passes of a merge.
  return kept <= longest_cheap_list || kept * kept <= length;
}
inline bool sorts_by_insertion(const Stage& stage) {
  return is_short_list(sort_keeps(stage), stage.loops.back().extent);
}

/// A product with so few columns, and operands that are contiguous for so long along the sum, is a plain reduction.
inline constexpr int64_t narrow_width = 4;
inline constexpr int64_t long_sum = 32;

/// The type of 16 bits in which the processor takes two steps at a time of a `sum` of products of `a` and `b`, if any.
std::optional<DType> pair_type(DType a, DType b, DType sum, const ProcessorTraits& traits);
/// The summed loop of a product whose steps the processor can take two at a time, if any.
int64_t paired_loop(const Stage& stage, const ProcessorTraits& traits);
/// The product with half the steps of that loop. The bits of each element of its operands are those of a pair.
Stage pair_steps(const Stage& stage, int64_t loop);

/// With up to so many rows, a product reads its second operand once, and decodes it in registers.
inline constexpr int64_t most_streamed_rows = 16;

/// The block of results that a product keeps in registers, and how it reads its operands.
struct ProductShape {
  int64_t columns = no_loop;  ///< The loop along the result's rows, unless the vectors run along the sum.
  int64_t rows = no_loop;     ///< The longest loop along which the second operand does not change, if there is one.
  int64_t beside = no_loop;   ///< One along which it does, and of which a block has `sides` steps.
  int64_t width = 1;
  int64_t height = 1;
  int64_t sides = 1;
  int64_t depth = 1;  ///< The length of the sum.
  bool thin = false;  ///< So few rows that the second operand is read once, where it is.
  bool packs = false;
  bool packs_first = false;  ///< The first operand is computed, which is done for a band of rows at a time.
  LoopSet second;            ///< The loops that the second operand changes along.

  bool is_along_sum() const { return columns == no_loop; }
};
ProductShape shape_product(const Stage& stage, const ProcessorTraits& traits);

/// The bytes that packs should take, which leaves half of the cache to the first operand and the results.
inline int64_t pack_budget(const ProcessorTraits& traits) { return traits.cache_bytes / 2; }
/// A pack may go a little over its budget, which costs less than cutting its sum into chunks.
inline int64_t most_pack_bytes(const ProcessorTraits& traits) {
  constexpr int64_t spare_percent = 25;
  return pack_budget(traits) + pack_budget(traits) * spare_percent / 100;
}

/// The statements for a tile of a product of the shape `whole`, inside `depth` loops. Adds its packs to `kernel`.
Statements map_product(Stage stage, const ProductShape& whole, int64_t depth, Kernel& kernel,
                       const ProcessorTraits& traits);

}  // namespace tessera::detail
