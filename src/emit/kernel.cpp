#include "emit/stages.hpp"

namespace tessera::detail {

Regs place_in_grid(Reg task, const Dims& grid) {
  Regs digits(grid.size());
  Reg rest = task.code->bitcast(task, unsigned_of_width(bit_width(task.dtype)));
  for (std::size_t dim = digits.size(); dim-- > 0; rest = rest / grid[dim])
    digits[dim] = task.code->cast(dim == 0 ? rest : rest % grid[dim], i64);
  return digits;
}

void emit_kernel(Code& code, const std::string& name, const Kernel& kernel) {
  code.kernel(name, [&](const Code::Entry& entry) {
    const auto scratch = [&](int64_t offset) { return code.offset(entry.scratch, u8, code.index(offset)); };
    KernelValues values{code,
                        {},
                        kernel.bytes,
                        scratch(kernel.workspace),
                        place_in_grid(entry.task, kernel.grid),
                        joined(place_in_grid(entry.previous, kernel.grid), {entry.previous}),
                        entry.partition};
    for (int64_t n = 0; n < kernel.parameters; ++n)
      values.buffers.push_back(
          code.load_pointer(entry.table, code.load(code.offset(entry.buffers, i64, code.index(n)), i64)));
    values.buffers = joined(values.buffers, mapped(kernel.scratch_offsets, scratch));
    const Stage* pack = nullptr;
    for (const Stage& stage : kernel.stages) {
      const Scope scope(values, stage);
      if (stage.kind == Stage::Kind::pack) pack = &stage;
      else if (stage.kind == Stage::Kind::product) emit_product(scope, std::exchange(pack, nullptr));
      else if (stage.kind == Stage::Kind::sort) emit_sort(scope);
      else emit_loops(scope);
    }
  });
}

}  // namespace tessera::detail
