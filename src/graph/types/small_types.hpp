#pragma once

// Floats of 8 bits, which are held as their bits, and integers of 4, which are held in the byte of the same value.

#include <tessera/ir/declarations.hpp>
#include <tessera/ir/primitives.hpp>

namespace tessera::detail {

inline constexpr int packed_bits = 4;

/// One element in its stand-in.
Bits stand_in_bits(DType dtype, Bits bits);

/// The numbers that `held` stands for, in a type that can compute with them. Other types stay as they are.
Value computable(const Value& held, DType dtype);

/// The stand-in of the real numbers `x`, converted to `dtype`.
Value narrowed(const Value& x, DType dtype);

/// A function of operands of such a type, other than `select`, `convert` and `bitcast`.
Value apply_to_small(Fn fn, const Values& held, DType dtype);

}  // namespace tessera::detail
