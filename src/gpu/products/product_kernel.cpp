#include "gpu/passes.hpp"
#include "gpu/products/block_product.hpp"
#include "gpu/products/matrix_types.hpp"

namespace tessera::detail {

BoundKernel make_product_kernel(const Stage& whole, const BufferSet& unshared, const std::vector<Buffer>& buffers,
                                const ProcessorTraits& traits, const GpuTiles& given) {
  Stage wanted = whole;
  const auto is_unused = [&](const Store& store) { return unshared.contains(store.buffer); };
  if (!std::ranges::all_of(wanted.stores, is_unused)) std::erase_if(wanted.stores, is_unused);
  BoundKernel bound = with_own_buffers({.body = {without_unused(wanted)}}, buffers);
  const Stage stage = std::get<Stage>(bound.kernel.body[0]);

  const ProductLoops loops = product_loops(whole);
  const ProductSizes sizes = loops.sizes(stage);
  const std::optional<DType> narrow = matrix_type_of(stage, traits.matrix_unit);
  const ProductTiles tiles = narrow ? matrix_tiles(sizes, *narrow, traits, given)
                                    : multiply_add_tiles(sizes, stage.exprs[stage.next[0]].dtype, traits);
  SliceBuffers slices;
  BlockProduct product(stage, loops, tiles, {bound.kernel, slices}, traits);
  bound.kernel.grid = product.grid();
  bound.kernel.threads = tiles.layout.threads(traits);
  bound.kernel.body = product.whole();
  return bound;
}

}  // namespace tessera::detail
