#include "emit/stages.hpp"

namespace tessera::detail {

void emit_kernel(Code& code, const std::string& name, const Kernel& kernel) {
  code.kernel(name, [&](const Code::Entry& entry) {
    const auto scratch = [&](int64_t offset) { return code.offset(entry.scratch, u8, code.index(offset)); };
    const auto place = [&](Reg task) {
      Regs digits(kernel.grid.size());
      Reg rest = code.bitcast(task, u64);
      for (std::size_t dim = digits.size(); dim-- > 0; rest = rest / kernel.grid[dim])
        digits[dim] = code.bitcast(dim == 0 ? rest : rest % kernel.grid[dim], i64);
      return digits;
    };
    KernelValues values{code,
                        {},
                        kernel.bytes,
                        scratch(kernel.workspace),
                        place(entry.task),
                        joined(place(entry.previous), {entry.previous}),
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
