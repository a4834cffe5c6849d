#pragma once

#include <mlir/IR/BuiltinOps.h>

namespace llvm {
class LLVMContext;
class Module;
}  // namespace llvm

namespace tessera::detail {

void load_kernel_dialects(mlir::MLIRContext& context);

/// Lowers `module`, which it changes, through MLIR's LLVM dialect.
std::unique_ptr<llvm::Module> to_llvm(mlir::ModuleOp module, llvm::LLVMContext& context, bool verify);

}  // namespace tessera::detail
