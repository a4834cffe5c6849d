#pragma once

#include <tessera/runtime/client.hpp>

namespace tessera::test {

/// Has a client of `cuda` or `hip` open the simulator's libraries, whatever the machine has.
inline GpuOptions on_simulator(std::string_view platform, GpuOptions options = {}) {
  const bool is_cuda = platform == "cuda";
  const std::string folder = TESSERA_SIMULATOR "/";
  options.libraries.insert({{"driver", folder + (is_cuda ? "libcuda.so.1" : "libamdhip64.so.7")},
                            {"blas", folder + "libcublasLt.so.13"},
                            {"collectives", folder + (is_cuda ? "libnccl.so.2" : "librccl.so.1")}});
  return options;
}

}  // namespace tessera::test
