#include "gpu/backend.hpp"

#include "codegen/swizzle.hpp"
#include "gpu/emit/gpu_code.hpp"
#include "gpu/passes.hpp"
#include "gpu/products/block_product.hpp"
#include "gpu/products/matrix_types.hpp"
#include "kernel/tiler.hpp"

namespace tessera::detail {
namespace {

/// Several such expressions still fit the arguments of one kernel.
constexpr int64_t most_buffers_of_expression = 24;
/// A kernel with more has the GPU to itself for far longer than a launch takes.
constexpr int64_t most_blocks_of_shared_launch = 512;

/// With a quarter of them, adding to the sums in memory takes a matrix unit as long as its product.
constexpr int64_t columns_of_chunk = 4096;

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

/// Without the stores that only its own epilogue had needed.
Stage with_wanted_stores(Stage product, const BufferSet& unshared) {
  const auto is_unused = [&](const Store& store) { return unshared.contains(store.buffer); };
  if (!std::ranges::all_of(product.stores, is_unused)) std::erase_if(product.stores, is_unused);
  return without_unused(product);
}

/// The maps of a group that starts with a product.
StagedStep epilogue_of(StagedStep group) {
  group.stages.erase(group.stages.begin());
  for (Dims& loops : group.grid) loops.erase(loops.begin());
  return group;
}

ProcessorTraits allowed_by(ProcessorTraits traits, const GpuTargetOptions& options) {
  if (!options.tensor_cores) traits.matrix_unit = MatrixUnit::none;
  return traits;
}

bool has_sync(const Statements& statements) {
  return std::ranges::any_of(statements, [](const Statement& statement) {
    const auto* loop = std::get_if<TileLoop>(&statement);
    return loop != nullptr ? has_sync(loop->body) : std::holds_alternative<Sync>(statement);
  });
}

/// Returns whether any loop had one to spare.
bool drop_slot(Statements& statements) {
  bool has_dropped = false;
  for (Statement& statement : statements) {
    auto* loop = std::get_if<TileLoop>(&statement);
    if (loop == nullptr) continue;
    has_dropped = drop_slot(loop->body) || has_dropped || loop->slots > 1;
    loop->slots = std::max<int64_t>(loop->slots - 1, 1);
  }
  return has_dropped;
}

/// Of the shared memory in which teams combine their parts, with the padding up to the buffers that have offsets.
int64_t bytes_for_teams(const Kernel& kernel) {
  const bool has_teams = any_stage(kernel.body, [](const Stage& stage) { return stage.mapping.team > 1; });
  return has_teams ? round_up(bytes_of(f32, kernel.threads), Swizzle::alignment) : 0;
}

class GpuBackend final : public Backend {
public:
  GpuBackend(const ProcessorTraits& traits, const GpuTargetOptions& options)
      : Backend(allowed_by(traits, options)), options_(options) {}

  std::vector<Pass<Graph>> graph_passes() const override {
    return {
        {"parallel-scatters",
         [this](Graph& graph) { graph = parallel_scatters(graph, traits(), options_.atomic_sums); }},
        {"split-lines", [this](Graph& graph) { graph = split_lines(graph, traits().task_instructions); }},
        {"narrow-results", [](Graph& graph) { graph = narrow_results(graph); }},
        {"isolate-operands", [this](Graph& graph) { graph = isolate_reused_operands(graph, traits().matrix_unit); }}};
  }
  std::vector<Pass<StagedScript>> script_passes() const override {
    return {{"attach-epilogues", attach_epilogues}, {"follow-counters", follow_counters}};
  }

  std::optional<int64_t> most_fused_buffers() const override { return most_buffers_of_expression; }

  int64_t results_sharing_element() const override { return results_sharing_fetch; }

  std::optional<int64_t> product_parts(const ProductSizes& sizes) const override {
    return parts_to_fill_gpu(sizes, traits());
  }

  bool allows_tf32(Precision precision) const override {
    return precision == Precision::high || (options_.tf32 && precision != Precision::highest);
  }

  /// A sweep's few rows are reductions, and so is one row whose other operand runs along the sum: both read whole
  /// words.
  bool suits_registers(const Stage& product) const override {
    const ProductBlock block = block_of(product);
    const Dims summed = summed_in_order(product);
    const bool streams_as_reduction = block.height == 1 && runs_along(product, product.next[1], summed.back()) &&
                                      !matrix_type_of(product, traits().matrix_unit);
    const int64_t depth = product.resumes || streams_as_reduction ? 0 : product.steps(summed);
    return block.width > 0 && suits_tiles(block.height, block.width, depth);
  }

  std::vector<OwnLaunch> sort_launches(const RootOp& root, const MakeBuffer& temporary) const override {
    return merge_sort(root, temporary, traits());
  }

  /// A block sorts whole lines in place, even if it keeps only their starts.
  int64_t sorted_indices(int64_t length, int64_t /*kept*/) const override { return length; }

  std::optional<SweepTiles> tile_sweep(const SweepSizes& sizes) const override {
    return tile_sweep_for_blocks(sizes, traits(), options_);
  }

  int64_t least_columns_of_chunk() const override { return columns_of_chunk; }

  std::unique_ptr<TileModel> tile_model(const StagedStep& group,
                                        const std::vector<Buffer>& /*buffers*/) const override {
    return make_block_model(group, traits());
  }

  KernelCall add_kernel(BoundKernel bound, std::span<const Stage> stages, KernelTable& table) const override {
    Kernel& kernel = bound.kernel;
    if (kernel.threads == 0) kernel.threads = block_threads;
    map_products(kernel, traits());
    map_to_threads(kernel, traits());
    pipeline_in_shared_memory(kernel);
    insert_syncs(kernel.body, kernel);
    start_early(kernel, traits());

    const KernelInfo info = describe(kernel);
    return table.add(std::move(bound), stages, info);
  }

  KernelInfo describe(const Kernel& kernel) const override {
    KernelInfo info{.properties = {{"threads", kernel.threads}}};
    if (const int64_t rows = grid_rows(kernel); rows > 1) info.properties["grid_rows"] = rows;
    if (const int64_t bytes = placed_shared_bytes(kernel); bytes > 0 && is_nvidia())
      info.properties["dynamic_shared_bytes"] = bytes;
    if (starts_early(kernel.body)) info.properties["starts_early"] = 1;
    return info;
  }

  bool can_share_launch(std::span<const Kernel* const> kernels) const override {
    std::size_t arguments = 0;
    int64_t declared_bytes = 0;
    int64_t placed_bytes = 0;
    int64_t team_bytes = 0;
    for (const Kernel* kernel : kernels) {
      const bool is_alike = kernel->threads == kernels[0]->threads &&
                            (placed_shared_bytes(*kernel) > 0) == (placed_shared_bytes(*kernels[0]) > 0);
      if (!is_alike || product(kernel->grid) > most_blocks_of_shared_launch) return false;
      // PoCL 7.1 takes exponential time over barriers in one branch after another.
      if (traits().family == ProcessorTraits::Family::spirv && has_sync(kernel->body)) return false;
      placed_bytes = std::max(placed_bytes, placed_shared_bytes(*kernel));
      team_bytes += bytes_for_teams(*kernel);
      arguments += kernel->arguments();
      for (const KernelBuffer& buffer : kernel->buffers)
        declared_bytes += buffer.space == Space::local && !buffer.offset ? buffer.bytes() : 0;
    }
    return arguments <= most_kernel_buffers && declared_bytes <= traits().cache_bytes &&
           placed_bytes + team_bytes <= traits().shared_bytes;
  }

  Launch make_launch(const StagedStep& group, const BufferSet& unshared, std::vector<Buffer>& buffers,
                     KernelTable& table) const override {
    const Stage& first = group.stages[0];
    if (group.stages.size() == 1 && walks_long_lines(first))
      return {add_kernel(make_line_kernel(first, buffers, traits()), group.stages, table)};
    if (first.kind != Stage::Kind::product) return {add_tiled_kernel(group, unshared, buffers, table)};
    const bool is_pair = group.stages.size() > 1 && group.stages[1].kind == Stage::Kind::product;
    const Stage fused =
        with_wanted_stores(with_epilogue(std::span(group.stages).subspan(is_pair ? 1 : 0)).value(), unshared);
    const std::vector<Stage> products = is_pair ? std::vector{merge_loops(first), fused} : std::vector{fused};
    BoundKernel own = make_product_kernel(products, buffers, traits(), options_.product_tiles);
    return {add_kernel(std::move(own), group.stages, table), library_call(group, fused, unshared, buffers, table)};
  }

  bool has_dear_launches() const override { return true; }
  bool overlaps_local_transfers() const override { return true; }

  std::unique_ptr<Code> make_code() const override { return std::make_unique<GpuCode>(traits()); }

private:
  bool is_nvidia() const { return traits().family == ProcessorTraits::Family::nvvm; }

  /// With as many of the slots that its loops ask for as fit.
  void pipeline_in_shared_memory(Kernel& kernel) const {
    Kernel plain = kernel;
    do {
      kernel = plain;
      pipeline_loops(kernel, traits());
      place_shared_memory(kernel);
    } while (placed_shared_bytes(kernel) + bytes_for_teams(kernel) > traits().shared_bytes && drop_slot(plain.body));
  }

  bool walks_long_lines(const Stage& stage) const {
    const bool accumulates = stage.kind == Stage::Kind::reduce || stage.kind == Stage::Kind::scan;
    return accumulates && !stage.reduction && !stage.loops_of(StageLoop::Kind::reduced).empty() &&
           stage.volume() > traits().task_instructions;
  }

  KernelCall add_tiled_kernel(const StagedStep& group, const BufferSet& unshared, const std::vector<Buffer>& buffers,
                              KernelTable& table) const {
    const Tiler tiler(group, buffers, *tile_model(group, buffers));
    BoundKernel bound = tiler.kernel(fit_in_shared_memory(tiler.passed_on(unshared), tiler, traits().cache_bytes));
    transpose_through_shared_memory(bound.kernel, traits());
    return add_kernel(std::move(bound), group.stages, table);
  }

  std::optional<LibraryCall> library_call(const StagedStep& group, const Stage& fused, BufferSet unshared,
                                          std::vector<Buffer>& buffers, KernelTable& table) const {
    const Stage& product = group.stages[0];
    const bool is_large = product.volume() >= least_library_work * traits().task_instructions;
    const bool is_thin = product_loops(product).sizes(product).rows <= most_thin_rows;
    if (!options_.blas || !is_nvidia() || !is_large || is_thin) return std::nullopt;
    std::optional<LibraryCall> call = as_library_call(fused, group, buffers);
    if (call || group.stages.size() == 1) return call;
    call = as_library_call(product, group, buffers);
    unshared.erase(product.stores[0].buffer);
    if (call) call->epilogue = add_tiled_kernel(epilogue_of(group), unshared, buffers, table);
    return call;
  }

  GpuTargetOptions options_;
};

}  // namespace

std::unique_ptr<Backend> make_gpu_backend(const ProcessorTraits& traits, const GpuTargetOptions& options) {
  return std::make_unique<GpuBackend>(traits, options);
}

}  // namespace tessera::detail
