#include "emit/gpu/block.hpp"

namespace tessera::detail {
namespace {

/// The type of the elements that the kernel keeps in a buffer.
DType dtype_in(const Kernel& kernel, int64_t buffer) {
  for (const Stage& stage : kernel.stages) {
    for (const Access& access : accesses(stage)) {
      if (access.buffer == buffer) return access.dtype;
    }
  }
  const Stage& product = kernel.stages[0];
  return product.exprs[product.next.at(0)].dtype;
}

/// The work of the block with the given `number`.
void emit_block(const Kernel& kernel, const Code::GpuEntry& entry, Reg number) {
  Code& code = *number.code;
  KernelValues values{.code = code,
                      .buffers = entry.buffers,
                      .bytes = kernel.bytes,
                      .tile = place_in_grid(number, kernel.grid),
                      .partition = entry.partition};
  for (int64_t buffer = kernel.parameters; buffer < std::ssize(kernel.bytes); ++buffer) {
    const DType dtype = dtype_in(kernel, buffer);
    values.buffers.push_back(code.shared(dtype, ceil_div(kernel.bytes[buffer], element_bytes(dtype))));
  }
  for (const Stage& stage : kernel.stages)
    values.contested = joined(values.contested, mapped(stage.stores, &Store::buffer));
  Block block{entry.thread};
  for (const Stage& stage : kernel.stages) {
    if (&stage != kernel.stages.data()) code.barrier();
    const Scope scope(values, stage);
    if (stage.kind == Stage::Kind::product) emit_block_product(scope, block);
    else if (stage.kind == Stage::Kind::sort) emit_block_sort(scope, block);
    else emit_thread_loops(scope, block);
  }
}

}  // namespace

Reg widened(Reg number, int64_t end) { return number.code->cast(number, end < INT32_MAX / 2 ? i32 : i64); }

Spot spot_at(Scope scope, std::span<const int64_t> loops, Reg flat, int64_t lanes) {
  Code& code = scope.code();
  Reg rest = code.bitcast(flat, unsigned_of_width(bit_width(flat.dtype)));
  Reg inside;
  for (std::size_t n = loops.size(); n-- > 0; lanes = 1) {
    const StageLoop& loop = scope.stage().loops[loops[n]];
    const int64_t count = loop.extent / lanes;
    const Reg index = code.cast(n == 0 ? rest : rest % count, i64) * lanes;
    if (n > 0) rest = rest / count;
    if (loop.limit) inside = both(inside, index < scope.end_of(loops[n]));
    scope = lanes == 1 ? scope.at(loops[n], index) : scope.vector_at(loops[n], index, 0, lanes);
  }
  return {scope, inside};
}

void only_if(Reg condition, const std::function<void()>& body) {
  if (condition) condition.code->branch(condition, {}, [&] { return body(), Regs{}; });
  else body();
}

void for_each_step(const Block& block, int64_t count, const std::function<void(Reg)>& body) {
  Code& code = *block.thread.code;
  if (count <= block_threads)
    return only_if(count < block_threads ? block.thread < count : Reg{}, [&] { body(block.thread); });
  const Reg first = widened(block.thread, count);
  code.loop(first, code.constant(first.dtype, count), block_threads, {},
            [&](Reg step, const Regs& none) { return body(step), none; });
}

void emit_gpu_kernel(Code& code, const std::string& name, const Kernel& kernel) {
  const int64_t blocks = product(kernel.grid);
  const int64_t rows = grid_rows(blocks);
  code.gpu_kernel(name, kernel.parameters, block_threads, rows, [&](const Code::GpuEntry& entry) {
    if (!entry.row) return emit_block(kernel, entry, entry.block);
    const Reg number = code.cast(entry.row, i64) * ceil_div(blocks, rows) + code.cast(entry.block, i64);
    only_if(number < blocks, [&] { emit_block(kernel, entry, number); });
  });
}

}  // namespace tessera::detail
