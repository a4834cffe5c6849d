#include "graph/evaluate.hpp"

namespace tessera::detail {
namespace {

using Word = std::uint64_t;

Word integer_power(DType type, Word base, Word exponent) {
  if (is_signed(type) && sign_extended(type, exponent) < 0)
    return base == all_ones(type) ? (exponent % 2 == 0 ? 1 : base) : base == 1 ? 1 : 0;
  Word result = 1;
  for (; exponent != 0; exponent /= 2, base *= base) result *= exponent % 2 == 0 ? 1 : base;
  return result;
}

/// The bits above the type's width are arbitrary.
Word on_integers(Fn fn, DType type, Word a, Word b) {
  const auto width = static_cast<Word>(bit_width(type));
  const int64_t x = sign_extended(type, a);
  const int64_t y = sign_extended(type, b);
  const bool negative = is_signed(type) && x < 0;
  const bool less = is_signed(type) ? x < y : a < b;
  switch (fn) {
    case Fn::abs: return negative ? -a : a;
    case Fn::negate: return -a;
    case Fn::sign: return negative ? ~Word{0} : a != 0 ? 1 : 0;
    case Fn::bit_not: return ~a;
    case Fn::popcount: return std::popcount(a);
    case Fn::leading_zeros: return width - std::bit_width(a);
    case Fn::add: return type == i1 ? a | b : a + b;
    case Fn::subtract: return a - b;
    case Fn::multiply: return a * b;
    case Fn::divide: return b == 0 ? ~Word{0} : !is_signed(type) ? a / b : y == -1 ? -a : x / y;
    case Fn::remainder: return b == 0 ? a : !is_signed(type) ? a % b : y == -1 ? 0 : x % y;
    case Fn::power: return integer_power(type, a, b);
    case Fn::maximum: return less ? b : a;
    case Fn::minimum: return less ? a : b;
    case Fn::bit_and: return a & b;
    case Fn::bit_or: return a | b;
    case Fn::bit_xor: return a ^ b;
    case Fn::shift_left: return b < width ? a << b : 0;
    case Fn::shift_right_logical: return b < width ? a >> b : 0;
    case Fn::shift_right_arithmetic: return x >> std::min(b, width - 1);
    default: return static_cast<Word>(info(fn).real(less ? -1 : a == b ? 0 : 1, 0));
  }
}

}  // namespace

Bits converted(Bits bits, DType from, DType to) {
  if (is_narrow_float(to) && from != f32) return converted(converted(bits, from, f32), f32, to);
  if (is_float(from)) return from_double(to, to_double(from, bits));
  if (to == f32)
    return std::bit_cast<std::uint32_t>(is_signed(from) ? static_cast<float>(sign_extended(from, bits))
                                                        : static_cast<float>(low_word(bits)));
  return is_signed(from) ? from_number(to, sign_extended(from, bits)) : from_number(to, low_word(bits));
}

Bits evaluate(Elementwise op, DType type, std::span<const Bits> operands) {
  const Bits a = operands.front();
  const Bits b = operands.back();
  if (op.fn == Fn::select) return a != 0 ? operands[1] : b;
  if (op.fn == Fn::bitcast) return a;
  if (op.fn == Fn::convert) return converted(a, type, op.to);
  if (!is_float(type)) return on_integers(op.fn, type, low_word(a), low_word(b)) & all_ones(type);
  if (op.fn == Fn::abs || op.fn == Fn::negate) return op.fn == Fn::abs ? a & ~sign_bit(type) : a ^ sign_bit(type);
  const double result = info(op.fn).real(to_double(type, a), to_double(type, b));
  return converted(std::bit_cast<Word>(result), f64, is_comparison(op.fn) ? i1 : type);
}

}  // namespace tessera::detail
