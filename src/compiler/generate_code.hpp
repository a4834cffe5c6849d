#pragma once

#include <tessera/compiler/options.hpp>

#include "compiler/dump.hpp"
#include "schedule/passes.hpp"

namespace tessera::detail {

/// Compiles the kernels in shards, each in its own contexts, and links them. The shards do not depend on the number of
/// threads, so neither does the code.
/// Fills in the script's code, and what the target can tell of each kernel.
void generate_code(ScriptWithKernels& lowered, const Backend& backend, const Target& target,
                   const CompileOptions& options, const Dump& dump);

}  // namespace tessera::detail
