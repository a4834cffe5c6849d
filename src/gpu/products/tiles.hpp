#pragma once

#include "gpu/products/layout.hpp"
#include "graph/passes.hpp"

namespace tessera::detail {

/// A product with no more rows than this is bound by reading its other operand, which it does once.
inline constexpr int64_t most_thin_rows = 16;

struct ProductTiles {
  DType dtype = f32;  ///< Of the operands in shared memory.
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t depth = 1;  ///< Of a slice.
  int64_t stages = 1;
  ThreadLayout layout;
};

/// For a usual block, in which a thread has at most `part` by `part` results.
ProductTiles square_tiles(const ProductSizes& sizes, DType dtype, int64_t part);

/// For a kernel of its own, without a matrix unit.
ProductTiles multiply_add_tiles(const ProductSizes& sizes, DType dtype, const ProcessorTraits& traits);

/// Likewise with one. What the user has `given` is kept as far as the product is that large. Throws ProgramError if no
/// block can have that.
ProductTiles matrix_tiles(const ProductSizes& sizes, DType dtype, const ProcessorTraits& traits,
                          const GpuTiles& option);

/// Into how many parts the sum must be cut for the tiles to occupy the GPU. Nothing if the product will be a reduction.
std::optional<int64_t> parts_to_fill_gpu(const ProductSizes& sizes, const ProcessorTraits& traits);

/// Whether a product with so many `rows` and `columns` does better in tiles than as a reduction.
bool suits_tiles(int64_t rows, int64_t columns, int64_t depth);

}  // namespace tessera::detail
