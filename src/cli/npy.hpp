#pragma once

#include <tessera/runtime/array.hpp>

namespace tessera::cli {

/// Bytes, and what keeps them in memory.
struct Contents {
  std::string_view bytes;
  std::shared_ptr<const void> owner;

  static Contents of(std::string bytes) {
    const auto owner = std::make_shared<const std::string>(std::move(bytes));
    return {*owner, owner};
  }
};

/// An array in the machine's byte order.
struct HostArray {
  TensorType type;
  Dims strides;
  Contents data;

  HostView view() const { return {static_cast<const void*>(data.bytes.data()), type, strides}; }
};

/// Reads versions 1 to 3, in either order and byte order. bf16 is `V2`.
HostArray parse_npy(Contents file);

/// What comes before the row-major data in a file.
std::string npy_header(const TensorType& type);

}  // namespace tessera::cli
