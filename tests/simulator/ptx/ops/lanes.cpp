#include "simulator/ptx/ops/lanes.hpp"

#include <cfenv>

namespace simulator::ptx {

Instruction with_rounding(std::string_view modifier, Instruction instruction) {
  if (modifier.empty() || modifier[1] == 'n') return instruction;
  const int mode = modifier[1] == 'z' ? FE_TOWARDZERO : modifier[1] == 'm' ? FE_DOWNWARD : FE_UPWARD;
  instruction.run = [mode, run = std::move(instruction.run)](Warp& warp, Mask lanes) {
    std::fesetround(mode);
    run(warp, lanes);
    std::fesetround(FE_TONEAREST);
  };
  return instruction;
}

Comparison take_comparison(Line& line, bool of_floats) {
  struct Row {
    std::string_view name;
    Comparison comparison;
    bool is_for_integers;
    bool is_for_floats;
  };
  // clang-format off
  static constexpr std::array<Row, 18> rows{{
      //      less   equal  greater NaN     integers floats
      {"eq",  {false, true,  false, false}, true,  true},  {"equ", {false, true,  false, true}, false, true},
      {"ne",  {true,  false, true,  false}, true,  true},  {"neu", {true,  false, true,  true}, false, true},
      {"lt",  {true,  false, false, false}, true,  true},  {"ltu", {true,  false, false, true}, false, true},
      {"le",  {true,  true,  false, false}, true,  true},  {"leu", {true,  true,  false, true}, false, true},
      {"gt",  {false, false, true,  false}, true,  true},  {"gtu", {false, false, true,  true}, false, true},
      {"ge",  {false, true,  true,  false}, true,  true},  {"geu", {false, true,  true,  true}, false, true},
      {"num", {true,  true,  true,  false}, false, true},  {"nan", {false, false, false, true}, false, true},
      {"lo",  {true,  false, false, false}, true,  false}, {"ls",  {true,  true,  false, false}, true, false},
      {"hi",  {false, false, true,  false}, true,  false}, {"hs",  {false, true,  true,  false}, true, false}}};
  // clang-format on
  for (const Row& row : rows) {
    if ((of_floats ? row.is_for_floats : row.is_for_integers) && line.take(row.name)) return row.comparison;
  }
  line.need(false);
  return {};
}

Instruction with_predicate_logic(Line& line, const std::function<Action(Reg)>& compare) {
  const std::string_view logic = line.take_one_of({"and", "or", "xor"});
  const std::optional<Reg> opposite = line.operand(0).second;
  if (logic.empty() && !opposite) return {compare(line.reg(0))};

  const Reg outcome = line.kernel().new_register();
  const Predicate third = logic.empty() ? Predicate{line.kernel().literal(0)} : line.predicate(3);
  const auto join = [logic](Bits a, Bits b) {
    if (logic == "and") return a & b;
    return logic == "xor" ? a ^ b : a | b;
  };
  return {[=, first = compare(outcome), result = line.reg(0)](Warp& warp, Mask lanes) {
    first(warp, lanes);
    warp.for_each(lanes, [&](int lane) {
      const Bits with = third.holds(warp[third.reg][lane]) ? 1 : 0;
      warp[result][lane] = join(warp[outcome][lane], with);
      warp[opposite.value_or(special::sink)][lane] = join(~warp[outcome][lane], with);
    });
  }};
}

}  // namespace simulator::ptx
