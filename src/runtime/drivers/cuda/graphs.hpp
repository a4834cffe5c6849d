#pragma once

#include "runtime/drivers/cuda/symbols.hpp"
#include "runtime/drivers/gpu/common_gpu.hpp"

namespace tessera::detail {

/// A recording by CUDA's graphs. Its arguments outlive it.
std::unique_ptr<Recording> make_graphs(const CommonGpu& gpu, const CudaSymbols& cuda, void* stream);

}  // namespace tessera::detail
