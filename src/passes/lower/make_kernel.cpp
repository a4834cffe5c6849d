#include "passes/lower/mapping.hpp"
#include "passes/lower/tiling.hpp"

namespace tessera::detail {
namespace {

/// One dimension of the grid that is really divided.
struct Division {
  Dims loops;
  int64_t extent;
  int64_t size;
};

/// The address in a buffer that holds just one tile: the tile's digits shrink, and those above them move down.
Affine within_tile(Affine address, const std::vector<Division>& divisions, ExprBuilder& builder) {
  std::map<int64_t, int64_t, std::greater<>> digits;
  for (int64_t dim = 0; dim < std::ssize(divisions); ++dim) {
    const Affine tile = builder.tile(dim, ceil_div(divisions[dim].extent, divisions[dim].size));
    const int64_t scale = address.scale_of(tile.terms[0].atom);
    address = address - tile * scale;
    digits.emplace(scale / divisions[dim].size, dim);
  }
  for (const auto [stride, dim] : digits) {
    const int64_t period = stride * divisions[dim].extent;
    const int64_t shrunk = stride * divisions[dim].size;
    Affine lower = address;
    std::erase_if(lower.terms, [&](Affine::Term term) { return term.scale % period == 0; });
    address.constant -= floor_div(builder.range(lower).begin, period) * (period - shrunk);
    for (Affine::Term& term : address.terms)
      term.scale = term.scale % period == 0 ? term.scale / period * shrunk : term.scale;
  }
  return address;
}

void count_work(const Stage& stage, const Plan& plan, const std::set<int64_t>& private_buffers,
                std::map<int64_t, int64_t>& touched, KernelInfo& info) {
  const auto arithmetic = std::count_if(stage.exprs.begin(), stage.exprs.end(),
                                        [](const Expr& expr) { return expr.kind == Expr::Kind::apply; });
  const int64_t steps =
      stage.kind == Stage::Kind::sort ? stage.volume() / stage.loops.back().extent * 16 : stage.volume();
  info.flops += steps * (stage.kind == Stage::Kind::product ? 2 : arithmetic);
  for (const Access& access : accesses(stage)) {
    int64_t& bytes = touched[access.buffer];
    if (!private_buffers.contains(access.buffer))
      bytes = std::max(bytes, std::min(plan.buffers[access.buffer].bytes, steps * element_bytes(access.dtype)));
  }
}

}  // namespace

Kernel make_kernel(const Item& item, const Plan& plan, const std::set<int64_t>& private_buffers,
                   const ProcessorTraits& traits, Launch& launch, KernelInfo& info) {
  const TileModel model(item, plan, traits);
  const Dims sizes = model.tile_sizes();
  Kernel kernel;
  std::vector<Division> divisions;
  for (const int64_t dim : model.task_order()) {
    const int64_t extent = item.stages[0].loops[item.grid[dim][0]].extent;
    if (sizes[dim] == extent) continue;
    divisions.push_back({item.grid[dim], extent, sizes[dim]});
    kernel.grid.push_back(ceil_div(extent, sizes[dim]));
  }
  Dims scratch;
  for (const auto& [buffer, writes] : uses_of(item)) {
    Dims& list = private_buffers.contains(buffer) ? scratch : launch.buffers;
    if (!contains(list, buffer)) list.push_back(buffer);
  }
  kernel.bytes = mapped(launch.buffers, [&](int64_t buffer) { return plan.buffers[buffer].bytes; });
  const auto reserve = [&](int64_t bytes) {
    kernel.scratch_offsets.push_back(info.scratch_bytes);
    kernel.bytes.push_back(bytes);
    info.scratch_bytes += round_up(bytes, buffer_alignment);
  };
  for (const int64_t buffer : scratch) {
    int64_t bytes = plan.buffers[buffer].bytes;
    for (const Division& division : divisions) bytes = ceil_div(bytes, division.extent) * division.size;
    reserve(bytes);
  }
  const Dims numbers = joined(launch.buffers, scratch);
  kernel.parameters = std::ssize(launch.buffers);

  std::map<int64_t, int64_t> touched;
  int64_t workspace = 0;
  for (std::size_t n = 0; n < item.stages.size(); ++n) {
    const Stage& whole = item.stages[n];
    count_work(whole, plan, private_buffers, touched, info);
    StageRewriter rewriter(whole);
    for (int64_t loop = 0; loop < std::ssize(whole.loops); ++loop) {
      const auto division =
          std::find_if(divisions.begin(), divisions.end(), [&](const Division& any) { return any.loops[n] == loop; });
      StageLoop part = whole.loops[loop];
      Affine first;
      if (division != divisions.end()) {
        first =
            rewriter.builder.tile(division - divisions.begin(), ceil_div(part.extent, division->size)) * division->size;
        if (part.extent % division->size != 0) part.limit = Affine{part.extent} - first;
        part.extent = division->size;
      }
      rewriter.indices[loop] = first + rewriter.add_loop(part);
    }
    rewriter.readdress = [&](int64_t& buffer, Affine& address) {
      if (private_buffers.contains(buffer)) address = within_tile(address, divisions, rewriter.builder);
      buffer = index_of(numbers, buffer);
    };
    Stage stage = merge_loops(rewriter.finish());
    if (stage.kind == Stage::Kind::product) {
      int64_t pack_bytes = 0;
      const int64_t pack = kernel.parameters + std::ssize(kernel.scratch_offsets);
      const ProductShape shape = shape_product(whole, traits);
      kernel.stages = joined(std::move(kernel.stages), map_product(stage, shape, traits, pack, pack_bytes));
      for (int64_t dim = 0; dim < std::ssize(divisions); ++dim) {
        if ((shape.second >> divisions[dim].loops[n] & 1) != 0) kernel.stages.back().mapping.pack_key.push_back(dim);
      }
      reserve(pack_bytes);
    } else {
      stage.mapping = map_loops(stage, traits);
      kernel.stages.push_back(std::move(stage));
    }
  }
  for (const Stage& stage : kernel.stages) {
    const int64_t block = stage.mapping.lanes * stage.mapping.lanes * 8;
    if (stage.mapping.across >= 0) workspace = std::max(workspace, block * std::ssize(accesses(stage)));
    if (stage.kind == Stage::Kind::sort) workspace = std::max(workspace, sort_workspace(stage));
  }
  kernel.workspace = std::exchange(info.scratch_bytes, info.scratch_bytes + workspace);
  for (const auto [buffer, bytes] : touched) info.bytes += bytes;
  info.tasks = product(kernel.grid);
  return kernel;
}

}  // namespace tessera::detail
