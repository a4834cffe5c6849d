#include "cpu/emit/cpu_code.hpp"
#include "cpu/passes.hpp"

namespace tessera::detail {

KernelValues CpuCode::values_of(const Kernel& kernel, const Entry& entry, const Dims& scratch_offsets) {
  KernelValues values{
      .code = *this, .kernel = kernel, .tile = place_in_grid(entry.task, kernel.grid), .partition = entry.partition};
  for (int64_t number = 0; const KernelBuffer& buffer : kernel.buffers) {
    Pointer address;
    if (buffer.is_argument()) address = load_pointer(entry.table, load(offset(entry.buffers, i64, index(number)), i64));
    if (buffer.space == Space::local) address = offset(entry.scratch, u8, index(scratch_offsets[number]));
    values.buffers.push_back(address);
    ++number;
  }
  return values;
}

void CpuCode::add_kernel(const std::string& name, const Kernel& kernel) {
  add_function(name, [&](const Entry& entry) {
    const ScratchLayout scratch = lay_out_scratch(kernel);
    KernelValues values = values_of(kernel, entry, scratch.offsets);
    const Pointer workspace = offset(entry.scratch, u8, index(scratch.workspace));

    // Whether the thread's last task was elsewhere along some dimensions, if it had one.
    const auto has_moved = [&](const Dims& dims) {
      const Regs before = place_in_grid(entry.previous, kernel.grid);
      Reg moved = entry.previous < 0;
      for (const int64_t dim : dims) moved = moved | differ(values.tile[dim], before[dim]);
      return moved;
    };
    const auto emit_stage = [&](const Scope& scope) {
      const Stage& stage = scope.stage();
      only_if(stage.mapping.renewed_along ? has_moved(*stage.mapping.renewed_along) : Reg{}, [&] {
        if (stage.kind == Stage::Kind::product) emit_product(scope, *this);
        else if (stage.kind == Stage::Kind::sort) emit_sort(scope, workspace);
        else emit_loops(scope, workspace);
      });
    };
    emit_statements(kernel.body, values, {.stage = emit_stage, .sync = [] {}});  // A task has one thread.
  });
}

}  // namespace tessera::detail
