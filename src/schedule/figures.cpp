#include <tessera/reshard/traffic.hpp>

#include "schedule/lifetimes.hpp"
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

std::string largest_temporaries(const Script& script) {
  constexpr std::size_t most_lines = 5;
  constexpr std::size_t longest_label = 100;
  const Lifetimes lifetimes(script);
  const Dims live = live_bytes(script, lifetimes);
  const int64_t fullest = std::ranges::max_element(live) - live.begin();
  std::map<std::string, std::map<int64_t, int64_t>> made;  // By like steps: the bytes of each buffer.
  for (int64_t block = 0; block < std::ssize(script.blocks); ++block) {
    for (std::size_t n = 0; n < lifetimes.starts(block).size(); ++n) {
      const Step& step = script.blocks[block][n];
      const std::string label = step.label.size() > longest_label
                                    ? "... " + step.label.substr(step.label.size() - longest_label)
                                    : step.label;
      for_each_buffer(step, [&](int64_t buffer, Access /*access*/) {
        const Interval life = lifetimes.of(buffer);
        if (life.begin == lifetimes.starts(block)[n] && life.contains(fullest) && room_of(script.buffers[buffer]) > 0)
          made[label + (step.locations.empty() ? "" : " at " + step.locations.back())][buffer] =
              script.buffers[buffer].bytes;
      });
    }
  }
  std::multimap<int64_t, std::string, std::greater<>> lines;
  for (const auto& [label, buffers] : made) {
    int64_t bytes = 0;
    for (const auto& [buffer, own] : buffers) bytes += own;
    lines.emplace(bytes, formatted("\n  {} bytes in {} from {}", bytes, buffers.size(), label));
  }
  std::string text;
  for (std::size_t count = 0; const auto& [bytes, line] : lines) text += count++ < most_lines ? line : "";
  return text;
}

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
