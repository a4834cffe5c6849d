// The part of GpuCode that writes the vendors' own instructions.

#include <numbers>

#include "codegen/code_state.hpp"
#include "gpu/emit/gpu_code.hpp"
#include "gpu/products/layout.hpp"

namespace tessera::detail {
namespace {

mlir::Value call_intrinsic(mlir::OpBuilder& builder, const std::string& name, mlir::TypeRange result,
                           mlir::ValueRange arguments) {
  auto call = llvm_dialect::CallIntrinsicOp::create(builder, builder.getUnknownLoc(), result,
                                                    builder.getStringAttr("llvm." + name), arguments,
                                                    llvm_dialect::FastmathFlagsAttr{});
  return result.empty() ? mlir::Value() : call->getResult(0);
}

/// The members of a structure, or the one value that stands for it.
Regs unpacked(mlir::OpBuilder& builder, mlir::Value all, Regs models) {
  if (models.size() == 1) return {like(models[0], all)};
  for (int64_t n = 0; n < std::ssize(models); ++n)
    models[n] = like(models[n], llvm_dialect::ExtractValueOp::create(builder, builder.getUnknownLoc(), all, n));
  return models;
}

std::string constraint_of(Reg x) { return x.dtype == f32 ? "f" : bit_width(x.dtype) == 64 ? "l" : "r"; }

}  // namespace

void GpuCode::rolled_loop(Reg first, Reg end, int64_t step, const std::function<void(Reg)>& body) {
  State& s = state();
  for_range(first, end, step, body);
  const auto never =
      llvm_dialect::LoopUnrollAttr::get(&s.context, /*disable=*/s.builder.getBoolAttr(true), {}, {}, {}, {}, {}, {});
  mlir::Operation& loop = *std::prev(s.builder.getInsertionPoint());
  loop.setAttr("loop_annotation", llvm_dialect::LoopAnnotationAttr::get(&s.context, {}, {}, {}, never, {}, {}, {}, {},
                                                                        {}, {}, {}, {}, {}, {}, {}));
}

Reg GpuCode::as_word(Reg x) {
  const Reg word{this, nullptr, unsigned_of_width(static_cast<int>(x.lanes) * bit_width(x.dtype))};
  return like(word, state().make<llvm_dialect::BitcastOp>(state().type(word.dtype), unwrap(x)));
}

Reg GpuCode::shared_address(Pointer pointer) {
  return like({this, nullptr, u32}, state().make<llvm_dialect::PtrToIntOp>(state().type(u32), unwrap(pointer)));
}

Reg GpuCode::rough_exp(Reg x) {
  if (traits().matrix_unit == MatrixUnit::none) return Code::rough_exp(x);
  const char* name = traits().matrix_unit == MatrixUnit::mfma ? "amdgcn.exp2" : "nvvm.ex2.approx.ftz";
  return vector_of(mapped(sequence(x.lanes), [&](int64_t n) {
    const Reg exponent = lane(x, n) * std::numbers::log2e;
    return like(exponent, call_intrinsic(state().builder, name, state().type(f32), unwrap(exponent)));
  }));
}

/// NVIDIA's exact division may call a subroutine, around which registers spill. Quotients share a divisor's inverse.
Reg GpuCode::rough_quotient(Reg a, Reg b) {
  if (traits().family != ProcessorTraits::Family::nvvm) return Code::rough_quotient(a, b);
  const auto inverse = [&](int64_t n) {
    const Regs pair{number(f32, 1), lane(b, n)};
    return like(pair[0], call_intrinsic(state().builder, "nvvm.div.full", state().type(f32), unwrap_all(pair)));
  };
  return a * vector_of(mapped(sequence(b.lanes), inverse));
}

Regs GpuCode::assembly(const std::string& text, const Regs& outputs, const Regs& inputs) {
  State& s = state();
  // The text may write an output before it reads an input, so even one that starts equal to it needs its own register.
  std::vector<std::string> constraints = mapped(outputs, [](Reg x) { return "=&" + constraint_of(x); });
  constraints = joined(std::move(constraints), mapped(inputs, constraint_of));
  std::vector<mlir::Value> operands = unwrap_all(inputs);
  for (std::size_t n = 0; n < outputs.size(); ++n) {
    if (!outputs[n]) continue;
    constraints.push_back(std::to_string(n));
    operands.push_back(unwrap(outputs[n]));
  }
  std::vector<mlir::Type> types = mapped(outputs, [&](Reg x) { return s.type(x.dtype); });
  if (types.size() > 1) types = {llvm_dialect::LLVMStructType::getLiteral(&s.context, types)};
  auto op = s.make<llvm_dialect::InlineAsmOp>(types, operands, text, separated(constraints, ","),
                                              /*has_side_effects=*/true, /*is_align_stack=*/false,
                                              llvm_dialect::tailcallkind::TailCallKind::None,
                                              llvm_dialect::AsmDialectAttr(), mlir::ArrayAttr());
  return outputs.empty() ? Regs{} : unpacked(s.builder, op->getResult(0), outputs);
}

/// Whole words pass by the first cache, since a block reads each only once.
void GpuCode::copy_async(Pointer to, Pointer from, int64_t bytes, Reg is_wanted) {
  std::vector<mlir::Value> arguments{unwrap(to), unwrap(from)};
  if (is_wanted) arguments.push_back(unwrap(choose(is_wanted, bytes, constant(i32, 0))));
  const std::string name =
      formatted("nvvm.cp.async.{}.shared.global.{}{}", bytes == word_bytes ? "cg" : "ca", bytes, is_wanted ? ".s" : "");
  call_intrinsic(state().builder, name, {}, arguments);
}

void GpuCode::await_copies(int64_t pending) {
  call_intrinsic(state().builder, "nvvm.cp.async.commit.group", {}, {});
  call_intrinsic(state().builder, "nvvm.cp.async.wait.group", {}, unwrap(constant(i32, pending)));
}

void GpuCode::emit_cue(Cue cue, Reg thread, int64_t threads) {
  // Barrier 0 is that of the whole block.
  const auto meet_if = [&](const char* comparison) {
    constexpr const char* text = "{{\n.reg .pred own;\nsetp.{}.s32 own, $0, {};\n@own bar.sync 1, {};\n}}";
    assembly(formatted(text, comparison, threads / 2, threads), {}, {thread});
  };
  switch (cue) {
    case Cue::release_next_kernel: assembly("griddepcontrol.launch_dependents;"); break;
    case Cue::await_earlier_kernels: assembly("griddepcontrol.wait;"); break;
    case Cue::first_group_meets:
      fence_for_wgmma();
      meet_if("lt");
      break;
    case Cue::second_group_meets: meet_if("ge"); break;
  }
}

void GpuCode::fence_for_wgmma() { assembly("fence.proxy.async.shared::cta;"); }

Reg GpuCode::fresh_thread_number(int64_t threads) {
  // The remainder only tells LLVM the range.
  return bitcast(assembly("mov.u32 $0, %tid.x;", {{this, nullptr, u32}})[0] % threads, i32);
}

/// After a shuffle, ptxas knows that the whole warp has the same number, and keeps descriptors where `wgmma` needs
/// them.
Reg GpuCode::first_of_warp_group(Reg thread, int64_t threads) {
  const int64_t group_threads = warps_in_group * traits().warp_lanes;
  if (threads == group_threads) return constant(u32, 0);
  const Reg group = bitcast(thread, u32) / group_threads;
  return assembly("shfl.sync.idx.b32 $0, $1, 0, 31, -1;", {{this, nullptr, u32}}, {group})[0] * group_threads;
}

Regs GpuCode::load_matrices(Pointer line, bool transposes) {
  constexpr std::size_t matrices = 4;
  State& s = state();
  const mlir::Type type = llvm_dialect::LLVMStructType::getLiteral(&s.context, std::vector(matrices, s.type(u32)));
  const std::string name = formatted("nvvm.ldmatrix.sync.aligned.m8n8.x4{}.b16", transposes ? ".trans" : "");
  return unpacked(s.builder, call_intrinsic(s.builder, name, type, unwrap(line)), Regs(matrices, {this, nullptr, u32}));
}

Reg GpuCode::multiply_fragments(Reg a, Reg b, Reg sums) {
  State& s = state();
  const auto operand = [&](Reg x) -> mlir::Value {
    if (x.dtype == f16) return s.make<arith::BitcastOp>(State::shaped(s.builder.getF16Type(), x.lanes), unwrap(x));
    return unwrap(x.dtype == i8 ? as_word(x) : x);
  };
  const char* shape = a.dtype == bf16                ? "f32.16x16x16bf16.1k"
                      : a.dtype == f16               ? "f32.16x16x16f16"
                      : traits().mfma_i8_depth == 16 ? "i32.16x16x16i8"
                                                     : "i32.16x16x32.i8";
  const mlir::Value no_broadcast = unwrap(constant(i32, 0));
  return like(sums, call_intrinsic(s.builder, formatted("amdgcn.mfma.{}", shape), unwrap(sums).getType(),
                                   {operand(a), operand(b), unwrap(sums), no_broadcast, no_broadcast, no_broadcast}));
}

}  // namespace tessera::detail
