// Moves between registers, and conversions.

#include "simulator/ptx/ops/floats.hpp"

namespace simulator::ptx {
namespace {

using tessera::detail::Number;

Instruction move(Line& line) {
  const Type type = line.take_type();
  const Regs to = line.regs(0);
  const Regs from = line.regs(1, type);
  if (to.size() == 1 && from.size() == 1) return of_operands<1>(line, type, std::identity{});
  line.need(to.size() == 1 || from.size() == 1);
  const Type to_part{.bits = type.bits / static_cast<int>(to.size())};
  const Type from_part{.bits = type.bits / static_cast<int>(from.size())};
  return {[=](Warp& warp, Mask lanes) {
    warp.for_each(lanes, [&](int lane) {
      Bits whole = 0;
      for (std::size_t n = 0; n < from.size(); ++n)
        whole |= from_part.extend(warp[from[n]][lane]) << n * from_part.bits;
      for (std::size_t n = 0; n < to.size(); ++n) warp[to[n]][lane] = whole >> n * to_part.bits;
    });
  }};
}

Instruction select(Line& line) {
  return of_operands<3>(line, line.take_type(), [](Bits a, Bits b, Bits first) { return (first & 1) != 0 ? a : b; });
}

Instruction convert_address(Line& line) {
  const bool from_generic = line.take("to");
  const Address base = line.take_shared_space() ? window::shared : 0;
  line.need(line.take("u64"));
  return of_operands<1>(line, b32, [=](Bits address) { return from_generic ? address - base : address + base; });
}

Number value_of(Type integer, Bits bits) {
  return integer.is_signed() ? static_cast<Number>(static_cast<int64_t>(integer.extend(bits)))
                             : static_cast<Number>(integer.extend(bits));
}

Bits saturated(Type integer, Number value) {
  const Bits greatest = integer.is_signed() ? integer.mask() >> 1 : integer.mask();
  const Bits least = integer.is_signed() ? ~greatest : 0;
  if (value >= value_of(integer, greatest)) return greatest;
  if (value <= value_of(integer, least)) return least;
  return value < 0 ? static_cast<Bits>(static_cast<int64_t>(value)) : static_cast<Bits>(value);
}

Instruction between_integers(Line& line, Type to, Type from) {
  if (line.take("sat")) return of_operands<1>(line, from, [=](Bits x) { return saturated(to, value_of(from, x)); });
  return of_operands<1>(line, from, [=](Bits x) { return to.extend(from.extend(x)); });
}

Instruction from_integer(Line& line, Type to, Type from) {
  return of_operands<1>(line, from, [=](Bits x) {
    const Number value = value_of(from, x);
    if (to == f32) return bits_of(static_cast<float>(value));
    // A narrower float is rounded from a double whose last bit tells whether any were dropped.
    auto near = static_cast<double>(value);
    if (to != f64 && near != value && (bits_of(near) & 1) == 0)
      near = std::nextafter(near, near < value ? HUGE_VAL : -HUGE_VAL);
    return to.from_double(near);
  });
}

Instruction to_integer(Line& line, Type to, Type from) {
  const Adjustments adjust(line, from);
  const Bits of_nan = from == f64 || to.bits == 64 ? to.extend(Bits{1} << (to.bits - 1)) : 0;
  return of_operands<1>(line, from, [=](Bits bits) {
    const double x = adjust.operand(from.to_double(bits));
    return std::isnan(x) ? of_nan : saturated(to, std::nearbyint(x));
  });
}

Instruction between_floats(Line& line, Type to, Type from, bool to_whole) {
  const Adjustments adjust(line, f32);
  const auto one = [=](Bits bits) {
    const double x = adjust.operand(from.to_double(bits));
    return to.from_double(adjust.result(to_whole ? std::nearbyint(x) : x));
  };
  if (to.parts == 1) return of_operands<1>(line, from, one);
  return of_operands<2>(line, from, [=](Bits upper, Bits lower) { return one(upper) << 16 | one(lower); });
}

/// With `.rna`: to the nearest, ties away from zero.
Bits to_tf32(Bits single) {
  constexpr Bits dropped = 0x1FFF;
  return std::isnan(as_f32(single)) ? single : (single + dropped / 2 + 1) & ~dropped;
}

Instruction convert(Line& line) {
  const Type to = line.take_type();
  const Type from = line.take_type();
  if (to == tf32) {
    line.need(from == f32 && line.take("rna"));
    return of_operands<1>(line, from, to_tf32);
  }
  if (!to.is_float() && !from.is_float()) return between_integers(line, to, from);
  const std::string_view to_whole = line.take_one_of({"rni", "rzi", "rmi", "rpi"});
  const std::string_view rounding = to_whole.empty() ? line.take_one_of({"rn", "rz", "rm", "rp"}) : to_whole;
  if (!from.is_float()) return with_rounding(rounding, from_integer(line, to, from));
  if (!to.is_float()) return with_rounding(rounding, to_integer(line, to, from));
  return with_rounding(rounding, between_floats(line, to, from, !to_whole.empty()));
}

}  // namespace

Decoders conversion_ops() { return {{"cvt", convert}, {"cvta", convert_address}, {"mov", move}, {"selp", select}}; }

}  // namespace simulator::ptx
