#pragma once

#include "simulator/ptx/block.hpp"
#include "simulator/ptx/line.hpp"

namespace simulator::ptx {

/// Sets `result` to `function` of the `sources`, in each lane.
template <class Function, class... Sources>
Action lanewise(Reg result, Function function, Sources... sources) {
  return [=](Warp& warp, Mask lanes) {
    const Function own = function;  // The compiler cannot know that the stores leave the captured one alone.
    const auto run = [&](Bits* out, const auto*... in) {
      warp.for_each(lanes, [&](int lane) { out[lane] = own(in[lane]...); });
    };
    run(warp[result], warp[sources]...);
  };
}

/// An instruction whose first operand is `function` of the next `Count`, which have `type`.
template <std::size_t Count, class Function>
Instruction of_operands(Line& line, Type type, Function function) {
  return [&]<std::size_t... N>(std::index_sequence<N...>) -> Instruction {
    return {lanewise(line.reg(0), function, line.reg(N + 1, type)...)};
  }(std::make_index_sequence<Count>());
}

/// Has the instruction round as one of the modifiers `rn`, `rz`, `rm` and `rp` says, with an `i` or without.
Instruction with_rounding(std::string_view modifier, Instruction instruction);

/// What a comparison gives for each relation of its operands.
struct Comparison {
  bool if_less;
  bool if_equal;
  bool if_greater;
  bool if_nan;
};
Comparison take_comparison(Line& line, bool of_floats);

/// `setp`, for an instruction that stores a comparison of its operands 1 and 2.
Instruction with_predicate_logic(Line& line, const std::function<Action(Reg result)>& compare);

/// Lanes for each of which `of(lane)` is true.
template <class Of>
Mask lanes_where(Warp& warp, Mask among, const Of& of) {
  Mask found = 0;
  warp.for_each(among, [&](int lane) { found |= Mask{of(lane)} << lane; });
  return found;
}

inline Mask lanes_where(Warp& warp, Mask among, Predicate predicate) {
  return lanes_where(warp, among, [&](int lane) { return predicate.holds(warp[predicate.reg][lane]); });
}

}  // namespace simulator::ptx
