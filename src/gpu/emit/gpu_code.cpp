#include "gpu/emit/gpu_code.hpp"

#include <mlir/Conversion/GPUToLLVMSPV/GPUToLLVMSPVPass.h>
#include <mlir/Conversion/GPUToNVVM/GPUToNVVMPass.h>
#include <mlir/Conversion/GPUToROCDL/GPUToROCDLPass.h>
#include <mlir/Conversion/LLVMCommon/TypeConverter.h>
#include <mlir/Dialect/AMDGPU/Utils/Chipset.h>
#include <mlir/Dialect/GPU/IR/GPUDialect.h>
#include <mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h>
#include <mlir/Target/LLVMIR/Dialect/ROCDL/ROCDLToLLVMIRTranslation.h>

#include "codegen/code_state.hpp"
#include "codegen/swizzle.hpp"

namespace tessera::detail {
namespace {

constexpr unsigned global_memory = 1;
constexpr unsigned shared_memory = 3;

using Family = ProcessorTraits::Family;

}  // namespace

GpuCode::GpuCode(const ProcessorTraits& traits) : Code(traits) {
  state().context.loadDialect<mlir::gpu::GPUDialect>();
  state().target_dialects = {"nvvm", "rocdl"};
  state().atomic_scope = traits.family == Family::rocdl ? "agent" : "device";
}

void GpuCode::add_function(const std::string& name, const Kernel& kernel,
                           const std::function<void(const Entry&)>& body) {
  using llvm_dialect::cconv::CConv;
  State& s = state();
  const int64_t buffers = kernel.arguments();
  std::vector<mlir::Type> parameters(buffers, s.pointer(global_memory));
  parameters.push_back(s.type(i32));
  llvm_dialect::LLVMFuncOp function = s.begin_function(name, parameters);
  // Loads of what no thread writes may then pass barriers, and use the cache for constant data. But ptxas would move
  // them before the wait for an earlier kernel too.
  const BufferUses uses = uses_of(TileLoop{.body = kernel.body});
  const bool is_early = starts_early(kernel.body);
  for (int64_t n = 0; n < buffers; ++n) {
    if (is_early || (uses.contains(n) && writes(uses.at(n)))) continue;
    function.setArgAttr(n, llvm_dialect::LLVMDialect::getNoAliasAttrName(), s.builder.getUnitAttr());
    function.setArgAttr(n, llvm_dialect::LLVMDialect::getReadonlyAttrName(), s.builder.getUnitAttr());
  }
  const auto pass_through = [&](const char* key, const std::string& value) {
    function.setPassthroughAttr(s.builder.getArrayAttr({s.builder.getStrArrayAttr({key, value})}));
  };
  if (traits().family == Family::nvvm) {
    function.setCConv(CConv::PTX_Kernel);
    pass_through("nvvm.maxntid", formatted("{}", kernel.threads));
  } else if (traits().family == Family::rocdl) {
    function.setCConv(CConv::AMDGPU_KERNEL);
    pass_through("amdgpu-flat-work-group-size", formatted("{},{}", kernel.threads, kernel.threads));
  } else {
    function.setCConv(CConv::SPIR_KERNEL);
    function.setReqdWorkGroupSize(llvm::ArrayRef<std::int32_t>{static_cast<std::int32_t>(kernel.threads), 1, 1});
    function.setIntelReqdSubGroupSize(traits().warp_lanes);
  }

  const auto number = [&](mlir::Value index) {
    return like({this, nullptr, i32}, s.make<arith::IndexCastUIOp>(s.type(i32), index));
  };
  const auto argument = [&](int64_t n) { return s.entry->getArgument(n).getAsOpaquePointer(); };
  const Reg block = number(s.make<mlir::gpu::BlockIdOp>(mlir::gpu::Dimension::x));
  const Reg row = grid_rows(kernel) > 1 ? number(s.make<mlir::gpu::BlockIdOp>(mlir::gpu::Dimension::y)) : Reg{};
  const Reg thread =
      number(s.make<mlir::gpu::ThreadIdOp>(mlir::gpu::Dimension::x, s.builder.getIndexAttr(kernel.threads)));
  body({mapped(sequence(buffers), [&](int64_t n) { return Pointer{argument(n)}; }),
        {this, argument(buffers), i32},
        block,
        row,
        thread});
  s.make<llvm_dialect::ReturnOp>(mlir::ValueRange{});
}

Pointer GpuCode::declare_shared(DType dtype, int64_t count, int64_t alignment) {
  State& s = state();
  // PoCL gives each block its own copy only of what is named as clang names a kernel's local arrays.
  const llvm::StringRef kernel = mlir::cast<llvm_dialect::LLVMFuncOp>(s.entry->getParentOp()).getSymName();
  const mlir::OpBuilder::InsertionGuard guard(s.builder);
  s.builder.setInsertionPointToStart(s.module->getBody());
  const auto linkage = count == 0 ? llvm_dialect::Linkage::External : llvm_dialect::Linkage::Internal;
  auto global = s.make<llvm_dialect::GlobalOp>(
      llvm_dialect::LLVMArrayType::get(s.type(in_memory(dtype)), count), /*isConstant=*/false, linkage,
      formatted("{}{}shared{}", kernel.str(), count == 0 ? "_" : ".", shared_arrays_++), mlir::Attribute(), alignment,
      shared_memory);
  s.builder.setInsertionPointToStart(s.entry);
  return {s.make<llvm_dialect::AddressOfOp>(global).getResult().getAsOpaquePointer()};
}

/// LLVM may widen a load to the end of its aligned vector.
Pointer GpuCode::shared(DType dtype, int64_t count) {
  return declare_shared(dtype, round_up(std::max<int64_t>(count, 1), elements_in(dtype, word_bytes)), word_bytes);
}

Pointer GpuCode::placed_shared(int64_t bytes) {
  return declare_shared(u8, traits().family == Family::nvvm ? 0 : bytes, Swizzle::alignment);
}

void GpuCode::barrier() { state().make<mlir::gpu::BarrierOp>(); }

Reg GpuCode::exchange_in_warp(Reg x, int64_t distance) {
  const auto exchange = [&](Reg word) {
    return like(word,
                state()
                    .make<mlir::gpu::ShuffleOp>(unwrap(word), unwrap(constant(i32, distance)),
                                                unwrap(constant(i32, traits().warp_lanes)), mlir::gpu::ShuffleMode::XOR)
                    .getShuffleResult());
  };
  if (x.dtype == i1) return differ(exchange(choose(x, 1, constant(u32, 0))), 0);
  const Reg bits = bitcast(x, unsigned_of_width(bit_width(x.dtype)));
  const Reg low = cast(exchange(cast(bits, u32)), bits.dtype);
  return bitcast(bits.dtype == u64 ? low | cast(exchange(cast(bits >> 32, u32)), u64) << 32 : low, x.dtype);
}

/// SPIR-V's own instructions would drop a NaN.
Reg GpuCode::extremum(Fn fn, Reg a, Reg b) {
  if (traits().family != Family::spirv) return primitive(fn, a, b);
  const bool is_maximum = fn == Fn::maximum;
  const Reg has_better_sign = bitcast(is_maximum ? b : a, signed_of_width(bit_width(a.dtype))) < 0;
  return choose(differ(a, a) | (is_maximum ? a > b : a < b) | (same(a, b) & has_better_sign), a, b);
}

bool GpuCode::lower_own_ops() {
  mlir::MLIRContext& context = state().context;
  const mlir::LLVMTypeConverter types(&context);
  mlir::RewritePatternSet patterns(&context);
  if (traits().family == Family::nvvm) {
    mlir::registerNVVMDialectTranslation(context);
    context.getOrLoadDialect("nvvm");
    mlir::populateGpuToNVVMConversionPatterns(types, patterns);
  } else if (traits().family == Family::rocdl) {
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
  return mlir::succeeded(mlir::applyFullConversion(*state().module, target, std::move(patterns)));
}

}  // namespace tessera::detail
