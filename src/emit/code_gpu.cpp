// The part of Code that writes MLIR's gpu dialect.

#include <mlir/Dialect/GPU/IR/GPUDialect.h>

#include "emit/code_state.hpp"

namespace tessera::detail {
namespace {

constexpr unsigned global_memory = 1;
constexpr unsigned shared_memory = 3;

}  // namespace

void Code::load_gpu_dialect() { state_->context.loadDialect<mlir::gpu::GPUDialect>(); }

void Code::gpu_kernel(const std::string& name, int64_t buffers, int64_t threads, int64_t grid_rows,
                      const std::function<void(const GpuEntry&)>& body) {
  using Family = ProcessorTraits::Family;
  using llvm_dialect::cconv::CConv;
  State& s = *state_;
  std::vector<mlir::Type> parameters(buffers, s.pointer(global_memory));
  parameters.push_back(s.type(i32));
  llvm_dialect::LLVMFuncOp function = s.begin_function(name, parameters);
  const auto pass_through = [&](const char* key, const std::string& value) {
    function.setPassthroughAttr(s.builder.getArrayAttr({s.builder.getStrArrayAttr({key, value})}));
  };
  if (traits_.family == Family::nvvm) {
    function.setCConv(CConv::PTX_Kernel);
    pass_through("nvvm.maxntid", formatted("{}", threads));
  } else if (traits_.family == Family::rocdl) {
    function.setCConv(CConv::AMDGPU_KERNEL);
    pass_through("amdgpu-flat-work-group-size", formatted("{},{}", threads, threads));
  } else {
    function.setCConv(CConv::SPIR_KERNEL);
    function.setReqdWorkGroupSize(llvm::ArrayRef<std::int32_t>{static_cast<std::int32_t>(threads), 1, 1});
    function.setIntelReqdSubGroupSize(traits_.warp_lanes);
  }

  const auto number = [&](mlir::Value index) {
    return like({this, nullptr, i32}, s.make<arith::IndexCastUIOp>(s.type(i32), index));
  };
  const auto argument = [&](int64_t n) { return s.entry->getArgument(n).getAsOpaquePointer(); };
  const Reg block = number(s.make<mlir::gpu::BlockIdOp>(mlir::gpu::Dimension::x));
  const Reg row = grid_rows > 1 ? number(s.make<mlir::gpu::BlockIdOp>(mlir::gpu::Dimension::y)) : Reg{};
  const Reg thread = number(s.make<mlir::gpu::ThreadIdOp>(mlir::gpu::Dimension::x, s.builder.getIndexAttr(threads)));
  body({mapped(sequence(buffers), [&](int64_t n) { return Pointer{argument(n)}; }),
        {this, argument(buffers), i32},
        block,
        row,
        thread});
  s.make<llvm_dialect::ReturnOp>(mlir::ValueRange{});
}

Pointer Code::shared(DType dtype, int64_t count) {
  State& s = *state_;
  // PoCL gives each block its own copy only of what is named as clang names a kernel's local arrays.
  const llvm::StringRef kernel = mlir::cast<llvm_dialect::LLVMFuncOp>(s.entry->getParentOp()).getSymName();
  const mlir::OpBuilder::InsertionGuard guard(s.builder);
  s.builder.setInsertionPointToStart(s.module->getBody());
  // LLVM may widen a load to the end of its aligned vector.
  count = round_up(count, traits_.vector_bytes / element_bytes(dtype));
  auto global = s.make<llvm_dialect::GlobalOp>(llvm_dialect::LLVMArrayType::get(s.type(in_memory(dtype)), count),
                                               /*isConstant=*/false, llvm_dialect::Linkage::Internal,
                                               formatted("{}.shared{}", kernel.str(), s.globals++), mlir::Attribute(),
                                               traits_.vector_bytes, shared_memory);
  s.builder.setInsertionPointToStart(s.entry);
  return {s.make<llvm_dialect::AddressOfOp>(global).getResult().getAsOpaquePointer()};
}

void Code::barrier() { state_->make<mlir::gpu::BarrierOp>(); }

Reg Code::exchange_in_warp(Reg x, int64_t distance) {
  const auto exchange = [&](Reg word) {
    return like(word,
                state_
                    ->make<mlir::gpu::ShuffleOp>(unwrap(word), unwrap(constant(i32, distance)),
                                                 unwrap(constant(i32, traits_.warp_lanes)), mlir::gpu::ShuffleMode::XOR)
                    .getShuffleResult());
  };
  if (x.dtype == i1) return differ(exchange(choose(x, 1, constant(u32, 0))), 0);
  const Reg bits = bitcast(x, unsigned_of_width(bit_width(x.dtype)));
  const Reg low = cast(exchange(cast(bits, u32)), bits.dtype);
  return bitcast(bits.dtype == u64 ? low | cast(exchange(cast(bits >> 32, u32)), u64) << 32 : low, x.dtype);
}

}  // namespace tessera::detail
