#pragma once

#include "pjrt/entry.hpp"

namespace tessera::pjrt {

/// A token is `i1[0]`. Throws Unsupported for the element types that Tessera lacks.
TensorType type_of(PJRT_Buffer_Type element, const std::int64_t* dims, std::size_t rank);
PJRT_Buffer_Type element_of(DType dtype);
/// XLA's `PrimitiveType`, whose numbers are others.
std::int64_t hlo_element_of(DType dtype);

inline bool is_half_byte(PJRT_Buffer_Type element) {
  return element == PJRT_Buffer_Type_S4 || element == PJRT_Buffer_Type_U4;
}
/// The host has a byte for each 4-bit integer.
TensorType host_type(const TensorType& type);

/// Row-major if `given` is null.
Layout layout_of(const PJRT_Buffer_MemoryLayout* given, const TensorType& type);

}  // namespace tessera::pjrt
