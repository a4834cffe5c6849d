#pragma once

#include <tessera/core/dims.hpp>
#include <tessera/core/dtype.hpp>

namespace tessera::detail {

/// Floats that may be unaligned. Strides are in elements.
template <class Byte>
struct FloatBlock {
  Byte* data;
  DType dtype;
  Dims strides;
};

/// Copies a block of `shape`, and rounds each element to the nearest.
void convert_floats(const Dims& shape, const FloatBlock<std::byte>& to, const FloatBlock<const std::byte>& from);

}  // namespace tessera::detail
