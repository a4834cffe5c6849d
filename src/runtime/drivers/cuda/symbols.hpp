#pragma once

// The CUDA Driver API beyond what HIP shares, and cuBLASLt. A test checks each row against NVIDIA's headers.

#include "runtime/drivers/shared_library.hpp"

// clang-format off
#define TESSERA_CUDA_SYMBOLS(X)                                                                        \
  X(error_name,        cuGetErrorName,               int(int, const char**))                           \
  X(driver_version,    cuDriverGetVersion,           int(int*))                                        \
  X(get_attribute,     cuDeviceGetAttribute,         int(int*, int, int))                              \
  X(retain_context,    cuDevicePrimaryCtxRetain,     int(void**, int))                                 \
  X(release_context,   cuDevicePrimaryCtxRelease_v2, int(int))                                         \
  X(push_context,      cuCtxPushCurrent_v2,          int(void*))                                       \
  X(pop_context,       cuCtxPopCurrent_v2,           int(void**))                                      \
  X(context_device,    cuCtxGetDevice,               int(int*))                                        \
  X(enable_peer,       cuCtxEnablePeerAccess,        int(void*, unsigned))                             \
  X(copy,              cuMemcpyAsync,                int(void*, const void*, std::size_t, void*))      \
  X(set_kernel_attribute, cuFuncSetAttribute,        int(void*, int, int))                             \
  X(launch_with,       cuLaunchKernelEx,             int(const void*, void*, void**, void**))          \
  X(begin_capture,     cuStreamBeginCapture_v2,      int(void*, int))                                  \
  X(end_capture,       cuStreamEndCapture,           int(void*, void**))                               \
  X(destroy_graph,     cuGraphDestroy,               int(void*))                                       \
  X(instantiate_graph, cuGraphInstantiateWithFlags,  int(void**, void*, unsigned long long))           \
  X(update_instance,   cuGraphExecUpdate_v2,         int(void*, void*, void*))                         \
  X(launch_instance,   cuGraphLaunch,                int(void*, void*))                                \
  X(destroy_instance,  cuGraphExecDestroy,           int(void*))

#define TESSERA_BLAS_SYMBOLS(X)                                                                                    \
  X(create,          cublasLtCreate,                   int(void**))                                                \
  X(destroy,         cublasLtDestroy,                  int(void*))                                                 \
  X(create_product,  cublasLtMatmulDescCreate,         int(void**, int, int))                                      \
  X(set_product,     cublasLtMatmulDescSetAttribute,   int(void*, int, const void*, std::size_t))                  \
  X(destroy_product, cublasLtMatmulDescDestroy,        int(void*))                                                 \
  X(create_layout,   cublasLtMatrixLayoutCreate,       int(void**, int, std::uint64_t, std::uint64_t, std::int64_t)) \
  X(set_layout,      cublasLtMatrixLayoutSetAttribute, int(void*, int, const void*, std::size_t))                  \
  X(destroy_layout,  cublasLtMatrixLayoutDestroy,      int(void*))                                                 \
  X(create_wishes,   cublasLtMatmulPreferenceCreate,   int(void**))                                                \
  X(set_wish,        cublasLtMatmulPreferenceSetAttribute, int(void*, int, const void*, std::size_t))              \
  X(destroy_wishes,  cublasLtMatmulPreferenceDestroy,  int(void*))                                                 \
  X(choose,          cublasLtMatmulAlgoGetHeuristic,                                                               \
    int(void*, void*, void*, void*, void*, void*, void*, int, void*, int*))                                        \
  X(multiply,        cublasLtMatmul,                                                                               \
    int(void*, void*, const void*, const void*, void*, const void*, void*, const void*, const void*, void*, void*, \
        void*, const void*, void*, std::size_t, void*))
// clang-format on

namespace tessera::detail {

TESSERA_SYMBOLS(CudaSymbols, TESSERA_CUDA_SYMBOLS);
TESSERA_SYMBOLS(BlasSymbols, TESSERA_BLAS_SYMBOLS);

namespace cuda {

inline constexpr int major_version = 75;
inline constexpr int minor_version = 76;
inline constexpr int most_dynamic_shared_bytes = 8;
inline constexpr int relaxed_capture = 2;
inline constexpr int update_failure = 910;
inline constexpr int capture_invalidated = 901;
inline constexpr std::size_t update_result_bytes = 24;
/// What a driver says of a cubin: that it is of a later toolkit, in any of three ways, or for another GPU.
inline constexpr std::array cubin_refusals{200, 300, 222, 209};

/// CUDA 12.3, whose graphs have edges along which a kernel may start early.
inline constexpr int first_with_overlaps_in_graphs = 12030;
inline constexpr int programmatic_serialization = 6;

struct LaunchAttribute {
  int which;
  alignas(void*) std::array<int, 16> value;
};

struct LaunchSettings {
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned shared_bytes;
  void* stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

}  // namespace cuda

namespace blas {

inline constexpr int not_supported = 15;
inline constexpr int real_32f = 0;
inline constexpr int real_64f = 1;
inline constexpr int real_16f = 2;
inline constexpr int real_16bf = 14;
inline constexpr int real_8i = 3;
inline constexpr int real_32i = 10;
inline constexpr int compute_32f = 68;
inline constexpr int compute_64f = 70;
inline constexpr int compute_32i = 72;
inline constexpr int compute_tf32 = 77;
inline constexpr int transpose_a = 3;
inline constexpr int transpose_b = 4;
inline constexpr int epilogue = 7;
inline constexpr int bias_pointer = 8;
inline constexpr std::uint32_t with_nothing = 1;  ///< Any other epilogue is a sum of the next three.
inline constexpr std::uint32_t with_relu = 2;
inline constexpr std::uint32_t with_bias = 4;
inline constexpr std::uint32_t with_gelu = 32;
inline constexpr int batch_count = 5;
inline constexpr int batch_stride = 6;
inline constexpr int most_workspace = 1;
inline constexpr int reduction_schemes = 3;
inline constexpr std::uint32_t reduce_in_compute_type = 2;
inline constexpr int alignment_of_a = 5;  ///< Those of B, C and D follow.

/// An algorithm that the library has chosen.
struct Choice {
  std::array<std::uint64_t, 8> algorithm;
  std::size_t workspace_bytes;
  int status;
  float waves;
  std::array<int, 4> reserved;
};

}  // namespace blas
}  // namespace tessera::detail
