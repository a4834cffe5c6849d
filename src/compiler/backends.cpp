// The only file outside src/cpu/ and src/gpu/ that names them.

#include "compiler/pipeline.hpp"
#include "cpu/backend.hpp"
#include "gpu/backend.hpp"

namespace tessera {

std::unique_ptr<Target> make_target(const TargetDescription& description, const GpuTargetOptions& options) {
  if (description.platform == "host") return detail::make_host_target(description);
  if (description.platform == "cuda") return detail::make_nvptx_target(description, options);
  if (description.platform == "hip") return detail::make_amdgpu_target(description, options);
  if (description.platform == "opencl") return detail::make_spirv_target(description, options);
  if (description.platform.empty())
    throw ProgramError(
        "the topology has no target; take a client's, or describe one such as Topology::host(\"x86-64-v3\")");
  throw Unsupported(
      "there is no target for the platform '{}'; the built-in ones are host, cuda, hip and opencl, and "
      "Compiler::register_target adds others",
      description.platform);
}

std::unique_ptr<detail::Backend> detail::make_backend(const ProcessorTraits& traits, const CompileOptions& options) {
  if (traits.family == ProcessorTraits::Family::cpu) return make_cpu_backend(traits, options.activations);
  return make_gpu_backend(traits, options.gpu);
}

bool detail::has_dear_branches(const TargetDescription& description) {
  return contains(std::array{"cuda", "hip", "opencl"}, description.platform);
}

}  // namespace tessera
