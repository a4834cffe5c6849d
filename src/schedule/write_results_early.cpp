#include "schedule/passes.hpp"

namespace tessera::detail {
namespace {

/// With those of its blocks.
BufferUses all_uses_of(const StagedStep& step, const StagedScript& script) {
  BufferUses uses = uses_of(step);
  for (const int64_t block : blocks_of(step.step)) {
    for (const StagedStep& inner : script.blocks[block]) uses |= all_uses_of(inner, script);
  }
  return uses;
}

/// Whether moving it up can only shorten the lives of temporaries.
bool only_writes_results(const StagedStep& step, const BufferUses& uses, const StagedScript& script) {
  const auto writes_temporary = [&](const auto& use) {
    return writes(use.second) && script.buffers[use.first].kind == Buffer::Kind::temporary;
  };
  const bool is_local = !step.stages.empty() || std::holds_alternative<Copy>(step.step.action);
  return is_local && std::ranges::none_of(uses, writes_temporary);
}

}  // namespace

void write_results_early(StagedScript& script) {
  std::vector<StagedStep>& steps = script.blocks[0];
  // Turn 0 is before all steps. Each step that stays starts a turn, and those that move join the end of one.
  std::vector<std::vector<StagedStep>> turns(1);
  Dims last_written(script.buffers.size());
  Dims last_used(script.buffers.size());
  for (StagedStep& step : steps) {
    const BufferUses uses = all_uses_of(step, script);
    int64_t turn = 0;
    for (const auto& [buffer, access] : uses)
      turn = std::max(turn, writes(access) ? last_used[buffer] : last_written[buffer]);
    if (!only_writes_results(step, uses, script)) {
      turn = std::ssize(turns);
      turns.emplace_back();
    }
    for (const auto& [buffer, access] : uses) {
      last_used[buffer] = std::max(last_used[buffer], turn);
      if (writes(access)) last_written[buffer] = turn;
    }
    turns[turn].push_back(std::move(step));
  }
  steps.clear();
  for (std::vector<StagedStep>& turn : turns) std::ranges::move(turn, std::back_inserter(steps));
}

}  // namespace tessera::detail
