#pragma once

// The functions that the CUDA Driver API and HIP have in common, under their two names. Handles and addresses are
// `void*` here. A test checks each row against the vendors' headers.

#include "runtime/drivers/gpu/checker.hpp"
#include "runtime/drivers/shared_library.hpp"

// clang-format off
#define TESSERA_COMMON_SYMBOLS(X, PICK)                                                                                \
  X(init,             PICK(cuInit, hipInit),                               int(unsigned))                              \
  X(count_devices,    PICK(cuDeviceGetCount, hipGetDeviceCount),           int(int*))                                  \
  X(get_device,       PICK(cuDeviceGet, hipDeviceGet),                     int(int*, int))                             \
  X(get_bus_id,       PICK(cuDeviceGetPCIBusId, hipDeviceGetPCIBusId),     int(char*, int, int))                       \
  X(can_access_peer,  PICK(cuDeviceCanAccessPeer, hipDeviceCanAccessPeer), int(int*, int, int))                        \
  X(allocate,         PICK(cuMemAlloc_v2, hipMalloc),                      int(void**, std::size_t))                   \
  X(allocate_pinned,  PICK(cuMemHostAlloc, hipHostMalloc),                 int(void**, std::size_t, unsigned))         \
  X(allocate_managed, PICK(cuMemAllocManaged, hipMallocManaged),           int(void**, std::size_t, unsigned))         \
  X(free,             PICK(cuMemFree_v2, hipFree),                         int(void*))                                 \
  X(free_pinned,      PICK(cuMemFreeHost, hipHostFree),                    int(void*))                                 \
  X(set_bytes,        PICK(cuMemsetD8Async, hipMemsetD8Async),             int(void*, unsigned char, std::size_t, void*)) \
  X(load_module,      PICK(cuModuleLoadData, hipModuleLoadData),           int(void**, const void*))                   \
  X(unload_module,    PICK(cuModuleUnload, hipModuleUnload),               int(void*))                                 \
  X(get_function,     PICK(cuModuleGetFunction, hipModuleGetFunction),     int(void**, void*, const char*))            \
  X(launch,           PICK(cuLaunchKernel, hipModuleLaunchKernel),                                                     \
    int(void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*, void**, void**))           \
  X(create_stream,    PICK(cuStreamCreate, hipStreamCreateWithFlags),      int(void**, unsigned))                      \
  X(destroy_stream,   PICK(cuStreamDestroy_v2, hipStreamDestroy),          int(void*))                                 \
  X(query_stream,     PICK(cuStreamQuery, hipStreamQuery),                 int(void*))                                 \
  X(finish_stream,    PICK(cuStreamSynchronize, hipStreamSynchronize),     int(void*))                                 \
  X(wait_for_event,   PICK(cuStreamWaitEvent, hipStreamWaitEvent),         int(void*, void*, unsigned))                \
  X(create_event,     PICK(cuEventCreate, hipEventCreateWithFlags),        int(void**, unsigned))                      \
  X(record_event,     PICK(cuEventRecord, hipEventRecord),                 int(void*, void*))                          \
  X(finish_event,     PICK(cuEventSynchronize, hipEventSynchronize),       int(void*))                                 \
  X(destroy_event,    PICK(cuEventDestroy_v2, hipEventDestroy),            int(void*))
// clang-format on

#define TESSERA_CUDA_NAME(cuda, hip) cuda
#define TESSERA_HIP_NAME(cuda, hip) hip

namespace tessera::detail {

struct CommonSymbols {
  enum class Vendor : std::uint8_t { cuda, hip };
  CommonSymbols(const SharedLibrary& library, Vendor vendor)
      : declare_buffers{library.find_optional<DeclareBuffers>(declare_buffers_symbol), declare_buffers_symbol} {
#define TESSERA_LOAD_PICKED(...) TESSERA_LOAD_SYMBOL(__VA_ARGS__)
    if (vendor == Vendor::cuda) {
      TESSERA_COMMON_SYMBOLS(TESSERA_LOAD_PICKED, TESSERA_CUDA_NAME)
    } else {
      TESSERA_COMMON_SYMBOLS(TESSERA_LOAD_PICKED, TESSERA_HIP_NAME)
    }
#undef TESSERA_LOAD_PICKED
  }
  TESSERA_COMMON_SYMBOLS(TESSERA_DECLARE_SYMBOL, TESSERA_CUDA_NAME)
  Symbol<DeclareBuffers> declare_buffers;  ///< No vendor has it.

  // Constants that have the same values in both.
  static constexpr int out_of_memory = 2;
  static constexpr int not_ready = 600;
  static constexpr int peer_already_enabled = 704;
  static constexpr unsigned portable_and_mapped = 3;
  static constexpr unsigned attach_global = 1;
  static constexpr unsigned non_blocking = 1;
  static constexpr unsigned no_timing = 2;
};

}  // namespace tessera::detail
