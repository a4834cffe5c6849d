#include "gpu/emit/spread.hpp"
#include "gpu/overlap_products.hpp"

namespace tessera::detail {

namespace {

constexpr int64_t steps_in_flight = 4;    ///< Enough to hide memory's latency with one block on each processor.
constexpr int64_t crowding_values = 192;  ///< Of a thread's 255 registers.

/// What each thread keeps in registers from stage to stage.
int64_t held_values(const Kernel& kernel) {
  int64_t elements = 0;
  for (const KernelBuffer& buffer : kernel.buffers) elements += buffer.space == Space::registers ? buffer.elements : 0;
  return elements / kernel.threads;
}

void emit_stage(const Scope& scope, Block& block) {
  const Stage& stage = scope.stage();
  if (stage.kind == Stage::Kind::sort) return emit_block_sort(scope, block);
  if (stage.kind != Stage::Kind::product)
    return stage.mapping.spread.empty() ? emit_thread_loops(scope, block) : emit_spread(scope, block);
  switch (stage.mapping.unit) {
    case MatrixUnit::none: return emit_multiply_adds(scope, block);
    case MatrixUnit::mma: return emit_mma(scope, block);
    case MatrixUnit::wgmma: return emit_wgmma(scope, block);
    case MatrixUnit::mfma: return emit_mfma(scope, block);
  }
}

}  // namespace

Reg widened(Reg number, int64_t end) {
  constexpr int64_t most_in_i32 = INT32_MAX / 2;  // With room for a loop's last step past its end.
  return number.code->cast(number, end < most_in_i32 ? i32 : i64);
}

ThreadPlace place_at(Scope scope, std::span<const int64_t> loops, Reg flat, int64_t lanes) {
  Code& code = scope.code();
  Reg rest = code.bitcast(flat, unsigned_of_width(bit_width(flat.dtype)));
  Reg inside;
  for (int64_t n = std::ssize(loops) - 1; n >= 0; --n) {
    const StageLoop& loop = scope.stage().loops[loops[n]];
    const int64_t own_lanes = n + 1 == std::ssize(loops) ? lanes : 1;
    const int64_t count = loop.extent / own_lanes;
    const Reg index = code.cast(n == 0 ? rest : rest % count, i64) * own_lanes;
    if (n > 0) rest = rest / count;
    if (loop.limit) inside = both(inside, index < scope.end_of(loops[n]));
    scope = own_lanes == 1 ? scope.at(loops[n], index) : scope.vector_at(loops[n], index, 0, own_lanes);
  }
  return {scope, inside};
}

void for_each_step(const Block& block, int64_t count, const std::function<void(Reg)>& body) {
  if (count <= block.threads)
    return only_if(count < block.threads ? block.thread < count : Reg{}, [&] { body(block.thread); });
  // Where all threads take as many steps, they count alike, and LLVM can unroll the loop.
  const Reg thread = widened(block.thread, count);
  const Reg end = block.code.constant(thread.dtype, count);
  if (count % block.threads != 0) return for_range(thread, end, block.threads, body);
  const Reg zero = block.code.constant(thread.dtype, 0);
  const int64_t run = steps_in_flight * block.threads;
  if (!block.uses_matrix_unit || count % run != 0)
    return for_range(zero, end, block.threads, [&](Reg first) { body(first + thread); });
  // ptxas would unroll all of an epilogue, and start its loads while the sums still fill the registers.
  block.code.rolled_loop(zero, end, run, [&](Reg first) {
    for (int64_t offset = 0; offset < run; offset += block.threads) body(first + thread + offset);
  });
}

/// The work of the block with the given `number`.
void GpuCode::emit_block(const Kernel& kernel, const Entry& entry, Reg number) {
  KernelValues values{.code = *this,
                      .kernel = kernel,
                      .buffers = entry.buffers,
                      .tile = place_in_grid(number, kernel.grid),
                      .partition = entry.partition};
  const int64_t placed_bytes = placed_shared_bytes(kernel);
  const Pointer placed = placed_bytes > 0 ? placed_shared(placed_bytes) : Pointer{};
  for (const KernelBuffer& buffer : std::span(kernel.buffers).subspan(entry.buffers.size())) {
    if (buffer.space != Space::local) values.buffers.emplace_back();
    else if (buffer.offset) values.buffers.push_back(offset(placed, u8, index(*buffer.offset)));
    else values.buffers.push_back(shared(buffer.dtype, buffer.elements));
  }
  for_each_stage(kernel.body, [&](const Stage& stage) {
    values.contested = joined(values.contested, mapped(stage.stores, &Store::buffer));
  });

  const auto is_on_matrix_unit = [](const Stage& any) { return any.mapping.unit != MatrixUnit::none; };
  Block block{*this, entry.thread, kernel.threads, any_stage(kernel.body, is_on_matrix_unit)};
  const bool uses_wgmma = has_wgmma(kernel.body);
  if (uses_wgmma) block.first_of_group = first_of_warp_group(entry.thread, kernel.threads);
  const bool has_async = any_stage(kernel.body, [](const Stage& any) { return any.mapping.is_async; });
  const auto sync = [&] {
    if (uses_wgmma) fence_for_wgmma();
    barrier();
  };
  const auto await = [&](const Await& wait) {
    if (wait.kind == Await::Kind::products) await_products(wait, values, block);
    else if (has_async) await_copies(wait.pending);
  };
  // Addresses that are computed once, before all loops, spill if sums fill the registers. Stages with no spread
  // run seldom, so they compute theirs anew.
  const bool is_crowded = uses_wgmma && held_values(kernel) >= crowding_values;
  const auto stage = [&](const Scope& scope) {
    const bool starts_afresh = is_crowded && scope.stage().mapping.spread.empty();
    block.thread = starts_afresh ? fresh_thread_number(kernel.threads) : entry.thread;
    emit_stage(scope, block);
  };
  const auto cue = [&](Cue any) { emit_cue(any, entry.thread, block.threads); };
  emit_statements(kernel.body, values, {stage, sync, await, cue});
}

void GpuCode::add_kernel(const std::string& name, const Kernel& kernel) {
  const int64_t blocks = product(kernel.grid);
  const int64_t rows = grid_rows(kernel);
  add_function(name, kernel, [&](const Entry& entry) {
    if (!entry.row) return emit_block(kernel, entry, entry.block);
    const Reg number = cast(entry.row, i64) * ceil_div(blocks, rows) + cast(entry.block, i64);
    only_if(number < blocks, [&] { emit_block(kernel, entry, number); });
  });
}

}  // namespace tessera::detail
