#pragma once

// CPUs. A task is a tile that one core computes in vectors, and whose stages pass their results on through its cache.

#include "kernel/backend.hpp"

namespace tessera::detail {

std::unique_ptr<Backend> make_cpu_backend(const ProcessorTraits& traits, CompileOptions::Activations activations);
std::unique_ptr<Target> make_host_target(const TargetDescription& description);

}  // namespace tessera::detail
