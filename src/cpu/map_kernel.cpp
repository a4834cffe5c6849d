#include "cpu/passes.hpp"

namespace tessera::detail {
namespace {

struct KernelMapper {
  Kernel& kernel;
  const ProcessorTraits& traits;
  std::vector<ProductShape> shapes;
  std::size_t products = 0;  ///< So far.

  Statements map(Statements statements, int64_t depth) {
    Statements all;
    for (Statement& statement : statements) {
      if (auto* loop = std::get_if<TileLoop>(&statement)) loop->body = map(std::move(loop->body), depth + 1);
      if (auto* stage = std::get_if<Stage>(&statement)) all = joined(std::move(all), map(std::move(*stage), depth));
      else all.push_back(std::move(statement));
    }
    return all;
  }

  /// A second operand that the task has laid out for itself needs no pack.
  ProductShape shape_of_tile(const Stage& stage) const {
    ProductShape shape = shape_product(stage, traits);
    const Expr& second = stage.exprs[stage.next[1]];
    const bool is_own = second.kind == Expr::Kind::load && kernel.buffers[second.number].space == Space::local;
    if (is_own && stage.stride(second.affine, shape.columns) == 1) shape.packs = shape.thin = false;
    shape.packs_first = false;
    return shape;
  }

  Statements map(Stage stage, int64_t depth) {
    if (stage.kind == Stage::Kind::product) {
      const ProductShape shape = shapes.empty() ? shape_of_tile(stage) : shapes[products++];
      return map_product(std::move(stage), shape, depth, kernel, traits);
    }
    stage = join_short_rows(stage, register_lanes(stage, traits));
    stage = write_out(stage, short_loops(stage));
    stage.mapping = map_loops(stage, traits);
    prefetch_looked_up_rows(stage);
    return {std::move(stage)};
  }

  /// A short sum of rows from a large table asks for all of them first, so that it waits for them together.
  void prefetch_looked_up_rows(Stage& stage) const {
    constexpr int64_t most_rows = 256;
    const int64_t vector = stage.mapping.vector;
    if (stage.kind != Stage::Kind::reduce || vector == no_loop || stage.loops[vector].kind != StageLoop::Kind::parallel)
      return;
    if (stage.steps(stage.loops_of(StageLoop::Kind::reduced)) > most_rows) return;
    const std::vector<LoopSet> dependencies = stage.dependencies();
    for (const Expr& load : stage.exprs) {
      const bool is_row = load.kind == Expr::Kind::load && linear_stride(stage, dependencies, load.affine, vector) == 1;
      if (is_row && looks_up(stage, load.affine) && is_far(kernel.buffers[load.number], traits))
        stage.mapping.prefetches.push_back({load.number, load.dtype, load.affine, stage.mapping.lanes});
    }
  }
};

/// How far apart the tiles of neighbouring tasks are, if an access of a far buffer fills the space between them.
int64_t pitch_of(const Stage& stage, const MemoryAccess& access, const Kernel& kernel, const ProcessorTraits& traits) {
  if (!is_far(kernel.buffers[access.buffer], traits)) return 0;
  for (const auto& [atom, scale] : access.address->terms) {
    const Expr& expr = stage.exprs[atom];
    const bool is_last_of_grid = expr.kind == Expr::Kind::tile && expr.number + 1 == std::ssize(kernel.grid);
    if (is_last_of_grid && scale == stage.volume()) return scale;
  }
  return 0;
}

void add_prefetches(Stage& stage, std::span<Stage* const> later, const Kernel& kernel, const ProcessorTraits& traits) {
  std::vector<Prefetch>& prefetches = stage.mapping.prefetches;
  const Affine* model = nullptr;
  for (const MemoryAccess& access : accesses(stage)) {
    const bool is_contiguous = stage.stride(*access.address, stage.mapping.vector) == 1;
    if (access.writes || !is_contiguous || pitch_of(stage, access, kernel, traits) == 0) continue;
    model = access.address;
    prefetches.push_back({access.buffer, access.dtype, *model + stage.volume(), stage.mapping.lanes});
  }
  if (model == nullptr) return;
  for (const Stage* other : later) {
    for (const MemoryAccess& access : accesses(*other)) {
      if (access.writes && pitch_of(*other, access, kernel, traits) == stage.volume())
        prefetches.push_back({access.buffer, access.dtype, *model, stage.mapping.lanes});
    }
  }
}

int64_t workspace_bytes(const Stage& stage) {
  if (stage.kind == Stage::Kind::sort)
    return bytes_of(i32, sorts_by_insertion(stage) ? sort_keeps(stage) + 1 : 2 * stage.loops.back().extent);
  if (stage.mapping.across == no_loop) return 0;
  return bytes_of(u64, stage.mapping.lanes * stage.mapping.lanes) * std::ssize(accesses(stage));
}

}  // namespace

void map_to_vectors(Kernel& kernel, const ProcessorTraits& traits, std::vector<ProductShape> shapes) {
  kernel.body = KernelMapper{kernel, traits, std::move(shapes)}.map(std::move(kernel.body), 0);
}

void prefetch_next_tile(Kernel& kernel, const ProcessorTraits& traits) {
  std::vector<Stage*> stages;
  for_each_stage(kernel.body, [&](Stage& stage) { stages.push_back(&stage); });
  if (stages.size() < 2 || contains(mapped(stages, &Stage::kind), Stage::Kind::product)) return;

  const Dims work = mapped(stages, [](const Stage* stage) { return stage->volume() * stage->cost(); });
  const int64_t most = *std::max_element(work.begin(), work.end());
  for (std::size_t n = 0; n < stages.size(); ++n) {
    if (work[n] == most && stages[n]->kind == Stage::Kind::map)
      add_prefetches(*stages[n], std::span(stages).subspan(n + 1), kernel, traits);
  }
}

ScratchLayout lay_out_scratch(const Kernel& kernel) {
  ScratchLayout layout;
  for (const KernelBuffer& buffer : kernel.buffers) {
    layout.offsets.push_back(layout.workspace);
    if (buffer.space == Space::local) layout.workspace += round_up(buffer.bytes(), buffer_alignment);
  }
  layout.bytes = layout.workspace;
  for_each_stage(kernel.body, [&](const Stage& stage) {
    layout.bytes = std::max(layout.bytes, layout.workspace + workspace_bytes(stage));
  });
  return layout;
}

}  // namespace tessera::detail
