// Arithmetic on floats. Approximate instructions give the exact result, and `mul` is never fused with `add`.

#include "simulator/ptx/ops/floats.hpp"

namespace simulator::ptx {
namespace {

/// As in `add.f32.f16`, where all operands but the last are `narrow`.
template <std::size_t Count, class Function>
Instruction mixed(Line& line, Type narrow, int flops, Function function) {
  const auto widened = [narrow](Bits bits) { return static_cast<float>(narrow.to_double(bits)); };
  Instruction instruction;
  if constexpr (Count == 2) {
    instruction = of_operands<2>(line, f32, [=](Bits a, Bits c) { return bits_of(function(widened(a), as_f32(c))); });
  } else if constexpr (Count == 3) {
    instruction = of_operands<3>(
        line, f32, [=](Bits a, Bits b, Bits c) { return bits_of(function(widened(a), widened(b), as_f32(c))); });
  }
  instruction.flops = flops;
  return instruction;
}

template <std::size_t Count, int Flops, class Function>
Instruction rounded(Line& line, Function function) {
  const std::string_view rounding = line.take_one_of({"rn", "rz", "rm", "rp"});
  const Type type = line.take_type();
  const bool is_mixed = Count > 1 && type == f32 && line.has_float_type() && line.module().target >= 100;
  if (is_mixed) return with_rounding(rounding, mixed<Count>(line, line.take_type(), Flops, function));
  return with_rounding(rounding, on_floats<Count>(line, type, Flops, function));
}

template <class Function>
Instruction approximate(Line& line, Function function) {
  line.need(line.take("approx"));
  return on_floats<1>(line, line.take_type(), 1, function);
}

/// The forms of f64 with `.approx.ftz` heed and give only the upper word.
template <class Function>
Instruction reciprocal(Line& line, Function function) {
  if (!line.take("approx") || !line.has("f64") || !line.take("ftz")) return rounded<1, 1>(line, function);
  constexpr Bits upper_word = ~Bits{0} << 32;
  return of_operands<1>(line, line.take_type(), [=](Bits bits) {
    const auto flushed = [](double x) { return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.0, x) : x; };
    return bits_of(flushed(function(flushed(as_f64(bits & upper_word))))) & upper_word;
  });
}

Instruction divide(Line& line) {
  line.take_one_of({"approx", "full"});
  return rounded<2, 1>(line, std::divides{});
}

Instruction square_root(Line& line) {
  line.take("approx");
  return rounded<1, 1>(line, [](auto x) { return std::sqrt(x); });
}

Instruction multiply_add(Line& line) {
  return rounded<3, 2>(line, [](auto a, auto b, auto c) { return std::fma(a, b, c); });
}

/// 0 is above -0. A NaN loses, unless the instruction has `.NaN`.
Instruction extreme(Line& line) {
  const bool is_max = line.name() == "max";
  const bool spreads_nan = line.take("NaN");
  const auto of_two = [=](auto a, auto b) {
    if (std::isnan(a) || std::isnan(b)) return std::isnan(a) == spreads_nan ? a : b;
    const bool is_less = a == b ? std::signbit(a) : a < b;
    return is_less == is_max ? b : a;
  };
  if (line.size() < 4) return on_floats<2>(line, line.take_type(), 1, of_two);
  return on_floats<3>(line, line.take_type(), 2, [=](auto a, auto b, auto c) { return of_two(of_two(a, b), c); });
}

Bits sign_bits(Type type) { return Bits{1} << (type.bits - 1) | Bits{1} << (type.bits * type.parts - 1); }

Instruction change_sign(Line& line) {
  const bool negates = line.name() == "neg";
  const Type type = line.take_type();
  if (line.has("ftz")) return on_floats<1>(line, type, 0, [=](auto x) { return negates ? -x : std::abs(x); });
  return of_operands<1>(line, type, [=, signs = sign_bits(type)](Bits x) { return negates ? x ^ signs : x & ~signs; });
}

Instruction copy_sign(Line& line) {
  const Type type = line.take_type();
  return of_operands<2>(line, type,
                        [signs = sign_bits(type)](Bits from, Bits x) { return (from & signs) | (x & ~signs); });
}

Instruction test_class(Line& line) {
  const std::string_view kind = line.take_one_of({"finite", "infinite", "number", "notanumber"});
  const Type type = line.take_type();
  line.need(!kind.empty());
  const bool if_nan = kind == "notanumber";
  const bool if_infinite = kind == "infinite" || kind == "number";
  const bool if_finite = kind == "finite" || kind == "number";
  return of_operands<1>(line, type, [=](Bits bits) -> Bits {
    const double x = type.to_double(bits);
    return std::isnan(x) ? if_nan : std::isinf(x) ? if_infinite : if_finite;
  });
}

/// Of the lowest parts of two floats.
auto comparer(Line& line, Type type) {
  const Comparison how = take_comparison(line, /*of_floats=*/true);
  return [=, adjust = Adjustments(line, type)](Bits first, Bits second) -> Bits {
    const double a = adjust.operand(type == f32 ? as_f32(first) : type.to_double(first));
    const double b = adjust.operand(type == f32 ? as_f32(second) : type.to_double(second));
    if (std::isunordered(a, b)) return how.if_nan;
    if (a == b) return how.if_equal;
    return a < b ? how.if_less : how.if_greater;
  };
}

/// True is 1 as a float, and all ones as an integer.
Instruction compare_to_number(Line& line) {
  const Type result = line.take_type();
  const Type type = line.take_type();
  const Bits truth = result.is_float() ? result.from_double(1) : ~Bits{0};
  const auto part = [=, holds = comparer(line, type)](Bits a, Bits b) { return holds(a, b) * truth; };
  return of_operands<2>(line, type, [=](Bits a, Bits b) { return type.by_parts(part, a, b); });
}

Instruction compare(Line& line) {
  const Type type = line.take_type();
  const auto holds = comparer(line, type);
  const Reg a = line.reg(1, type);
  const Reg b = line.reg(2, type);
  if (type.parts == 1) return with_predicate_logic(line, [&](Reg result) { return lanewise(result, holds, a, b); });
  const auto holds_above = [=](Bits first, Bits second) { return holds(first >> 16, second >> 16); };
  const Action lower = lanewise(line.reg(0), holds, a, b);
  const Action upper = lanewise(line.operand(0).second.value_or(special::sink), holds_above, a, b);
  return {[=](Warp& warp, Mask lanes) {
    lower(warp, lanes);
    upper(warp, lanes);
  }};
}

}  // namespace

Decoders float_ops() {
  return {{"abs", change_sign},
          {"add", [](Line& line) { return rounded<2, 1>(line, std::plus{}); }},
          {"copysign", copy_sign},
          {"cos", [](Line& line) { return approximate(line, [](auto x) { return std::cos(x); }); }},
          {"div", divide},
          {"ex2", [](Line& line) { return approximate(line, [](auto x) { return std::exp2(x); }); }},
          {"fma", multiply_add},
          {"lg2", [](Line& line) { return approximate(line, [](auto x) { return std::log2(x); }); }},
          {"mad", multiply_add},
          {"max", extreme},
          {"min", extreme},
          {"mul", [](Line& line) { return rounded<2, 1>(line, std::multiplies{}); }},
          {"neg", change_sign},
          {"rcp", [](Line& line) { return reciprocal(line, [](auto x) { return 1 / x; }); }},
          {"rsqrt", [](Line& line) { return reciprocal(line, [](double x) { return 1 / std::sqrt(x); }); }},
          {"set", compare_to_number},
          {"setp", compare},
          {"sin", [](Line& line) { return approximate(line, [](auto x) { return std::sin(x); }); }},
          {"sqrt", square_root},
          {"sub", [](Line& line) { return rounded<2, 1>(line, std::minus{}); }},
          {"tanh", [](Line& line) { return approximate(line, [](auto x) { return std::tanh(x); }); }},
          {"testp", test_class}};
}

}  // namespace simulator::ptx
