#pragma once

#include "image/script.hpp"

namespace tessera::detail {

/// One line, such as `kernel0: add f32[4]  reads b0 b1  writes b2  at model.py:3:8`.
inline std::string step_text(const Step& step, const BufferUses& uses) {
  std::string text = step.label;
  for (const auto& [verb, does] : {std::pair("reads", &reads), std::pair("writes", &writes)}) {
    std::string names;
    for (const auto& [buffer, access] : uses) names += does(access) ? formatted(" b{}", buffer) : "";
    if (!names.empty()) text += formatted("  {}{}", verb, names);
  }
  if (step.stream == StepStream::transfer) text += "  on the transfer stream";
  if (!step.waits.empty()) text += "  after step " + separated(step.waits, ", ");
  if (!step.locations.empty()) text += "  at " + separated(step.locations, ", ");
  return text;
}

/// The steps of a block, numbered, with those of inner blocks indented.
inline std::string block_text(const Script& script, int64_t block, const std::string& indent) {
  std::string text;
  for (int64_t number = 0; const Step& step : script.blocks[block]) {
    text += formatted("{}{}. {}\n", indent, number++, step_text(step, uses_of(step)));
    for (const int64_t inner : blocks_of(step))
      text += indent + "{\n" + block_text(script, inner, indent + "  ") + indent + "}\n";
  }
  return text;
}

}  // namespace tessera::detail
