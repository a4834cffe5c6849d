#pragma once

// OpenCL 2.1. A test checks each row against Khronos's headers.

#include "runtime/drivers/shared_library.hpp"

// clang-format off
#define TESSERA_OPENCL_SYMBOLS(X)                                                                                     \
  X(get_platforms,   clGetPlatformIDs,          int(unsigned, void**, unsigned*))                                     \
  X(get_devices,     clGetDeviceIDs,            int(void*, std::uint64_t, unsigned, void**, unsigned*))               \
  X(device_info,     clGetDeviceInfo,           int(void*, unsigned, std::size_t, void*, std::size_t*))               \
  X(create_context,  clCreateContext,           void*(const void*, unsigned, void* const*, void*, void*, int*))       \
  X(context_info,    clGetContextInfo,          int(void*, unsigned, std::size_t, void*, std::size_t*))               \
  X(retain_context,  clRetainContext,           int(void*))                                                           \
  X(release_context, clReleaseContext,          int(void*))                                                           \
  X(create_queue,    clCreateCommandQueueWithProperties, void*(void*, void*, const void*, int*))                      \
  X(retain_queue,    clRetainCommandQueue,      int(void*))                                                           \
  X(release_queue,   clReleaseCommandQueue,     int(void*))                                                           \
  X(allocate,        clSVMAlloc,                void*(void*, std::uint64_t, std::size_t, unsigned))                   \
  X(free,            clSVMFree,                 void(void*, void*))                                                   \
  X(from_source,     clCreateProgramWithSource, void*(void*, unsigned, const char**, const std::size_t*, int*))       \
  X(from_spirv,      clCreateProgramWithIL,     void*(void*, const void*, std::size_t, int*))                         \
  X(build,           clBuildProgram,            int(void*, unsigned, void* const*, const char*, void*, void*))        \
  X(build_info,      clGetProgramBuildInfo,     int(void*, void*, unsigned, std::size_t, void*, std::size_t*))        \
  X(release_program, clReleaseProgram,          int(void*))                                                           \
  X(create_kernel,   clCreateKernel,            void*(void*, const char*, int*))                                      \
  X(sub_group_info,  clGetKernelSubGroupInfo,                                                                         \
    int(void*, void*, unsigned, std::size_t, const void*, std::size_t, void*, std::size_t*))                          \
  X(release_kernel,  clReleaseKernel,           int(void*))                                                           \
  X(set_value,       clSetKernelArg,            int(void*, unsigned, std::size_t, const void*))                       \
  X(set_address,     clSetKernelArgSVMPointer,  int(void*, unsigned, const void*))                                    \
  X(launch,          clEnqueueNDRangeKernel,                                                                          \
    int(void*, void*, unsigned, const std::size_t*, const std::size_t*, const std::size_t*, unsigned, void* const*,   \
        void**))                                                                                                      \
  X(copy,            clEnqueueSVMMemcpy,                                                                              \
    int(void*, unsigned, void*, const void*, std::size_t, unsigned, void* const*, void**))                            \
  X(fill,            clEnqueueSVMMemFill,                                                                             \
    int(void*, void*, const void*, std::size_t, std::size_t, unsigned, void* const*, void**))                         \
  X(mark,            clEnqueueMarkerWithWaitList,  int(void*, unsigned, void* const*, void**))                        \
  X(wait_for_event,  clEnqueueBarrierWithWaitList, int(void*, unsigned, void* const*, void**))                        \
  X(flush,           clFlush,                   int(void*))                                                           \
  X(await,           clWaitForEvents,           int(unsigned, void* const*))                                          \
  X(release_event,   clReleaseEvent,            int(void*))
// clang-format on

namespace tessera::detail {

TESSERA_SYMBOLS(OpenclSymbols, TESSERA_OPENCL_SYMBOLS);

namespace opencl {

inline constexpr std::uint64_t all_devices = 0xFFFFFFFF;
inline constexpr std::uint64_t gpu_devices = 4;
inline constexpr std::uint64_t read_write = 1;
inline constexpr unsigned svm_capabilities = 0x1053;
inline constexpr unsigned il_version = 0x105B;
inline constexpr unsigned device_name = 0x102B;
inline constexpr unsigned most_threads = 0x1004;
inline constexpr unsigned f64_capabilities = 0x1032;
inline constexpr unsigned sub_group_sizes = 0x4108;  ///< Of the extension by which kernels ask for a size.
inline constexpr unsigned context_devices = 0x1081;
inline constexpr unsigned build_log = 0x1183;
inline constexpr unsigned kernel_sub_group_size = 0x2033;

}  // namespace opencl
}  // namespace tessera::detail
