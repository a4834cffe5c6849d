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

Reg CpuCode::as_lanes_of(DType dtype, Reg x) {
  const Reg model{this, nullptr, dtype, elements_in(dtype, bytes_of(x.dtype, x.lanes))};
  return like(model, state().make<llvm_dialect::BitcastOp>(state().type(dtype, model.lanes), unwrap(x)));
}

Reg CpuCode::intrinsic(const std::string& name, Reg model, const Regs& operands) {
  State& s = state();
  const auto typed = [&](Reg x) -> mlir::Value {
    if (x.dtype != bf16) return unwrap(x);
    return s.make<llvm_dialect::BitcastOp>(State::shaped(s.builder.getBF16Type(), x.lanes), unwrap(x));
  };
  auto call = s.make<llvm_dialect::CallIntrinsicOp>(s.type(model.dtype, model.lanes),
                                                    s.builder.getStringAttr("llvm." + name), mapped(operands, typed));
  return like(model, call.getResult(0));
}

/// Of the products of i16, in i32.
Reg CpuCode::add_pairs(Reg a, Reg b) {
  const std::map<int64_t, const char*> names{
      {8, "x86.sse2.pmadd.wd"}, {16, "x86.avx2.pmadd.wd"}, {32, "x86.avx512.pmaddw.d.512"}};
  return intrinsic(names.at(a.lanes), {this, nullptr, i32, a.lanes / 2}, {a, b});
}

/// Of the products of bytes, in i16, where they would saturate.
Reg CpuCode::add_pairs_of_bytes(Reg without_sign, Reg with_sign) {
  const char* name = with_sign.lanes == 64 ? "x86.avx512.pmaddubs.w.512" : "x86.avx2.pmadd.ub.sw";
  return intrinsic(name, {this, nullptr, i16, with_sign.lanes / 2}, {without_sign, with_sign});
}

/// The first operand never has -128.
Reg CpuCode::add_bytes(Reg first, Reg second, Reg sum) {
  if (traits().byte_dot == ByteDot::sdot) return intrinsic("aarch64.neon.sdot", sum, {sum, first, second});
  if (traits().byte_dot == ByteDot::vnni)
    return intrinsic(formatted("x86.avx512.vpdpbusd.{}", sum.lanes * bit_width(i32)), sum, {sum, second, first});
  if (sum.dtype == i16) return sum + add_pairs_of_bytes(second, first);

  // The signs move to the first operand, so that no pair saturates.
  const Reg zero = constant(i8, 0, first.lanes);
  const Reg with_signs = first.lanes == 64 ? choose(second < 0, zero - first, first)
                                           : intrinsic("x86.avx2.psign.b", first, {first, second});
  return sum + finished_sum(add_pairs_of_bytes(greater(second, zero - second), with_signs));
}

Reg CpuCode::empty_sum(Packing packing, DType dtype, int64_t lanes) {
  const bool is_narrow = packing == Packing::nibbles && traits().byte_dot == ByteDot::in_pairs;
  return is_narrow ? constant(i16, 0, 2 * lanes) : constant(dtype, 0, lanes);
}

Reg CpuCode::add_product(Packing packing, Reg first, Reg second, Reg sum) {
  if (packing == Packing::none) return multiply_add(first, second, sum);
  const DType part = packing != Packing::pairs ? i8 : sum.dtype == f32 ? bf16 : i16;
  const Reg a = as_lanes_of(part, first);
  const Reg b = as_lanes_of(part, splat(second, first.lanes));
  if (part == i8) return add_bytes(a, b, sum);
  if (part == bf16)
    return intrinsic(formatted("x86.avx512bf16.dpbf16ps.{}", sum.lanes * bit_width(f32)), sum, {sum, a, b});
  return sum + add_pairs(a, b);  // With VNNI, LLVM makes one instruction of the two.
}

Reg CpuCode::finished_sum(Reg sum) { return sum.dtype == i16 ? add_pairs(sum, constant(i16, 1, sum.lanes)) : sum; }

}  // namespace tessera::detail
