#pragma once

#include <tessera/ir/draft.hpp>

namespace tessera::detail {

/// The product, summed in f32 if its type is f16 or bf16.
Value wide_dot(Dot op, const Value& lhs, const Value& rhs);

/// A convolution whose result has `shape`, as views and products. They multiply no element by a zero that the
/// convolution does not have, since that would turn an infinity into a NaN.
Value expand_convolution(const Convolution& op, const Values& operands, const Dims& shape);

}  // namespace tessera::detail
