#include "gpu/block_product.hpp"
#include "gpu/passes.hpp"

namespace tessera::detail {
namespace {

/// A thread has up to 8 by 8 results if they are at least so many blocks' work in all, which still fills a large GPU.
/// Otherwise it has up to 4 by 4.
constexpr int64_t least_work_for_large_parts = 2048;
constexpr int64_t large_part = 8;
constexpr int64_t small_part = 4;

}  // namespace

ProductLoops product_loops(const Stage& stage) {
  const std::vector<LoopSet> dependencies = stage.dependencies();
  const auto descending = [&](int64_t loop) { return -stage.stride(stage.stores[0].address, loop); };
  ProductLoops loops{.summed = summed_in_order(stage)};
  for (const int64_t loop : sorted_by(stage.loops_of(StageLoop::Kind::parallel), descending)) {
    if (!dependencies[stage.next[1]].has(loop)) loops.rows.push_back(loop);
    else if (dependencies[stage.next[0]].has(loop)) loops.batch.push_back(loop);
    else loops.columns.push_back(loop);
  }
  return loops;
}

BoundKernel make_product_kernel(const Stage& whole, const BufferSet& unshared, const std::vector<Buffer>& buffers,
                                const ProcessorTraits& traits) {
  Stage wanted = whole;
  const auto is_unused = [&](const Store& store) { return unshared.contains(store.buffer); };
  if (!std::ranges::all_of(wanted.stores, is_unused)) std::erase_if(wanted.stores, is_unused);

  BoundKernel bound;
  for (const MemoryAccess& access : accesses(wanted)) {
    if (contains(bound.arguments, access.buffer)) continue;
    bound.arguments.push_back(access.buffer);
    bound.kernel.add_buffer({access.dtype, elements_in(access.dtype, buffers[access.buffer].bytes)});
  }
  StageRewriter rewriter(wanted);
  rewriter.keep_loops();
  rewriter.readdress = [&](int64_t& buffer, Affine& /*address*/) { buffer = index_of(bound.arguments, buffer); };
  const Stage stage = rewriter.finish();
  const int64_t results = stage.steps(stage.loops_of(StageLoop::Kind::parallel));
  const int64_t part = results >= least_work_for_large_parts * traits.task_instructions ? large_part : small_part;
  SliceBuffers slices;
  BlockProduct product(stage, product_loops(whole), {bound.kernel, slices, part}, traits);
  bound.kernel.grid = product.grid();
  bound.kernel.body = product.whole();
  return bound;
}

}  // namespace tessera::detail
