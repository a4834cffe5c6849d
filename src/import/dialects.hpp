#pragma once

namespace mlir {
class MLIRContext;
}

namespace tessera::detail {

/// Teaches `context` the syntax of StableHLO, CHLO and Shardy. Their attributes are kept as text.
void load_dialects(mlir::MLIRContext& context);

}  // namespace tessera::detail
