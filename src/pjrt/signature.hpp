#pragma once

#include "pjrt/entry.hpp"

namespace tessera::pjrt {

/// The partition of `executable` at each position of `mesh`.
Dims partitions_of(const Mesh& mesh, const Executable& executable);

/// XLA's `HloModuleProtoWithConfig` with the tiles, shardings, layouts and aliases of the ports, which is how JAX
/// learns them. Its body is one custom call, which has the executable's steps as text. MLIR would do too, but JAX reads
/// it four times for each program, in longer than a small one takes to compile.
std::string signature_of(const Executable& executable);

}  // namespace tessera::pjrt
