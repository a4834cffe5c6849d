#pragma once

#include <span>

#include <tessera/ir/ops/elementwise.hpp>

namespace tessera::detail {

/// The value of `op` on elements. `type` is that of its last operand. Kernels must agree with this.
Bits evaluate(Elementwise op, DType type, std::span<const Bits> operands);

Bits converted(Bits bits, DType from, DType to);

}  // namespace tessera::detail
