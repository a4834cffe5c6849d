#include "passes/lower/gpu/threads.hpp"
#include "passes/lower/mapping.hpp"

namespace tessera::detail {
namespace {

/// The product in a BLAS library's terms, if it is one of plain matrices of floats.
std::optional<MatrixProduct> as_matrices(const Stage& stage, const ProductLoops& loops) {
  const Expr* first = plain_load(stage, stage.next[0]);
  const Expr* second = plain_load(stage, stage.next[1]);
  const DType dtype = stage.exprs[stage.next[0]].dtype;
  if (first == nullptr || second == nullptr || loops.batch.size() > 1 || loops.rows.size() != 1 ||
      loops.columns.size() != 1 || loops.summed.size() != 1 || first->dtype != second->dtype || !is_float(dtype) ||
      (first->dtype != dtype && !(is_half(first->dtype) && dtype == f32)))
    return std::nullopt;
  const auto extent = [&](const Dims& loop) { return loop.empty() ? 1 : stage.loops[loop[0]].extent; };
  bool plain = true;
  const auto matrix = [&](int64_t buffer, DType type, const Affine& address, const Dims& down, const Dims& across) {
    const MatrixProduct::Matrix found{buffer, type, loops.batch.empty() ? 0 : stage.stride(address, loops.batch[0]),
                                      stage.stride(address, down[0]), stage.stride(address, across[0])};
    plain = plain && address.constant == 0 && address.terms.size() == 2 + loops.batch.size() &&
            (loops.batch.empty() || found.batch_stride > 0) &&
            (found.column_stride == 1 ? found.row_stride >= extent(across)
                                      : found.row_stride == 1 && found.column_stride >= extent(down));
    return found;
  };
  const auto is_direct = [&](Ref ref, const Expr* load) {
    return &stage.exprs[ref] == load || &stage.exprs[stage.exprs[ref].arguments[0]] == load;
  };
  const MatrixProduct product{
      extent(loops.batch),
      extent(loops.rows),
      extent(loops.columns),
      extent(loops.summed),
      matrix(first->number, first->dtype, first->affine, loops.rows, loops.summed),
      matrix(second->number, second->dtype, second->affine, loops.summed, loops.columns),
      matrix(stage.stores[0].buffer, dtype, stage.stores[0].address, loops.rows, loops.columns)};
  plain = plain && product.c.column_stride == 1 && is_direct(stage.next[0], first) && is_direct(stage.next[1], second);
  return plain ? std::optional(product) : std::nullopt;
}

}  // namespace

ProductLoops product_loops(const Stage& stage) {
  const std::vector<std::uint64_t> masks = stage.dependencies();
  Dims parallel = stage.loops_of(StageLoop::Kind::parallel);
  std::stable_sort(parallel.begin(), parallel.end(), [&](int64_t a, int64_t b) {
    return stage.stride(stage.stores[0].address, a) > stage.stride(stage.stores[0].address, b);
  });
  ProductLoops loops{.summed = summed_in_order(stage)};
  for (const int64_t loop : parallel) {
    const auto changes = [&](std::size_t operand) { return (masks[stage.next[operand]] >> loop & 1) != 0; };
    (!changes(1) ? loops.rows : changes(0) ? loops.batch : loops.columns).push_back(loop);
  }
  return loops;
}

Kernel make_product_kernel(const Stage& whole, const Plan& plan, const ProcessorTraits& traits, Launch& launch) {
  StageRewriter rewriter(whole);
  for (std::size_t n = 0; n < whole.loops.size(); ++n) rewriter.indices[n] = rewriter.add_loop(whole.loops[n]);
  rewriter.readdress = [&](int64_t& buffer, Affine& /*address*/) {
    if (!contains(launch.buffers, buffer)) launch.buffers.push_back(buffer);
    buffer = index_of(launch.buffers, buffer);
  };
  Stage stage = merge_loops(rewriter.finish());

  const ProductLoops loops = product_loops(stage);
  const int64_t batch = stage.steps(loops.batch);
  const int64_t rows = stage.steps(loops.rows);
  const int64_t columns = stage.steps(loops.columns);
  // Each thread keeps up to 8 by 8 results, if that leaves enough blocks to fill a large GPU.
  const int64_t most = batch * rows * columns >= 2048 * traits.task_instructions ? 8 : 4;
  const auto per_thread = [&](int64_t extent) {
    return std::min(most, static_cast<int64_t>(std::bit_ceil(static_cast<Bits>(ceil_div(extent, product_side)))));
  };
  stage.mapping = {
      .order = sequence(std::ssize(stage.loops)), .lanes = per_thread(columns), .height = per_thread(rows)};
  const bool has_library = traits.family == ProcessorTraits::Family::nvvm;
  if (has_library && stage.volume() >= 1024 * traits.task_instructions) launch.product = as_matrices(stage, loops);

  Kernel kernel{.grid = {batch, ceil_div(rows, product_side * stage.mapping.height),
                         ceil_div(columns, product_side * stage.mapping.lanes)},
                .parameters = std::ssize(launch.buffers),
                .bytes = mapped(launch.buffers, [&](int64_t buffer) { return plan.buffers[buffer].bytes; })};
  for (const int64_t width : {stage.mapping.height, stage.mapping.lanes})
    kernel.bytes.push_back(product_side * (product_side + 1) * width * element_bytes(stage.exprs[stage.next[0]].dtype));
  kernel.stages.push_back(std::move(stage));
  return kernel;
}

int64_t library_workspace_bytes(const MatrixProduct& product) {
  // The most is what NVIDIA recommends for Hopper. It holds the partial results of a sum that is cut into parts.
  constexpr int64_t most = int64_t{32} << 20;
  constexpr int64_t least = int64_t{64} << 10;
  constexpr int64_t shortest_part = 256;
  const int64_t result_bytes = product.batch * product.rows * product.columns * element_bytes(product.c.dtype);
  const int64_t parts = product.depth / shortest_part;
  return std::clamp(std::min(result_bytes, most) * std::min(parts, most), least, most) + workspace_alignment;
}

}  // namespace tessera::detail
