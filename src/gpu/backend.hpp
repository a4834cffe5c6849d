#pragma once

// GPUs. A task is a block: its threads share each stage of a tile, and meet between the stages.

#include "gpu/tile_options.hpp"
#include "kernel/backend.hpp"

namespace tessera::detail {

std::unique_ptr<Backend> make_gpu_backend(const ProcessorTraits& traits, const GpuTargetOptions& options);

std::unique_ptr<Target> make_nvptx_target(const TargetDescription& description, const GpuTargetOptions& options);
std::unique_ptr<Target> make_amdgpu_target(const TargetDescription& description, const GpuTargetOptions& options);
std::unique_ptr<Target> make_spirv_target(const TargetDescription& description, const GpuTargetOptions& options);

/// A block has about 1024 elements of work, and may fill shared memory with what its stages pass on: as much as
/// OpenCL promises, or on other GPUs enough for a row of 8192 floats and some more.
inline ProcessorTraits gpu_traits(ProcessorTraits::Family family, int64_t warp_lanes) {
  return {.cache_bytes = (family == ProcessorTraits::Family::spirv ? 32 : 36) << 10,
          .task_instructions = 1024,
          .fused_multiply_add = true,
          .family = family,
          .warp_lanes = warp_lanes};
}

}  // namespace tessera::detail
