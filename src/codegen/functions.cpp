#include "codegen/functions.hpp"

namespace tessera::detail {
namespace {

Reg zero_like(Reg x) { return x.code->constant(x.dtype, 0, x.lanes); }

Reg float_to_integer(Reg x, DType to) {
  Code& code = *x.code;
  const double limit = std::ldexp(1.0, bit_width(to) - (is_signed(to) ? 1 : 0));
  const Reg too_low = x <= (is_signed(to) ? -limit : 0.0);
  const Reg too_high = x >= limit;
  const Reg inside = code.cast(choose(too_low | too_high | differ(x, x), 0, x), to);
  return choose(too_high, low_word(identity(Reduction::min, to)),
                choose(too_low, low_word(identity(Reduction::max, to)), inside));
}

Reg convert(Reg x, DType to) {
  Code& code = *x.code;
  if (x.dtype == bf16) return code.bitcast(code.cast(code.bitcast(x, u16), u32) << 16, f32);
  if (to == bf16 && !code.rounds_to_bf16()) {
    const Reg bits = code.bitcast(x, u32);
    const Reg rounded = choose(differ(x, x), bits | 0x400000, bits + (((bits >> 16) & 1) + 0x7FFF));
    return code.bitcast(code.cast(rounded >> 16, u16), bf16);
  }
  if (to == i1) return differ(x, 0);
  if (x.dtype == i1) return choose(x, 1, code.constant(to, 0, x.lanes));
  return is_float(x.dtype) && !is_float(to) ? float_to_integer(x, to) : code.cast(x, to);
}

Reg integer_power(Reg base, Reg exponent) {
  Code& code = *base.code;
  const int64_t lanes = std::max(base.lanes, exponent.lanes);
  const Regs start{code.constant(base.dtype, 1, lanes), code.splat(base, lanes), code.splat(exponent, lanes)};
  const Reg power =
      code.loop(code.index(0), code.index(bit_width(base.dtype)), 1, start, [](Reg /*bit*/, const Regs& now) {
        return Regs{choose(same(now[2] & 1, 0), now[0], now[0] * now[1]), now[1] * now[1], now[2] >> 1};
      })[0];
  return is_signed(base.dtype) ? choose((exponent < 0) & differ(base, 1) & differ(base, -1), 0, power) : power;
}

Reg integer_division(Fn fn, Reg a, Reg b) {
  const Reg by_zero = same(b, 0);
  const Reg overflows = is_signed(a.dtype) ? same(a, low_word(sign_bit(a.dtype))) & same(b, -1) : by_zero;
  const Reg result = a.code->primitive(fn, a, choose(by_zero | overflows, 1, b));
  return fn == Fn::divide ? choose(by_zero, -1, result) : choose(by_zero, a, result);
}

Reg on_integers(Fn fn, Reg a, Reg b) {
  Code& code = *a.code;
  const int width = bit_width(a.dtype);
  if (a.dtype == i1 && is_comparison(fn)) return code.primitive(fn, convert(a, u8), convert(b, u8));
  const auto count = [&] { return code.bitcast(b, unsigned_of_width(width)); };
  switch (fn) {
    case Fn::abs: return is_signed(a.dtype) ? greater(a, zero_like(a) - a) : a;
    case Fn::negate: return zero_like(a) - a;
    case Fn::sign: return lesser(is_signed(a.dtype) ? greater(a, -1) : a, 1);
    case Fn::bit_not: return a ^ -1;
    case Fn::popcount:
    case Fn::leading_zeros: return code.primitive(fn, a);
    case Fn::add:
    case Fn::maximum: return code.primitive(a.dtype == i1 ? Fn::bit_or : fn, a, b);
    case Fn::multiply:
    case Fn::minimum: return code.primitive(a.dtype == i1 ? Fn::bit_and : fn, a, b);
    case Fn::divide:
    case Fn::remainder: return integer_division(fn, a, b);
    case Fn::power: return integer_power(a, b);
    case Fn::shift_left:
    case Fn::shift_right_logical: return choose(count() >= width, 0, code.primitive(fn, a, b & (width - 1)));
    case Fn::shift_right_arithmetic: return code.primitive(fn, a, code.bitcast(lesser(count(), width - 1), a.dtype));
    default: return code.primitive(fn, a, b);
  }
}

Reg on_floats(Fn fn, const Regs& arguments) {
  const Reg x = arguments[0];
  Code& code = *x.code;
  const auto one = [&] { return code.number(x.dtype, 1); };
  if (fn == Fn::abs || fn == Fn::negate || (fn >= Fn::floor && fn <= Fn::sqrt)) return code.primitive(fn, x);
  if (fn == Fn::sign) return choose(x > 0, 1, choose(x < 0, -1, x));
  if (fn == Fn::rsqrt) return one() / code.primitive(Fn::sqrt, x);
  if (fn == Fn::logistic) return one() / (on_floats(Fn::exp, {code.primitive(Fn::negate, x)}) + 1);
  const Reg fast = x.dtype == f32         ? emit_approximation(fn, arguments)
                   : code.has_quick_f64() ? emit_double_approximation(fn, x)
                                          : Reg{};
  if (fast) return fast;
  if (fn == Fn::maximum || fn == Fn::minimum) return code.extremum(fn, x, arguments[1]);
  if (info(fn).libm.empty()) return code.primitive(fn, x, arguments[1]);
  return code.call(formatted("{}{}", info(fn).libm, x.dtype == f32 ? "f" : ""), arguments);
}

}  // namespace

Reg Code::rough_exp(Reg x) { return on_floats(Fn::exp, {x}); }

Reg emit_function(Fn fn, const Regs& arguments, DType to) {
  const Reg a = arguments.front();
  if (fn == Fn::select) return a.code->select(a, arguments[1], arguments[2]);
  if (fn == Fn::bitcast) return a.code->bitcast(a, to);
  if (fn == Fn::convert) return convert(a, to);
  return is_float(a.dtype) ? on_floats(fn, arguments) : on_integers(fn, a, arguments.back());
}

Reg emit_combine(Reduction kind, Reg a, Reg b) {
  if (is_narrow_float(a.dtype)) return convert(emit_combine(kind, convert(a, f32), convert(b, f32)), a.dtype);
  if (!is_float(a.dtype) || a.code->has_quick_extrema(a.dtype) || kind == Reduction::sum || kind == Reduction::product)
    return emit_function(combiner(kind), {a, b}, a.dtype);
  // The comparison keeps a NaN in `a`. One in `b` sets all bits, which is a NaN too.
  const DType word = unsigned_of_width(bit_width(a.dtype));
  const Reg better = a.code->bitcast(choose(kind == Reduction::max ? b > a : b < a, b, a), word);
  return a.code->bitcast(better | choose(differ(b, b), -1, zero_like(better)), a.dtype);
}

}  // namespace tessera::detail
