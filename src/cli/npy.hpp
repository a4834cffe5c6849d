#pragma once

#include <tessera/runtime/array.hpp>

namespace tessera::cli {

/// An array in the machine's byte order.
struct HostArray {
  TensorType type;
  Dims strides;
  std::string bytes;

  HostView view() const { return {bytes.data(), type, strides}; }
};

/// Reads versions 1 to 3, in either order and byte order. bf16 is `V2`.
HostArray parse_npy(std::string bytes);

/// What comes before the row-major data in a file.
std::string npy_header(const TensorType& type);

}  // namespace tessera::cli
