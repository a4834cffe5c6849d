#pragma once

#include "kernel/stage.hpp"

namespace tessera::detail {

/// The type in which a matrix unit can take both operands of a product, with no change to their values unless the
/// product is rough: bf16, f16, i8, or f32 for TF32.
std::optional<DType> matrix_type_of(const Stage& product, MatrixUnit unit);

/// An operand in that type, without the conversions that had widened it.
Ref narrowed(ExprBuilder& builder, Ref operand, DType dtype);

/// Whether the unit can read a matrix whose lines run across the sum.
inline bool reads_across(MatrixUnit unit, DType dtype) { return unit != MatrixUnit::mfma && is_narrow_float(dtype); }

}  // namespace tessera::detail
