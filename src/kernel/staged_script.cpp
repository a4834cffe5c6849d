#include "kernel/staged_script.hpp"

#include "image/print.hpp"
#include "kernel/kernel.hpp"

namespace tessera::detail {
namespace {

std::string block_text(const StagedScript& script, int64_t block, const std::string& indent) {
  std::string text;
  for (const StagedStep& staged : script.blocks[block]) {
    text += indent + step_text(staged.step, uses_of(staged)) + '\n';
    for (const Dims& loops : staged.grid) {
      const auto name = [](int64_t loop) { return loop == no_loop ? "_" : formatted("i{}", loop); };
      text += formatted("{}  tasks may divide {}\n", indent, separated(mapped(loops, name), " "));
    }
    for (const Stage& stage : staged.stages) text += to_text(stage, indent + "  ");
    if (staged.ready) text += to_text(staged.ready->kernel);
    for (const int64_t inner : blocks_of(staged.step))
      text += indent + "{\n" + block_text(script, inner, indent + "  ") + indent + "}\n";
  }
  return text;
}

void verify_grid(const StagedStep& staged) {
  for (const Dims& loops : staged.grid) {
    std::set<int64_t> extents;
    bool fits = loops.size() == staged.stages.size();
    for (std::size_t n = 0; fits && n < loops.size(); ++n) {
      if (loops[n] == no_loop) continue;
      fits = contains(staged.stages[n].loops_of(StageLoop::Kind::parallel), loops[n]);
      if (fits) extents.insert(staged.stages[n].loops[loops[n]].extent);
    }
    if (!fits || extents.size() != 1) throw InternalError("the grid of {} does not fit its stages", staged.step.label);
  }
}

}  // namespace

BufferUses uses_of(const StagedStep& step) {
  BufferUses uses = uses_of(step.step);
  for (const Stage& stage : step.stages) add_uses(stage, uses);
  return uses;
}

StagedStep joined_groups(const StagedStep& first, const StagedStep& second) {
  StagedStep both{{first.step.label + " + " + second.step.label, Launch{}, first.step.locations},
                  joined(first.stages, second.stages)};
  for (const std::string& location : second.step.locations) {
    if (!contains(both.step.locations, location)) both.step.locations.push_back(location);
  }
  return both;
}

std::string to_text(const StagedScript& script) { return block_text(script, 0, ""); }

void verify(const StagedScript& script) {
  // A buffer has the type of its first access.
  std::vector<KernelBuffer> buffers(script.buffers.size());
  std::vector<bool> has_type(buffers.size());
  const auto note_type = [&](const MemoryAccess& access) {
    if (access.buffer < 0 || access.buffer >= std::ssize(buffers) || has_type[access.buffer]) return;
    has_type[access.buffer] = true;
    buffers[access.buffer] = {access.dtype, elements_in(access.dtype, script.buffers[access.buffer].bytes)};
  };
  for (const std::vector<StagedStep>& block : script.blocks) {
    for (const StagedStep& staged : block) {
      for (const Stage& stage : staged.stages) {
        std::ranges::for_each(accesses(stage), note_type);
        verify(stage, buffers);
      }
      verify_grid(staged);
      if (staged.ready) verify(staged.ready->kernel);
    }
  }
}

}  // namespace tessera::detail
