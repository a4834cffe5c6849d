#pragma once

#include "simulator/ptx/ops/lanes.hpp"

namespace simulator::ptx {

inline double least_normal(Type type) {
  if (type == f64) return std::numeric_limits<double>::min();
  return type.kind == f16.kind && type.bits == f16.bits ? 0x1p-14 : std::numeric_limits<float>::min();
}

/// What the modifiers `.ftz`, `.sat` and `.relu` do to floats of a type.
struct Adjustments {
  Adjustments(Line& line, Type type)
      : least(line.take("ftz") ? least_normal(type) : 0),
        saturates(line.take("sat")),
        drops_negatives(line.take("relu")) {}

  bool any() const { return least > 0 || saturates || drops_negatives; }
  double operand(double x) const { return std::abs(x) < least ? std::copysign(0.0, x) : x; }
  double result(double x) const {
    if (saturates) return x > 0 ? std::min(operand(x), 1.0) : 0;
    return drops_negatives && x <= 0 ? 0 : operand(x);
  }

  double least;  ///< Smaller magnitudes become zero.
  bool saturates;
  bool drops_negatives;
};

/// An instruction that applies `function` to `Count` floats of `type`, or to each half of packed ones. `function`
/// takes `float` for f32, and otherwise `double`, whose one extra rounding does not show in 16 bits.
template <std::size_t Count, class Function>
Instruction on_floats(Line& line, Type type, int flops, Function function) {
  const Adjustments adjust(line, type);
  const auto singles = [=](auto... x) { return bits_of(static_cast<float>(function(as_f32(x)...))); };
  const auto one_part = [=](auto... x) {
    if (type.bits == 32)
      return type.from_double(adjust.result(function(static_cast<float>(adjust.operand(as_f32(x)))...)));
    return type.from_double(adjust.result(function(adjust.operand(type.to_double(x))...)));
  };
  const auto all_parts = [=](auto... x) { return type.by_parts(one_part, x...); };
  Instruction instruction = type == f32 && !adjust.any() ? of_operands<Count>(line, type, singles)
                                                         : of_operands<Count>(line, type, all_parts);
  instruction.flops = flops * type.parts;
  return instruction;
}

}  // namespace simulator::ptx
