#pragma once

// What the approximations of f32 and of f64 share.

#include <tessera/ir/special.hpp>

#include "codegen/code.hpp"

namespace tessera::detail {

inline Reg mad(Reg a, RegOrNumber b, RegOrNumber c) { return a.code->multiply_add(a, b.beside(a), c.beside(a)); }
inline Reg magnitude(Reg x) { return x.code->primitive(Fn::abs, x); }

/// `coefficients` go from the highest power down.
inline Reg polynomial(Reg x, const std::vector<double>& coefficients) {
  Reg total = x.code->number(x.dtype, coefficients.front(), x.lanes);
  for (const double coefficient : std::span(coefficients).subspan(1)) total = mad(total, x, coefficient);
  return total;
}

/// Keeps NaN.
inline Reg clamped(Reg x, double bound) {
  const Reg below = choose(x > bound, bound, x);
  return choose(below < -bound, -bound, below);
}

/// `fast` in the lanes that are `inside` its domain. The C library is called only if some are not.
inline Reg or_library(Fn fn, const Regs& arguments, Reg inside, Reg fast) {
  Code& code = *fast.code;
  Reg domain = inside;
  while (domain.lanes > 1)
    domain = domain.lanes == 2 ? code.lane(domain, 0) & code.lane(domain, 1)
                               : code.shuffle(domain, domain, sequence(domain.lanes / 2)) &
                                     code.shuffle(domain, domain, sequence(domain.lanes / 2, domain.lanes / 2));
  return code.branch(domain ^ 1, {fast}, [&] {
    return Regs{
        choose(inside, fast, code.call(formatted("{}{}", info(fn).libm, fast.dtype == f32 ? "f" : ""), arguments))};
  })[0];
}

}  // namespace tessera::detail
