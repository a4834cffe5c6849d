#pragma once

#include "codegen/code.hpp"

namespace tessera::detail {

/// The code of an elementwise function whose result is of `to`. It agrees with `evaluate`.
Reg emit_function(Fn fn, const Regs& arguments, DType to);

/// One step of a plain reduction. Unlike `maximum` and `minimum`, it may take either of two zeros.
Reg emit_combine(Reduction kind, Reg a, Reg b);

/// A function of f32 in vector instructions, if there is such code for it.
Reg emit_approximation(Fn fn, const Regs& arguments);

/// Likewise of f64.
Reg emit_double_approximation(Fn fn, Reg x);

/// `exp(minimum(x, 0))` of f32, in fewer instructions than an exponential that may overflow.
Reg emit_exp_up_to_one(Reg x);

}  // namespace tessera::detail
