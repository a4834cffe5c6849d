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

/// Reads versions 1 to 3, in either order and byte order. bf16 is `V2`, and f8E4M3FN is `V1`.
HostArray parse_npy(Contents file);

/// That of the file for an array of `type`: a 4-bit integer gets a byte.
TensorType saved_type(const TensorType& type);

/// NumPy saves `V1` for any type of one byte or less that it does not know. This takes that as `wanted`, or its
/// `saved_type`, and refuses bytes that are too large for 4 bits. Other arrays stay as they are.
HostArray read_as(HostArray array, DType wanted);

/// What comes before the row-major data in a file.
std::string npy_header(const TensorType& type);

}  // namespace tessera::cli
