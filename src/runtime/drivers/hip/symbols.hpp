#pragma once

// HIP beyond what CUDA shares. A test checks each row against AMD's headers.

#include "runtime/drivers/shared_library.hpp"

// clang-format off
#define TESSERA_HIP_SYMBOLS(X)                                                                 \
  X(error_name,     hipGetErrorName,           const char*(int))                               \
  X(current_device, hipGetDevice,              int(int*))                                      \
  X(set_device,     hipSetDevice,              int(int))                                       \
  X(get_properties, hipGetDeviceProperties,    int(void*, int))                                \
  X(enable_peer,    hipDeviceEnablePeerAccess, int(int, unsigned))                             \
  X(copy,           hipMemcpyAsync,            int(void*, const void*, std::size_t, int, void*))
// clang-format on

namespace tessera::detail {

TESSERA_SYMBOLS(HipSymbols, TESSERA_HIP_SYMBOLS);

namespace hip {

inline constexpr int any_direction = 4;
inline constexpr std::size_t properties_bytes = 8192;  ///< More than any version's `hipDeviceProp_t` has.

}  // namespace hip
}  // namespace tessera::detail
