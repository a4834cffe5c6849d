// The part of Code that lowers its module, through MLIR's LLVM dialect.

#include <llvm/IR/Module.h>
#include <mlir/Conversion/ArithToLLVM/ArithToLLVM.h>
#include <mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h>
#include <mlir/Conversion/FuncToLLVM/ConvertFuncToLLVM.h>
#include <mlir/Conversion/LLVMCommon/ConversionTarget.h>
#include <mlir/Conversion/LLVMCommon/TypeConverter.h>
#include <mlir/Conversion/MathToLLVM/MathToLLVM.h>
#include <mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h>
#include <mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h>
#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/ControlFlow/IR/ControlFlow.h>
#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/Dialect/LLVMIR/LLVMDialect.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>
#include <mlir/IR/Verifier.h>
#include <mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h>
#include <mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h>
#include <mlir/Target/LLVMIR/Export.h>

#include "codegen/code_state.hpp"

namespace tessera::detail {

void Code::State::load_dialects() {
  context.loadDialect<mlir::arith::ArithDialect, mlir::cf::ControlFlowDialect, mlir::func::FuncDialect,
                      mlir::LLVM::LLVMDialect, mlir::math::MathDialect, mlir::scf::SCFDialect,
                      mlir::vector::VectorDialect>();
  mlir::registerBuiltinDialectTranslation(context);
  mlir::registerLLVMDialectTranslation(context);
}

std::unique_ptr<llvm::Module> Code::finish(llvm::LLVMContext& context, bool verify) {
  mlir::ModuleOp module = *state_->module;
  mlir::MLIRContext* source = module.getContext();
  std::string problem;
  const mlir::ScopedDiagnosticHandler handler(source, [&](mlir::Diagnostic& diagnostic) {
    if (problem.empty()) problem = diagnostic.str();
    return mlir::success();
  });
  if (verify && mlir::failed(mlir::verify(module))) throw InternalError("a kernel is not valid MLIR: {}", problem);

  if (!lower_own_ops()) throw InternalError("the ops of a kernel's backend cannot be lowered: {}", problem);

  const mlir::LLVMTypeConverter types(source);
  mlir::RewritePatternSet patterns(source);
  mlir::populateSCFToControlFlowConversionPatterns(patterns);
  mlir::populateVectorToLLVMConversionPatterns(types, patterns);
  mlir::populateMathToLLVMConversionPatterns(types, patterns);
  mlir::arith::populateArithToLLVMConversionPatterns(types, patterns);
  mlir::cf::populateControlFlowToLLVMConversionPatterns(types, patterns);
  mlir::populateFuncToLLVMConversionPatterns(types, patterns);
  mlir::LLVMConversionTarget target(*source);
  target.addLegalOp<mlir::ModuleOp>();
  for (const llvm::StringRef dialect : state_->target_dialects) target.addLegalDialect(dialect);
  mlir::ConversionConfig config;
  config.allowPatternRollback = false;
  config.foldingMode = mlir::DialectConversionFoldingMode::Never;
  std::unique_ptr<llvm::Module> lowered;
  if (mlir::succeeded(mlir::applyFullConversion(module, target, std::move(patterns), config))) {
    llvm::SmallVector<mlir::UnrealizedConversionCastOp> casts;  // Of the indices that a backend's own ops give.
    module.walk([&](mlir::UnrealizedConversionCastOp cast) { casts.push_back(cast); });
    mlir::reconcileUnrealizedCasts(casts);
    lowered = mlir::translateModuleToLLVMIR(module, context, "kernels", /*disableVerification=*/true);
  }
  if (!lowered) throw InternalError("a kernel cannot be lowered to LLVM: {}", problem);
  return lowered;
}

}  // namespace tessera::detail
