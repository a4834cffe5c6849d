#pragma once

#include <mlir/IR/Block.h>

#include <tessera/core/error.hpp>

namespace tessera::detail {

/// All of `file` if it is MLIR's bytecode, or the module in it if it is what `jax.export` serialises.
std::optional<std::string_view> find_bytecode(std::string_view file);

/// Adds the ops of StableHLO's portable `bytecode` to `top`, as the parser would make them from generic text. MLIR's
/// own reader trusts its input, so this is not it. `locate` gives the places for errors.
void read_bytecode(std::string_view bytecode, mlir::MLIRContext& context, mlir::Block& top,
                   const std::function<Location(mlir::Location)>& locate);

}  // namespace tessera::detail
