#include <mlir/Conversion/GPUToLLVMSPV/GPUToLLVMSPVPass.h>
#include <mlir/Conversion/GPUToNVVM/GPUToNVVMPass.h>
#include <mlir/Conversion/GPUToROCDL/GPUToROCDLPass.h>
#include <mlir/Conversion/LLVMCommon/TypeConverter.h>
#include <mlir/Dialect/AMDGPU/Utils/Chipset.h>
#include <mlir/IR/BuiltinOps.h>
#include <mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h>
#include <mlir/Target/LLVMIR/Dialect/ROCDL/ROCDLToLLVMIRTranslation.h>

#include "emit/to_llvm.hpp"

namespace tessera::detail {

bool lower_gpu_ops(mlir::ModuleOp module, ProcessorTraits::Family family) {
  mlir::MLIRContext& context = *module.getContext();
  const mlir::LLVMTypeConverter types(&context);
  mlir::RewritePatternSet patterns(&context);
  if (family == ProcessorTraits::Family::nvvm) {
    mlir::registerNVVMDialectTranslation(context);
    context.getOrLoadDialect("nvvm");
    mlir::populateGpuToNVVMConversionPatterns(types, patterns);
  } else if (family == ProcessorTraits::Family::rocdl) {
    mlir::registerROCDLDialectTranslation(context);
    context.getOrLoadDialect("rocdl");
    // Barriers and shuffles are the same on all of gfx9.
    mlir::populateGpuToROCDLConversionPatterns(types, patterns, mlir::gpu::amd::Runtime::HIP, {9, 0, 0xA});
  } else {
    mlir::populateGpuToLLVMSPVConversionPatterns(types, patterns);
  }
  // The rest is left as it is, since these patterns would turn plain arithmetic into calls of a device library.
  mlir::ConversionTarget target(context);
  target.markUnknownOpDynamicallyLegal(
      [](mlir::Operation* op) { return op->getName().getDialectNamespace() != "gpu"; });
  return mlir::succeeded(mlir::applyFullConversion(module, target, std::move(patterns)));
}

}  // namespace tessera::detail
