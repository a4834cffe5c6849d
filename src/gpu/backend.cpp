#include "gpu/backend.hpp"

#include "gpu/emit/gpu_code.hpp"
#include "gpu/passes.hpp"
#include "kernel/tiler.hpp"

namespace tessera::detail {
namespace {

/// Several such expressions still fit the arguments of one kernel.
constexpr int64_t most_buffers_of_expression = 24;
/// A product with fewer rows or columns than this would leave most of a block's square of threads idle.
constexpr int64_t least_product_side = 4;
/// In blocks' worth of multiply-adds. Below it, a library's call takes longer than our kernel.
constexpr int64_t least_library_work = 1024;

/// The smallest tiles that fit in shared memory together. The others stay in global memory.
BufferSet fit_in_shared_memory(const BufferSet& buffers, const Tiler& tiler, int64_t capacity) {
  BufferSet fitting;
  for (const int64_t buffer :
       sorted_by({buffers.begin(), buffers.end()}, [&](int64_t any) { return tiler.tile_bytes(any); })) {
    capacity -= tiler.tile_bytes(buffer);
    if (capacity >= 0) fitting.insert(buffer);
  }
  return fitting;
}

/// The maps of a group that starts with a product.
StagedStep epilogue_of(StagedStep group) {
  group.stages.erase(group.stages.begin());
  for (Dims& loops : group.grid) loops.erase(loops.begin());
  return group;
}

class GpuBackend final : public Backend {
public:
  GpuBackend(const ProcessorTraits& traits, const GpuTargetOptions& options)
      : Backend(traits), has_library_(options.blas && traits.family == ProcessorTraits::Family::nvvm) {}

  std::vector<Pass<Graph>> graph_passes() const override {
    return {{"split-lines", [this](Graph& graph) { graph = split_lines(graph, traits().task_instructions); }},
            {"isolate-operands", [](Graph& graph) { graph = isolate_reused_operands(graph); }}};
  }
  std::vector<Pass<StagedScript>> script_passes() const override { return {{"attach-epilogues", attach_epilogues}}; }

  std::optional<int64_t> most_fused_buffers() const override { return most_buffers_of_expression; }

  bool suits_registers(const Stage& product) const override {
    const ProductBlock block = block_of(product);
    return block.width >= least_product_side && block.height > least_product_side;
  }

  /// A block sorts whole lines in place, even if it keeps only their starts.
  int64_t sorted_indices(int64_t length, int64_t /*kept*/) const override { return length; }

  std::optional<SweepTiles> tile_sweep(const SweepSizes& sizes) const override {
    return tile_sweep_for_blocks(sizes, traits());
  }

  std::unique_ptr<TileModel> tile_model(const StagedStep& group,
                                        const std::vector<Buffer>& /*buffers*/) const override {
    return make_block_model(group, traits());
  }

  KernelCall add_kernel(BoundKernel bound, std::span<const Stage> stages, KernelTable& table) const override {
    map_products(bound.kernel, traits());
    map_to_threads(bound.kernel, traits());
    insert_syncs(bound.kernel);
    KernelInfo info{.properties = {{"threads", block_threads}}};
    if (const int64_t rows = grid_rows(product(bound.kernel.grid)); rows > 1) info.properties["grid_rows"] = rows;
    return table.add(std::move(bound), stages, std::move(info));
  }

  Launch make_launch(const StagedStep& group, const BufferSet& unshared, std::vector<Buffer>& buffers,
                     KernelTable& table) const override {
    if (group.stages[0].kind != Stage::Kind::product) return {add_tiled_kernel(group, unshared, buffers, table)};
    BoundKernel fused = make_product_kernel(with_epilogue(group.stages).value(), unshared, buffers, traits());
    return {add_kernel(std::move(fused), group.stages, table), library_call(group, unshared, buffers, table)};
  }

  std::unique_ptr<Code> make_code() const override { return std::make_unique<GpuCode>(traits()); }

private:
  KernelCall add_tiled_kernel(const StagedStep& group, const BufferSet& unshared, const std::vector<Buffer>& buffers,
                              KernelTable& table) const {
    const Tiler tiler(group, buffers, *tile_model(group, buffers));
    BoundKernel bound = tiler.kernel(fit_in_shared_memory(tiler.passed_on(unshared), tiler, traits().cache_bytes));
    transpose_through_shared_memory(bound.kernel, traits());
    return add_kernel(std::move(bound), group.stages, table);
  }

  std::optional<LibraryCall> library_call(const StagedStep& group, BufferSet unshared, std::vector<Buffer>& buffers,
                                          KernelTable& table) const {
    const Stage& product = group.stages[0];
    if (!has_library_ || product.volume() < least_library_work * traits().task_instructions) return std::nullopt;
    std::optional<LibraryCall> call = as_library_call(product, buffers);
    unshared.erase(product.stores[0].buffer);
    if (call && group.stages.size() > 1)
      call->epilogue = add_tiled_kernel(epilogue_of(group), unshared, buffers, table);
    return call;
  }

  bool has_library_;
};

}  // namespace

std::unique_ptr<Backend> make_gpu_backend(const ProcessorTraits& traits, const GpuTargetOptions& options) {
  return std::make_unique<GpuBackend>(traits, options);
}

}  // namespace tessera::detail
