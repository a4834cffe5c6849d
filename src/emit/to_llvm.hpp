#pragma once

#include <mlir/IR/BuiltinOps.h>

#include <tessera/compiler/target.hpp>

namespace llvm {
class LLVMContext;
class Module;
}  // namespace llvm

namespace tessera::detail {

void load_kernel_dialects(mlir::MLIRContext& context);

/// Lowers `module`, which it changes, through MLIR's LLVM dialect.
std::unique_ptr<llvm::Module> to_llvm(mlir::ModuleOp module, llvm::LLVMContext& context, ProcessorTraits::Family family,
                                      bool verify);

/// Replaces the ops of the gpu dialect by those of `family`. Returns whether it could.
bool lower_gpu_ops(mlir::ModuleOp module, ProcessorTraits::Family family);

}  // namespace tessera::detail
