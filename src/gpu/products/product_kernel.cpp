#include "gpu/passes.hpp"
#include "gpu/products/block_product.hpp"
#include "gpu/products/matrix_types.hpp"

namespace tessera::detail {

BoundKernel make_product_kernel(const std::vector<Stage>& products, const std::vector<Buffer>& buffers,
                                const ProcessorTraits& traits, const GpuTiles& given) {
  BoundKernel bound = with_own_buffers({.body = {products.begin(), products.end()}}, buffers);
  Kernel& kernel = bound.kernel;
  SliceBuffers slices;
  for (const Statement& statement : std::exchange(kernel.body, {})) {
    const auto& stage = std::get<Stage>(statement);
    const ProductLoops loops = product_loops(stage);
    const ProductSizes sizes = loops.sizes(stage);
    const std::optional<DType> narrow = matrix_type_of(stage, traits.matrix_unit);
    const ProductTiles tiles = narrow ? matrix_tiles(sizes, *narrow, traits, given)
                                      : multiply_add_tiles(sizes, stage.exprs[stage.next[0]].dtype, traits);
    if (narrow) slices.clear();  // Each pipeline has slots of its own.
    BlockProduct product(stage, loops, tiles, {kernel, slices}, traits);
    kernel.grid = product.grid();
    kernel.threads = tiles.layout.threads(traits);
    kernel.body = joined(std::move(kernel.body), product.whole());
  }
  return bound;
}

}  // namespace tessera::detail
