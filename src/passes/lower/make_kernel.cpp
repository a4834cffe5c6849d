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
  for (const auto& [stride, dim] : digits) {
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

void count_work(const Item& item, const Plan& plan, const std::set<int64_t>& private_buffers, KernelInfo& info) {
  std::map<int64_t, int64_t> touched;
  for (const Stage& stage : item.stages) {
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
  for (const auto& [buffer, bytes] : touched) info.bytes += bytes;
}

class KernelMaker {
public:
  KernelMaker(const Item& item, const Plan& plan, std::set<int64_t>& private_buffers, const ProcessorTraits& traits)
      : item_(item), plan_(plan), private_(private_buffers), traits_(traits) {}

  Kernel run(Launch& launch) {
    divide();
    place_buffers(launch);
    for (std::size_t n = 0; n < item_.stages.size(); ++n) add_stage(n);
    kernel_.workspace = scratch_bytes_;
    return std::move(kernel_);
  }

private:
  void divide() {
    const auto [sizes, order] = with_tile_model(
        item_, plan_, traits_, [](const auto& model) { return std::pair(model.tile_sizes(), model.task_order()); });
    for (const int64_t dim : order) {
      const int64_t extent = item_.stages[0].loops[item_.grid[dim][0]].extent;
      if (sizes[dim] == extent) continue;
      divisions_.push_back({item_.grid[dim], extent, sizes[dim]});
      kernel_.grid.push_back(ceil_div(extent, sizes[dim]));
    }
  }

  int64_t tile_bytes(int64_t buffer) const {
    int64_t bytes = plan_.buffers[buffer].bytes;
    for (const Division& division : divisions_) bytes = ceil_div(bytes, division.extent) * division.size;
    return bytes;
  }

  /// Returns the number of a new part of the scratch memory.
  int64_t reserve(int64_t bytes) {
    kernel_.scratch_offsets.push_back(
        std::exchange(scratch_bytes_, scratch_bytes_ + round_up(bytes, buffer_alignment)));
    kernel_.bytes.push_back(bytes);
    return std::ssize(kernel_.bytes) - 1;
  }

  void place_buffers(Launch& launch) {
    // A GPU's shared memory is small, and what does not fit stays in global memory.
    Dims candidates(private_.begin(), private_.end());
    std::stable_sort(candidates.begin(), candidates.end(),
                     [&](int64_t a, int64_t b) { return tile_bytes(a) < tile_bytes(b); });
    for (int64_t total = 0; const int64_t buffer : traits_.is_gpu() ? candidates : Dims{}) {
      if ((total += tile_bytes(buffer)) > traits_.cache_bytes) private_.erase(buffer);
    }
    Dims scratch;
    for (const auto& [buffer, writes] : uses_of(item_)) {
      Dims& list = private_.contains(buffer) ? scratch : launch.buffers;
      if (!contains(list, buffer)) list.push_back(buffer);
    }
    kernel_.parameters = std::ssize(launch.buffers);
    kernel_.bytes = mapped(launch.buffers, [&](int64_t buffer) { return plan_.buffers[buffer].bytes; });
    for (const int64_t buffer : scratch) reserve(tile_bytes(buffer));
    numbers_ = joined(launch.buffers, scratch);
  }

  /// Stage `n` for one tile, on the kernel's numbers for its buffers.
  Stage tiled(std::size_t n) const {
    const Stage& whole = item_.stages[n];
    StageRewriter rewriter(whole);
    for (int64_t loop = 0; loop < std::ssize(whole.loops); ++loop) {
      const auto division =
          std::find_if(divisions_.begin(), divisions_.end(), [&](const Division& any) { return any.loops[n] == loop; });
      StageLoop part = whole.loops[loop];
      Affine first;
      if (division != divisions_.end()) {
        first = rewriter.builder.tile(division - divisions_.begin(), ceil_div(part.extent, division->size)) *
                division->size;
        if (part.extent % division->size != 0) part.limit = Affine{part.extent} - first;
        part.extent = division->size;
      }
      rewriter.indices[loop] = first + rewriter.add_loop(part);
    }
    rewriter.readdress = [&](int64_t& buffer, Affine& address) {
      if (private_.contains(buffer)) address = within_tile(address, divisions_, rewriter.builder);
      buffer = index_of(numbers_, buffer);
    };
    return merge_loops(rewriter.finish());
  }

  void add_stage(std::size_t n) {
    Stage stage = tiled(n);
    if (traits_.is_gpu()) {
      const bool has_room = item_.stages.size() == 1 && stage.volume() <= 2 * traits_.task_instructions;
      const std::function<int64_t(int64_t)> share = [this](int64_t bytes) { return reserve(bytes); };
      kernel_.stages =
          joined(std::move(kernel_.stages), map_threads(std::move(stage), traits_, has_room ? share : nullptr));
    } else if (stage.kind == Stage::Kind::product) {
      int64_t pack_bytes = 0;
      const ProductShape shape = shape_product(item_.stages[n], traits_);
      kernel_.stages =
          joined(std::move(kernel_.stages), map_product(stage, shape, traits_, std::ssize(kernel_.bytes), pack_bytes));
      for (int64_t dim = 0; dim < std::ssize(divisions_); ++dim) {
        if ((shape.second >> divisions_[dim].loops[n] & 1) != 0) kernel_.stages.back().mapping.pack_key.push_back(dim);
      }
      reserve(pack_bytes);
    } else {
      stage = join_short_rows(stage, register_lanes(stage, traits_));
      stage.mapping = map_loops(stage, traits_);
      kernel_.stages.push_back(std::move(stage));
    }
  }

  const Item& item_;
  const Plan& plan_;
  std::set<int64_t>& private_;
  const ProcessorTraits& traits_;
  std::vector<Division> divisions_;
  Dims numbers_;  ///< The plan's buffer for each of the kernel's.
  int64_t scratch_bytes_ = 0;
  Kernel kernel_;
};

/// What the transposes and sorts of a CPU kernel need for a moment.
int64_t workspace_bytes(const Kernel& kernel) {
  int64_t bytes = 0;
  for (const Stage& stage : kernel.stages) {
    const int64_t block = stage.mapping.lanes * stage.mapping.lanes * 8;
    if (stage.mapping.across >= 0) bytes = std::max(bytes, block * std::ssize(accesses(stage)));
    if (stage.kind == Stage::Kind::sort) bytes = std::max(bytes, sort_workspace(stage));
  }
  return bytes;
}

}  // namespace

Kernel make_kernel(const Item& item, const Plan& plan, std::set<int64_t> private_buffers, const ProcessorTraits& traits,
                   Launch& launch, KernelInfo& info) {
  Kernel kernel = traits.is_gpu() && item.stages[0].kind == Stage::Kind::product
                      ? make_product_kernel(item.stages[0], plan, traits, launch)
                      : KernelMaker(item, plan, private_buffers, traits).run(launch);
  count_work(item, plan, private_buffers, info);
  info.tasks = product(kernel.grid);
  info.properties["arguments"] = kernel.parameters;
  if (traits.is_gpu()) info.properties["threads"] = block_threads;
  else info.scratch_bytes = kernel.workspace + workspace_bytes(kernel);
  if (traits.is_gpu() && grid_rows(info.tasks) > 1) info.properties["grid_rows"] = grid_rows(info.tasks);
  return kernel;
}

}  // namespace tessera::detail
