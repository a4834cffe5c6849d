#include "cpu/emit/cpu_code.hpp"

#include "codegen/code_state.hpp"

namespace tessera::detail {

void CpuCode::add_function(const std::string& name, const std::function<void(const Entry&)>& body) {
  State& s = state();
  const mlir::Type word = s.type(i64);
  s.begin_function(name, {s.pointer(), s.pointer(), word, word, word, s.pointer()});
  const auto argument = [&](unsigned n) { return s.entry->getArgument(n).getAsOpaquePointer(); };
  body({{argument(0)}, {argument(1)}, {this, argument(2)}, {this, argument(3)}, {this, argument(4)}, {argument(5)}});
  s.make<llvm_dialect::ReturnOp>(mlir::ValueRange{});
}

Reg CpuCode::multiply_add_pairs(Reg a, Reg b, Reg c) {
  State& s = state();
  const mlir::Type half = c.dtype == f32 ? mlir::Type(s.builder.getBF16Type()) : s.builder.getI16Type();
  const auto halves = [&](Reg x) -> mlir::Value {
    return s.make<llvm_dialect::BitcastOp>(State::shaped(half, 2 * c.lanes), unwrap(splat(x, c.lanes)));
  };
  const auto call = [&](std::string_view name, const std::vector<mlir::Value>& operands) {
    const mlir::StringAttr full = s.builder.getStringAttr(formatted("llvm.x86.{}", name));
    return like(c, s.make<llvm_dialect::CallIntrinsicOp>(unwrap(c).getType(), full, operands).getResult(0));
  };
  if (c.dtype == f32) return call(formatted("avx512bf16.dpbf16ps.{}", 32 * c.lanes), {unwrap(c), halves(a), halves(b)});
  // With VNNI, LLVM makes one instruction of the two.
  return c + call(c.lanes == 16  ? "avx512.pmaddw.d.512"
                  : c.lanes == 8 ? "avx2.pmadd.wd"
                                 : "sse2.pmadd.wd",
                  {halves(a), halves(b)});
}

}  // namespace tessera::detail
