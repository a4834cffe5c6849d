#pragma once

// The MLIR behind Code, for the files that implement it.

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/LLVMIR/LLVMDialect.h>
#include <mlir/IR/BuiltinOps.h>

#include "codegen/code.hpp"

namespace tessera::detail {

namespace arith = mlir::arith;
namespace llvm_dialect = mlir::LLVM;

mlir::Value unwrap(const auto& handle) { return mlir::Value::getFromOpaquePointer(handle.value); }
inline std::vector<mlir::Value> unwrap_all(const Regs& regs) {
  return mapped(regs, [](Reg reg) { return unwrap(reg); });
}

/// `value` with the type of `model`.
inline Reg like(Reg model, mlir::Value value) {
  return {model.code, value.getAsOpaquePointer(), model.dtype, model.lanes};
}

inline Regs like_all(Regs models, mlir::ValueRange values) {
  for (std::size_t n = 0; n < models.size(); ++n) models[n] = like(models[n], values[n]);
  return models;
}

/// i1 is a byte in memory.
inline DType in_memory(DType dtype) { return dtype == i1 ? u8 : dtype; }

struct Code::State {
  mlir::MLIRContext context{mlir::MLIRContext::Threading::DISABLED};
  mlir::OpBuilder builder{&context};
  mlir::Location location = builder.getUnknownLoc();
  mlir::OwningOpRef<mlir::ModuleOp> module = mlir::ModuleOp::create(location);
  mlir::Block* entry = nullptr;
  std::vector<llvm::StringRef> target_dialects;  ///< Those beside LLVM's own that translate to LLVM IR.
  llvm::StringRef atomic_scope;                  ///< LLVM's name for all threads of the device.
  llvm::DenseMap<mlir::Attribute, mlir::Value> constants;

  void load_dialects();

  template <class Op, class... Arguments>
  Op make(Arguments&&... arguments) {
    return Op::create(builder, location, std::forward<Arguments>(arguments)...);
  }

  static mlir::Type shaped(mlir::Type element, int64_t lanes) {
    return lanes == 1 ? element : mlir::VectorType::get({lanes}, element);
  }
  mlir::Type pointer(unsigned space = 0) { return llvm_dialect::LLVMPointerType::get(&context, space); }
  mlir::Type type(DType dtype, int64_t lanes = 1) {
    return shaped(dtype == f32   ? builder.getF32Type()
                  : dtype == f64 ? mlir::Type(builder.getF64Type())
                                 : builder.getIntegerType(bit_width(dtype)),
                  lanes);
  }

  /// Later ops go into it.
  llvm_dialect::LLVMFuncOp begin_function(const std::string& name, const std::vector<mlir::Type>& parameters) {
    builder.setInsertionPointToEnd(module->getBody());
    auto function = make<llvm_dialect::LLVMFuncOp>(
        name, llvm_dialect::LLVMFunctionType::get(llvm_dialect::LLVMVoidType::get(&context), parameters));
    entry = function.addEntryBlock(builder);
    constants.clear();
    builder.setInsertionPointToEnd(entry);
    return function;
  }

  /// Constants stand once, at the start of the function.
  mlir::Value constant(mlir::TypedAttr attribute) {
    mlir::Value& known = constants[attribute];
    const mlir::OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPointToStart(entry);
    if (!known) known = make<arith::ConstantOp>(attribute);
    return known;
  }

  template <class Float, class Signed, class Unsigned = Signed>
  mlir::Value by_type(Reg a, Reg b) {
    if (is_float(a.dtype)) return make<Float>(unwrap(a), unwrap(b));
    return is_signed(a.dtype) ? mlir::Value(make<Signed>(unwrap(a), unwrap(b))) : make<Unsigned>(unwrap(a), unwrap(b));
  }

  mlir::Value compare(Fn fn, Reg a, Reg b) {
    using F = arith::CmpFPredicate;
    using I = arith::CmpIPredicate;
    const auto n = static_cast<std::size_t>(fn) - static_cast<std::size_t>(Fn::eq);
    if (is_float(a.dtype))
      return make<arith::CmpFOp>(std::array{F::OEQ, F::UNE, F::OLT, F::OLE, F::OGT, F::OGE}[n], unwrap(a), unwrap(b));
    const auto order = is_signed(a.dtype) ? std::array{I::eq, I::ne, I::slt, I::sle, I::sgt, I::sge}
                                          : std::array{I::eq, I::ne, I::ult, I::ule, I::ugt, I::uge};
    return make<arith::CmpIOp>(order[n], unwrap(a), unwrap(b));
  }

  /// Fills a region of structured control flow.
  template <class Fill>
  void inside(mlir::Block* block, const Fill& fill) {
    const mlir::OpBuilder::InsertionGuard guard(builder);
    block->clear();
    builder.setInsertionPointToEnd(block);
    fill();
  }
};

}  // namespace tessera::detail
