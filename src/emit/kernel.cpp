#include "emit/stages.hpp"

namespace tessera::detail {

namespace {

/// The stages of a task take turns at waiting for memory and at computing. To overlap the two, the map that computes
/// most fetches the next task's part of what it reads, and what the later stages will write.
std::vector<Prefetch> prefetches_of(const Stage& stage, const Kernel& kernel, const KernelValues& values) {
  const auto work = [](const Stage& any) { return any.volume() * any.cost(); };
  const bool is_heaviest = std::all_of(kernel.stages.begin(), kernel.stages.end(), [&](const Stage& other) {
    return other.kind != Stage::Kind::product && work(other) <= work(stage);
  });
  if (!is_heaviest || kernel.stages.size() < 2 || stage.kind != Stage::Kind::map || stage.mapping.vector < 0) return {};

  // How far apart the tiles of neighbouring tasks are, if an access fills the space between them.
  const auto pitch = [&](const Stage& of, const Access& access) -> int64_t {
    for (const auto& [atom, scale] : access.address->terms) {
      const bool is_last =
          of.exprs[atom].kind == Expr::Kind::tile && of.exprs[atom].number + 1 == std::ssize(kernel.grid);
      if (is_last && scale == of.volume() && values.is_far(access.buffer)) return scale;
    }
    return 0;
  };
  std::vector<Prefetch> found;
  const Affine* model = nullptr;
  for (const Access& access : accesses(stage)) {
    if (access.writes || pitch(stage, access) == 0 || stage.stride(*access.address, stage.mapping.vector) != 1)
      continue;
    model = access.address;
    found.push_back({access.buffer, access.dtype, *model + stage.volume()});
  }
  for (const Stage* later = &stage + 1; model != nullptr && later <= &kernel.stages.back(); ++later) {
    for (const Access& access : accesses(*later)) {
      if (access.writes && pitch(*later, access) == stage.volume())
        found.push_back({access.buffer, access.dtype, *model});
    }
  }
  return found;
}

}  // namespace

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
      else emit_loops(scope, prefetches_of(stage, kernel, values));
    }
  });
}

}  // namespace tessera::detail
