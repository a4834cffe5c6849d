#include "kernel/kernel_table.hpp"

namespace tessera::detail {
namespace {

int64_t flops_of(const Stage& stage) {
  const auto is_function = [](const Expr& expr) { return expr.kind == Expr::Kind::apply; };
  return stage.work() * (stage.kind == Stage::Kind::product ? 2 : std::ranges::count_if(stage.exprs, is_function));
}

/// Of the arguments, each element at most once.
int64_t bytes_touched(const BoundKernel& bound, std::span<const Stage> stages) {
  Dims touched(bound.arguments.size());
  for (const Stage& stage : stages) {
    for (const MemoryAccess& access : accesses(stage)) {
      const int64_t argument = index_of(bound.arguments, access.buffer);
      if (argument < 0) continue;
      const int64_t elements = std::min(bound.kernel.buffers[argument].elements, stage.work());
      touched[argument] = std::max(touched[argument], bytes_of(access.dtype, elements));
    }
  }
  return std::accumulate(touched.begin(), touched.end(), int64_t{0});
}

}  // namespace

KernelCall KernelTable::add(BoundKernel bound, std::span<const Stage> stages, KernelInfo info) {
  const auto [known, is_new] = numbers_.try_emplace(to_text(bound.kernel), std::ssize(kernels));
  KernelCall call{known->second, bound.arguments, std::vector(bound.arguments.size(), Access::none)};
  for (const Statement& statement : bound.kernel.body) {
    for (const auto& [buffer, access] : uses_of(statement, bound.kernel)) {
      if (buffer < std::ssize(call.accesses)) call.accesses[buffer] |= access;
    }
  }
  if (!is_new) return call;

  info.name = formatted("kernel{}", call.kernel);
  info.tasks = product(bound.kernel.grid);
  info.bytes = bytes_touched(bound, stages);
  for (const Stage& stage : stages) info.flops += flops_of(stage);
  info.properties["arguments"] = std::ssize(bound.arguments);
  infos.push_back(std::move(info));
  kernels.push_back(std::move(bound.kernel));
  return call;
}

}  // namespace tessera::detail
