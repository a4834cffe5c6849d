// Arithmetic on integers, and logic.

#include "simulator/ptx/ops/lanes.hpp"

namespace simulator::ptx {
namespace {

using Wide = unsigned __int128;

/// One whose function takes the type and `Count` operands.
template <std::size_t Count, auto Function>
Instruction typed(Line& line) {
  const Type type = line.take_type();
  line.need(!type.is_float() && type.parts == 1);
  return of_operands<Count>(line, type, [type](auto... operands) { return Bits{Function(type, operands...)}; });
}

Bits high_product(Type type, Bits a, Bits b) {
  const auto widen = [&](Bits x) {
    return type.is_signed() ? static_cast<Wide>(static_cast<int64_t>(type.extend(x))) : Wide{type.extend(x)};
  };
  return static_cast<Bits>(widen(a) * widen(b) >> type.bits);
}

/// Adds the two `terms` of the operands `sources`, taking or leaving a carry as the instruction says. With `borrows`,
/// it subtracts the second.
template <class Terms>
Instruction with_carry(Line& line, Type type, bool borrows, Reg third, Terms terms) {
  const bool takes = line.name().ends_with('c');
  const bool leaves = line.take("cc");
  return {[=, result = line.reg(0), a = line.reg(1), b = line.reg(2)](Warp& warp, Mask lanes) {
    warp.for_each(lanes, [&](int lane) {
      const auto [first, second] = terms(warp[a][lane], warp[b][lane], warp[third][lane]);
      const Wide rest = Wide{second & type.mask()} + (takes ? warp[special::carry][lane] : 0);
      const Wide total = borrows ? (first & type.mask()) - rest : (first & type.mask()) + rest;
      warp[result][lane] = static_cast<Bits>(total);
      if (leaves) warp[special::carry][lane] = static_cast<Bits>(total >> type.bits) & 1;
    });
  }};
}

Instruction add_or_subtract(Line& line) {
  const bool subtracts = line.name().starts_with("sub");
  const Type type = line.take_type();
  if (line.name().ends_with('c') || line.has("cc"))
    return with_carry(line, type, subtracts, special::sink, [](Bits a, Bits b, Bits /*c*/) { return std::pair(a, b); });
  if (type.parts > 1 && !subtracts)
    return of_operands<2>(line, type, [type](Bits a, Bits b) { return type.by_parts(std::plus<Bits>{}, a, b); });
  line.need(type.parts == 1);
  if (subtracts) return of_operands<2>(line, type, std::minus<Bits>{});
  return of_operands<2>(line, type, std::plus<Bits>{});
}

Instruction multiply(Line& line) {
  const std::string_view part = line.take_one_of({"lo", "hi", "wide"});
  const Type type = line.take_type();
  line.need(!part.empty());
  const Reg addend = line.name() == "mul" ? line.kernel().literal(0) : line.reg(3);
  const auto plus_addend = [&](auto product) -> Instruction {
    const auto sum = [product](Bits a, Bits b, Bits c) { return product(a, b) + c; };
    if (line.name() != "madc" && !line.has("cc")) return {lanewise(line.reg(0), sum, line.reg(1), line.reg(2), addend)};
    return with_carry(line, type, false, addend,
                      [product](Bits a, Bits b, Bits c) { return std::pair(product(a, b), c); });
  };
  if (part == "lo") return plus_addend(std::multiplies<Bits>{});
  if (part == "hi") return plus_addend([type](Bits a, Bits b) { return high_product(type, a, b); });
  return plus_addend([type](Bits a, Bits b) { return type.extend(a) * type.extend(b); });
}

/// PTX leaves a division by zero to the processor.
Bits quotient(Type type, Bits a, Bits b) {
  a = type.extend(a);
  b = type.extend(b);
  if (b == 0) return ~Bits{0};
  if (!type.is_signed()) return a / b;
  return b == ~Bits{0} ? -a : static_cast<Bits>(static_cast<int64_t>(a) / static_cast<int64_t>(b));
}

Bits remainder(Type type, Bits a, Bits b) { return a - quotient(type, a, b) * b; }
Bits magnitude(Type type, Bits a) { return type.is_less(a, 0) ? -a : a; }
Bits negated(Type /*type*/, Bits a) { return -a; }
Bits both(Type /*type*/, Bits a, Bits b) { return a & b; }
Bits either(Type /*type*/, Bits a, Bits b) { return a | b; }
Bits differing(Type /*type*/, Bits a, Bits b) { return a ^ b; }
Bits inverted(Type /*type*/, Bits a) { return ~a; }
Bits set_bits(Type type, Bits a) { return std::popcount(a & type.mask()); }
Bits leading_zeros(Type type, Bits a) { return type.bits - std::bit_width(a & type.mask()); }
Bits reversed(Type type, Bits a) {
  Bits result = 0;
  for (int bit = 0; bit < type.bits; ++bit) result = result << 1 | (a >> bit & 1);
  return result;
}

Bits shifted_left(Type /*type*/, Bits a, Bits count) { return u32.extend(count) < 64 ? a << u32.extend(count) : 0; }
Bits shifted_right(Type type, Bits a, Bits count) {
  count = u32.extend(count);
  if (type.is_signed()) return static_cast<int64_t>(type.extend(a)) >> std::min<Bits>(count, 63);
  return count < 64 ? type.extend(a) >> count : 0;
}

Bits low_bits(Bits count) { return count < 64 ? (Bits{1} << count) - 1 : ~Bits{0}; }

Bits extracted_field(Type type, Bits a, Bits start, Bits length) {
  length &= 0xFF;
  const Bits field = shifted_right(type, a, start & 0xFF);
  const bool is_negative = type.is_signed() && length > 0 && (field >> std::min<Bits>(length - 1, 63) & 1) != 0;
  return is_negative ? field | ~low_bits(length) : field & low_bits(length);
}

Bits inserted_field(Type type, Bits field, Bits into, Bits start, Bits length) {
  const Bits mask = shifted_left(type, low_bits(length & 0xFF), start & 0xFF);
  return (into & ~mask) | (shifted_left(type, field, start & 0xFF) & mask);
}

/// Each hexadecimal digit of `selectors` picks a byte of the two words, or with its high bit that byte's sign.
Bits permuted(Type /*type*/, Bits low, Bits high, Bits selectors) {
  const Bits bytes = high << 32 | u32.extend(low);
  Bits result = 0;
  for (int n = 0; n < 4; ++n, selectors >>= 4) {
    const Bits byte = bytes >> 8 * (selectors & 7) & 0xFF;
    result |= ((selectors & 8) == 0 ? byte : (byte >> 7) * 0xFF) << 8 * n;
  }
  return result;
}

Bits by_table(Type /*type*/, Bits a, Bits b, Bits c, Bits table) {
  Bits result = 0;
  for (int row = 0; row < 8; ++row) {
    if ((table >> row & 1) != 0)
      result |= ((row & 4) != 0 ? a : ~a) & ((row & 2) != 0 ? b : ~b) & ((row & 1) != 0 ? c : ~c);
  }
  return result;
}

Instruction extreme(Line& line) {
  const bool is_max = line.name() == "max";
  const bool drops_negatives = line.take("relu");
  const Type type = line.take_type();
  const auto part = [=](Bits a, Bits b) {
    const Bits chosen = type.is_less(a, b) == is_max ? b : a;
    return drops_negatives && type.is_less(chosen, 0) ? 0 : chosen;
  };
  return of_operands<2>(line, type, [=](Bits a, Bits b) { return type.by_parts(part, a, b); });
}

Instruction funnel_shift(Line& line) {
  const bool to_left = line.take("l");
  const bool wraps = line.take("wrap");
  line.need((to_left || line.take("r")) && (wraps || line.take("clamp")) && line.take("b32"));
  return of_operands<3>(line, b32, [=](Bits low, Bits high, Bits count) {
    count = wraps ? count & 31 : std::min<Bits>(u32.extend(count), 32);
    return (high << 32 | u32.extend(low)) >> (to_left ? 32 - count : count);
  });
}

Instruction find_highest_bit(Line& line) {
  const bool from_top = line.take("shiftamt");
  const Type type = line.take_type();
  return of_operands<1>(line, type, [=](Bits a) -> Bits {
    const int width = static_cast<int>(std::bit_width((type.is_less(a, 0) ? ~a : a) & type.mask()));
    return width == 0 ? ~Bits{0} : from_top ? type.bits - width : width - 1;
  });
}

Instruction dot_of_bytes(Line& line) {
  const Type first{line.take_type().kind, 8};
  const Type second{line.take_type().kind, 8};
  return of_operands<3>(line, b32, [=](Bits a, Bits b, Bits sum) {
    for (int shift = 0; shift < 32; shift += 8) sum += first.extend(a >> shift) * second.extend(b >> shift);
    return sum;
  });
}

Instruction compare(Line& line) {
  const Comparison how = take_comparison(line, /*of_floats=*/false);
  const Type type = line.take_type();
  const auto holds = [=](Bits a, Bits b) -> Bits {
    if (type.is_less(a, b)) return how.if_less;
    return type.is_less(b, a) ? how.if_greater : how.if_equal;
  };
  return with_predicate_logic(line, [&](Reg result) { return lanewise(result, holds, line.reg(1), line.reg(2)); });
}

}  // namespace

Decoders integer_ops() {
  return {{"abs", typed<1, magnitude>},
          {"add", add_or_subtract},
          {"addc", add_or_subtract},
          {"and", typed<2, both>},
          {"bfe", typed<3, extracted_field>},
          {"bfi", typed<4, inserted_field>},
          {"bfind", find_highest_bit},
          {"brev", typed<1, reversed>},
          {"clz", typed<1, leading_zeros>},
          {"div", typed<2, quotient>},
          {"dp4a", dot_of_bytes},
          {"lop3", typed<4, by_table>},
          {"mad", multiply},
          {"madc", multiply},
          {"max", extreme},
          {"min", extreme},
          {"mul", multiply},
          {"neg", typed<1, negated>},
          {"not", typed<1, inverted>},
          {"or", typed<2, either>},
          {"popc", typed<1, set_bits>},
          {"prmt", typed<3, permuted>},
          {"rem", typed<2, remainder>},
          {"setp", compare},
          {"shf", funnel_shift},
          {"shl", typed<2, shifted_left>},
          {"shr", typed<2, shifted_right>},
          {"sub", add_or_subtract},
          {"subc", add_or_subtract},
          {"xor", typed<2, differing>}};
}

}  // namespace simulator::ptx
