#include "cpu/backend.hpp"

#include "cpu/emit/cpu_code.hpp"
#include "cpu/passes.hpp"
#include "cpu/weights/weights.hpp"
#include "kernel/lower/op_stages.hpp"
#include "kernel/tiler.hpp"

namespace tessera::detail {
namespace {

constexpr int64_t columns_of_chunk = 1024;

class CpuBackend final : public Backend {
public:
  CpuBackend(const ProcessorTraits& traits, CompileOptions::Activations activations)
      : Backend(traits),
        rounds_activations_(activations == CompileOptions::Activations::int8 && traits.byte_dot != ByteDot::none) {}

  std::vector<Pass<Graph>> graph_passes() const override {
    return {{"narrow-sorts", [](Graph& graph) { narrow_sorts(graph); }},
            {"orient-products", [this](Graph& graph) { graph = orient_products(graph, traits()); }},
            {"isolate-operands", [this](Graph& graph) { graph = isolate_broadcast_operands(graph, traits()); }}};
  }

  std::vector<Pass<StagedScript>> script_passes() const override {
    return {{"absorb-loops", [this](StagedScript& script) { absorb_loops(script, traits()); }}};
  }

  bool decodes_in_products() const override { return true; }

  std::vector<Stage> product_stages(const Stage& product, const Sources& sources,
                                    const MakeBuffer& temporary) const override {
    return weight_stages(product, {traits(), sources.constants, temporary, rounds_activations_});
  }

  std::vector<OwnLaunch> sort_launches(const RootOp& root, const MakeBuffer& temporary) const override {
    return mapped(radix_sort(root, temporary), [](const Stage& stage) { return OwnLaunch(stage); });
  }

  /// A plain reduction has its vectors along the sum, which is better for a single row and for very short ones.
  bool suits_registers(const Stage& product) const override {
    constexpr int64_t many_rows = 8;  // They repay even a vector that is mostly empty.
    const ProductBlock block = block_of(product);
    const auto is_better_along = [&](int64_t loop) {
      const bool is_narrow = block.width <= narrow_width && product.loops[loop].extent >= long_sum &&
                             runs_along(product, product.next[0], loop);
      return (block.height == 1 || is_narrow) && runs_along(product, product.next[1], loop);
    };
    const bool is_wide = block.width >= narrow_width || (block.width > 1 && block.height >= many_rows);
    return is_wide && std::ranges::none_of(product.loops_of(StageLoop::Kind::reduced), is_better_along);
  }

  int64_t sorted_indices(int64_t /*length*/, int64_t kept) const override { return kept; }

  std::optional<SweepTiles> tile_sweep(const SweepSizes& sizes) const override {
    return tile_sweep_for_cache(sizes, traits());
  }

  int64_t least_columns_of_chunk() const override { return columns_of_chunk; }

  std::unique_ptr<TileModel> tile_model(const StagedStep& group, const std::vector<Buffer>& buffers) const override {
    return make_cache_model(group, buffers, traits());
  }

  KernelCall add_kernel(BoundKernel bound, std::span<const Stage> stages, KernelTable& table) const override {
    std::vector<ProductShape> shapes;
    for (const Stage& stage : stages) {
      if (stage.kind == Stage::Kind::product) shapes.push_back(shape_product(stage, traits()));
    }
    map_to_vectors(bound.kernel, traits(), std::move(shapes));
    if (stages.empty()) prefetch_next_trip(bound.kernel, traits());
    else prefetch_next_tile(bound.kernel, traits());
    const KernelInfo info{.scratch_bytes = lay_out_scratch(bound.kernel).bytes};
    return table.add(std::move(bound), stages, info);
  }

  Launch make_launch(const StagedStep& group, const BufferSet& unshared, std::vector<Buffer>& buffers,
                     KernelTable& table) const override {
    const Tiler tiler(group, buffers, *tile_model(group, buffers));
    return {add_kernel(tiler.kernel(tiler.passed_on(unshared)), group.stages, table)};
  }

  std::unique_ptr<Code> make_code() const override { return std::make_unique<CpuCode>(traits()); }

private:
  bool rounds_activations_;
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend(const ProcessorTraits& traits, CompileOptions::Activations activations) {
  return std::make_unique<CpuBackend>(traits, activations);
}

}  // namespace tessera::detail
