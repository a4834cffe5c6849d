#include <tessera/reshard/traffic.hpp>

#include "schedule/passes.hpp"

namespace tessera::detail {
namespace {

struct Work {
  int64_t flops = 0;
  int64_t bytes_moved = 0;
};

/// A loop counts as one trip, and a choice as its costliest branch.
Work work_of(const Script& script, int64_t block, std::unordered_map<const Schedule*, int64_t>& moved) {
  Work work;
  for (const Step& step : script.blocks[block]) {
    if (const auto* launch = std::get_if<Launch>(&step.action)) work.flops += script.kernels[launch->call.kernel].flops;
    if (const auto* communication = std::get_if<Communication>(&step.action)) {
      const auto [known, added] = moved.try_emplace(communication->schedule.get());
      if (added) known->second = traffic(*communication->schedule, communication->target.type.dtype(), {}).bytes;
      work.bytes_moved += known->second;
    }
    const bool chooses = std::holds_alternative<Choice>(step.action);
    const auto combined = [chooses](int64_t a, int64_t b) { return chooses ? std::max(a, b) : a + b; };
    Work inside;
    for (const int64_t inner : blocks_of(step)) {
      const Work own = work_of(script, inner, moved);
      inside.flops = combined(inside.flops, own.flops);
      inside.bytes_moved = combined(inside.bytes_moved, own.bytes_moved);
    }
    work.flops += inside.flops;
    work.bytes_moved += inside.bytes_moved;
  }
  return work;
}

}  // namespace

int64_t temp_bytes(const Script& script) {
  int64_t scratch = 0;
  for (const KernelInfo& kernel : script.kernels) scratch = std::max(scratch, kernel.scratch_bytes);
  return std::accumulate(script.arena_bytes.begin(), script.arena_bytes.end(), scratch);
}

Figures figures_of(const Script& script, int64_t replicas) {
  std::unordered_map<const Schedule*, int64_t> moved;
  const Work work = work_of(script, 0, moved);
  Figures figures{.temp_bytes = temp_bytes(script)};
  figures.flops = work.flops;
  figures.bytes_moved = replicas * work.bytes_moved;
  for (const SharedBytes& constant : script.constants) figures.constant_bytes += std::ssize(constant.bytes);
  return figures;
}

}  // namespace tessera::detail
