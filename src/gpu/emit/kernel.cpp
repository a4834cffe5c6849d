#include "gpu/emit/gpu_code.hpp"

namespace tessera::detail {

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
  if (count <= block_threads)
    return only_if(count < block_threads ? block.thread < count : Reg{}, [&] { body(block.thread); });
  // Where all threads take as many steps, they count alike, and LLVM can unroll the loop.
  const Reg thread = widened(block.thread, count);
  const Reg end = block.code.constant(thread.dtype, count);
  if (count % block_threads != 0) return for_range(thread, end, block_threads, body);
  for_range(block.code.constant(thread.dtype, 0), end, block_threads, [&](Reg first) { body(first + thread); });
}

/// The work of the block with the given `number`.
void GpuCode::emit_block(const Kernel& kernel, const Entry& entry, Reg number) {
  KernelValues values{.code = *this,
                      .kernel = kernel,
                      .buffers = entry.buffers,
                      .tile = place_in_grid(number, kernel.grid),
                      .partition = entry.partition};
  for (const KernelBuffer& buffer : std::span(kernel.buffers).subspan(entry.buffers.size())) {
    const bool is_shared = buffer.space == Space::local && !buffer.alias;
    values.buffers.push_back(is_shared ? shared(buffer.dtype, buffer.elements) : Pointer{});
  }
  share_aliases(values);
  for_each_stage(kernel.body, [&](const Stage& stage) {
    values.contested = joined(values.contested, mapped(stage.stores, &Store::buffer));
  });

  Block block{*this, entry.thread};
  const auto emit_stage = [&](const Scope& scope) {
    const Stage& stage = scope.stage();
    if (!stage.mapping.unrolled.empty()) emit_unrolled(scope, block);
    else if (stage.kind == Stage::Kind::sort) emit_block_sort(scope, block);
    else if (stage.kind != Stage::Kind::product) emit_thread_loops(scope, block);
    else throw InternalError("a product on a GPU must keep its sums in registers");
  };
  emit_statements(kernel.body, values, {.stage = emit_stage, .sync = [this] { barrier(); }});
}

void GpuCode::add_kernel(const std::string& name, const Kernel& kernel) {
  const int64_t blocks = product(kernel.grid);
  const int64_t rows = grid_rows(blocks);
  add_function(name, kernel.arguments(), rows, [&](const Entry& entry) {
    if (!entry.row) return emit_block(kernel, entry, entry.block);
    const Reg number = cast(entry.row, i64) * ceil_div(blocks, rows) + cast(entry.block, i64);
    only_if(number < blocks, [&] { emit_block(kernel, entry, number); });
  });
}

}  // namespace tessera::detail
