#pragma once

#include <tessera/compiler/options.hpp>

#include "compiler/dump.hpp"
#include "passes/lower/lower.hpp"

namespace tessera::detail {

/// Compiles the kernels in shards, each in its own contexts, and links them. The shards do not depend on the number of
/// threads, so neither does the code.
std::string generate_code(const Lowered& lowered, const Target& target, const CompileOptions& options,
                          const Dump& dump);

}  // namespace tessera::detail
