// Compiles only if the symbol tables agree with the vendors' headers. It is built once for each vendor that is
// installed.

#include "runtime/drivers/cuda/symbols.hpp"

#include "runtime/drivers/gpu/common_symbols.hpp"
#include "runtime/drivers/hip/symbols.hpp"
#include "runtime/drivers/opencl/symbols.hpp"
#include "runtime/transports/nccl.hpp"

namespace {

/// Whether both travel alike in a call: in the same kind of register, with the same size.
template <class A, class B>
constexpr bool passes_alike() {
  if constexpr (std::is_void_v<A> || std::is_void_v<B>) return std::is_same_v<A, B>;
  else if constexpr (std::is_pointer_v<A> && std::is_arithmetic_v<std::remove_pointer_t<A>> && std::is_pointer_v<B>)
    return sizeof(std::remove_pointer_t<A>) == sizeof(std::remove_pointer_t<B>);
  else return sizeof(A) == sizeof(B) && std::is_class_v<A> == std::is_class_v<B> && !std::is_floating_point_v<B>;
}

template <class Result, class... Parameters, class TheirResult, class... Theirs>
constexpr bool calls_alike(Result (* /*ours*/)(Parameters...), TheirResult (* /*theirs*/)(Theirs...)) {
  return passes_alike<Result, TheirResult>() && (passes_alike<Parameters, Theirs>() && ...);
}

static_assert(!calls_alike(static_cast<int (*)(int)>(nullptr), static_cast<int (*)(long)>(nullptr)));

}  // namespace

#define CHECK_SYMBOL(member, symbol, ...) \
  static_assert(calls_alike(static_cast<std::add_pointer_t<__VA_ARGS__>>(nullptr), symbol));
#define CHECK_CONSTANT(ours, theirs) \
  static_assert(tessera::detail::ours == static_cast<decltype(tessera::detail::ours)>(theirs))

#ifdef CHECK_CUDA
#include <cublasLt.h>
#include <cuda.h>
TESSERA_COMMON_SYMBOLS(CHECK_SYMBOL, TESSERA_CUDA_NAME)
TESSERA_CUDA_SYMBOLS(CHECK_SYMBOL)
TESSERA_BLAS_SYMBOLS(CHECK_SYMBOL)
CHECK_CONSTANT(CommonSymbols::out_of_memory, CUDA_ERROR_OUT_OF_MEMORY);
CHECK_CONSTANT(CommonSymbols::not_ready, CUDA_ERROR_NOT_READY);
static_assert(tessera::detail::cuda::cubin_refusals ==
              std::array<int, 4>{CUDA_ERROR_INVALID_IMAGE, CUDA_ERROR_INVALID_SOURCE,
                                 CUDA_ERROR_UNSUPPORTED_PTX_VERSION, CUDA_ERROR_NO_BINARY_FOR_GPU});
CHECK_CONSTANT(CommonSymbols::peer_already_enabled, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
CHECK_CONSTANT(CommonSymbols::portable_and_mapped, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
CHECK_CONSTANT(CommonSymbols::attach_global, CU_MEM_ATTACH_GLOBAL);
CHECK_CONSTANT(CommonSymbols::non_blocking, CU_STREAM_NON_BLOCKING);
CHECK_CONSTANT(CommonSymbols::no_timing, CU_EVENT_DISABLE_TIMING);
CHECK_CONSTANT(cuda::major_version, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
CHECK_CONSTANT(cuda::minor_version, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
CHECK_CONSTANT(cuda::relaxed_capture, CU_STREAM_CAPTURE_MODE_RELAXED);
CHECK_CONSTANT(cuda::most_dynamic_shared_bytes, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
CHECK_CONSTANT(cuda::programmatic_serialization, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
#define CHECK_MEMBER(ours, member, theirs, counterpart)            \
  static_assert(sizeof(tessera::detail::ours) == sizeof(theirs) && \
                offsetof(tessera::detail::ours, member) == offsetof(theirs, counterpart))
CHECK_MEMBER(cuda::LaunchAttribute, value, CUlaunchAttribute, value);
CHECK_MEMBER(cuda::LaunchSettings, shared_bytes, CUlaunchConfig, sharedMemBytes);
CHECK_MEMBER(cuda::LaunchSettings, stream, CUlaunchConfig, hStream);
CHECK_MEMBER(cuda::LaunchSettings, attributes, CUlaunchConfig, attrs);
CHECK_MEMBER(cuda::LaunchSettings, attribute_count, CUlaunchConfig, numAttrs);
CHECK_CONSTANT(cuda::update_failure, CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
CHECK_CONSTANT(cuda::capture_invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
CHECK_CONSTANT(cuda::update_result_bytes, sizeof(CUgraphExecUpdateResultInfo));
CHECK_CONSTANT(blas::not_supported, CUBLAS_STATUS_NOT_SUPPORTED);
CHECK_CONSTANT(blas::real_32f, CUDA_R_32F);
CHECK_CONSTANT(blas::real_64f, CUDA_R_64F);
CHECK_CONSTANT(blas::real_16f, CUDA_R_16F);
CHECK_CONSTANT(blas::real_16bf, CUDA_R_16BF);
CHECK_CONSTANT(blas::compute_32f, CUBLAS_COMPUTE_32F);
CHECK_CONSTANT(blas::compute_64f, CUBLAS_COMPUTE_64F);
CHECK_CONSTANT(blas::real_8i, CUDA_R_8I);
CHECK_CONSTANT(blas::real_32i, CUDA_R_32I);
CHECK_CONSTANT(blas::compute_32i, CUBLAS_COMPUTE_32I);
CHECK_CONSTANT(blas::compute_tf32, CUBLAS_COMPUTE_32F_FAST_TF32);
CHECK_CONSTANT(blas::epilogue, CUBLASLT_MATMUL_DESC_EPILOGUE);
CHECK_CONSTANT(blas::bias_pointer, CUBLASLT_MATMUL_DESC_BIAS_POINTER);
CHECK_CONSTANT(blas::with_nothing, CUBLASLT_EPILOGUE_DEFAULT);
CHECK_CONSTANT(blas::with_relu, CUBLASLT_EPILOGUE_RELU);
CHECK_CONSTANT(blas::with_bias, CUBLASLT_EPILOGUE_BIAS);
CHECK_CONSTANT(blas::with_gelu, CUBLASLT_EPILOGUE_GELU);
CHECK_CONSTANT(blas::with_gelu, CUBLASLT_EPILOGUE_GELU_BIAS - CUBLASLT_EPILOGUE_BIAS);
CHECK_CONSTANT(blas::with_relu, CUBLASLT_EPILOGUE_RELU_BIAS - CUBLASLT_EPILOGUE_BIAS);
CHECK_CONSTANT(blas::transpose_a, CUBLASLT_MATMUL_DESC_TRANSA);
CHECK_CONSTANT(blas::transpose_b, CUBLASLT_MATMUL_DESC_TRANSB);
CHECK_CONSTANT(blas::batch_count, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT);
CHECK_CONSTANT(blas::batch_stride, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
CHECK_CONSTANT(blas::most_workspace, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
CHECK_CONSTANT(blas::reduction_schemes, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK);
CHECK_CONSTANT(blas::reduce_in_compute_type, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
CHECK_CONSTANT(blas::alignment_of_a, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES);
CHECK_CONSTANT(blas::alignment_of_a, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES - 3);
static_assert(sizeof(tessera::detail::blas::Choice) == sizeof(cublasLtMatmulHeuristicResult_t));
static_assert(offsetof(tessera::detail::blas::Choice, workspace_bytes) ==
              offsetof(cublasLtMatmulHeuristicResult_t, workspaceSize));
#endif

#ifdef CHECK_NCCL
#include <nccl.h>
TESSERA_NCCL_SYMBOLS(CHECK_SYMBOL)
CHECK_CONSTANT(nccl::uint8, ncclUint8);
CHECK_CONSTANT(nccl::float16, ncclFloat16);
CHECK_CONSTANT(nccl::float32, ncclFloat32);
CHECK_CONSTANT(nccl::float64, ncclFloat64);
CHECK_CONSTANT(nccl::bfloat16, ncclBfloat16);
CHECK_CONSTANT(nccl::sum, ncclSum);
#endif

#ifdef CHECK_HIP
#include <hip/hip_runtime_api.h>
TESSERA_COMMON_SYMBOLS(CHECK_SYMBOL, TESSERA_HIP_NAME)
TESSERA_HIP_SYMBOLS(CHECK_SYMBOL)
CHECK_CONSTANT(CommonSymbols::out_of_memory, hipErrorOutOfMemory);
CHECK_CONSTANT(CommonSymbols::not_ready, hipErrorNotReady);
CHECK_CONSTANT(CommonSymbols::peer_already_enabled, hipErrorPeerAccessAlreadyEnabled);
CHECK_CONSTANT(CommonSymbols::portable_and_mapped, hipHostMallocPortable | hipHostMallocMapped);
CHECK_CONSTANT(CommonSymbols::attach_global, hipMemAttachGlobal);
CHECK_CONSTANT(CommonSymbols::non_blocking, hipStreamNonBlocking);
CHECK_CONSTANT(CommonSymbols::no_timing, hipEventDisableTiming);
CHECK_CONSTANT(hip::any_direction, hipMemcpyDefault);
static_assert(sizeof(hipDeviceProp_t) <= tessera::detail::hip::properties_bytes);
#endif

#ifdef CHECK_OPENCL
#include <CL/cl.h>
#include <CL/cl_ext.h>
TESSERA_OPENCL_SYMBOLS(CHECK_SYMBOL)
CHECK_CONSTANT(opencl::all_devices, CL_DEVICE_TYPE_ALL);
CHECK_CONSTANT(opencl::gpu_devices, CL_DEVICE_TYPE_GPU);
CHECK_CONSTANT(opencl::read_write, CL_MEM_READ_WRITE);
CHECK_CONSTANT(opencl::svm_capabilities, CL_DEVICE_SVM_CAPABILITIES);
CHECK_CONSTANT(opencl::il_version, CL_DEVICE_IL_VERSION);
CHECK_CONSTANT(opencl::device_name, CL_DEVICE_NAME);
CHECK_CONSTANT(opencl::kernel_sub_group_size, CL_KERNEL_MAX_SUB_GROUP_SIZE_FOR_NDRANGE);
CHECK_CONSTANT(opencl::most_threads, CL_DEVICE_MAX_WORK_GROUP_SIZE);
CHECK_CONSTANT(opencl::f64_capabilities, CL_DEVICE_DOUBLE_FP_CONFIG);
CHECK_CONSTANT(opencl::sub_group_sizes, CL_DEVICE_SUB_GROUP_SIZES_INTEL);
CHECK_CONSTANT(opencl::context_devices, CL_CONTEXT_DEVICES);
CHECK_CONSTANT(opencl::build_log, CL_PROGRAM_BUILD_LOG);
#endif
