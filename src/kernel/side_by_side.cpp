#include "kernel/kernel_table.hpp"
#include "kernel/rewrite.hpp"
#include "kernel/substitute.hpp"

namespace tessera::detail {
namespace {

/// The statements of `part`, for the tasks from `first` on. `numbers` has the new number of each of its buffers.
TileLoop in_own_tasks(const Kernel& part, int64_t first, int64_t all_tasks, const Dims& numbers) {
  const int64_t tasks = product(part.grid);
  const auto own_task = [&](ExprBuilder& builder) { return builder.tile(0, all_tasks) + -first; };
  const auto atom = [&](const Expr& any, ExprBuilder& builder) {
    if (any.kind == Expr::Kind::trip) return builder.trip(any.number + 1, any.most + 1);
    const Affine task = builder.data(builder.index(own_task(builder), i64), {0, tasks});
    return digits_of(task, part.grid, builder)[any.number];
  };
  ExprBuilder builder;
  const Affine trips = builder.data(builder.convert(builder.within(own_task(builder), tasks), i32), {0, 2});
  return {.exprs = std::move(builder.exprs),
          .limit = trips,
          .body = substituted(part.body, {.atom = atom, .buffer = [&](int64_t buffer) { return numbers[buffer]; }})};
}

}  // namespace

BoundKernel side_by_side(std::span<const BoundKernel> parts) {
  BoundKernel all{{.grid = {0}, .threads = parts[0].kernel.threads}};
  std::vector<Dims> numbers(parts.size());
  std::map<std::pair<int64_t, DType>, int64_t> known;
  for (std::size_t n = 0; n < parts.size(); ++n) {
    all.kernel.grid[0] += product(parts[n].kernel.grid);
    for (std::size_t k = 0; k < parts[n].arguments.size(); ++k) {
      const KernelBuffer& buffer = parts[n].kernel.buffers[k];
      const auto [entry, is_new] = known.try_emplace({parts[n].arguments[k], buffer.dtype}, std::ssize(all.arguments));
      numbers[n].push_back(entry->second);
      if (!is_new) continue;
      all.arguments.push_back(parts[n].arguments[k]);
      all.kernel.add_buffer(buffer);
    }
  }
  for (int64_t first = 0, n = 0; const auto& [kernel, arguments] : parts) {
    for (const KernelBuffer& own : std::span(kernel.buffers).subspan(arguments.size()))
      numbers[n].push_back(all.kernel.add_buffer(own));
    all.kernel.body.emplace_back(in_own_tasks(kernel, first, all.kernel.grid[0], numbers[n++]));
    first += product(kernel.grid);
  }
  return all;
}

}  // namespace tessera::detail
