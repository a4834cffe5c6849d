#include "gpu/products/matrix_types.hpp"

namespace tessera::detail {
namespace {

/// Whether `wide` has all values of `narrow`, as far as matrix units care.
bool holds(DType wide, DType narrow) {
  if (wide == narrow || narrow == i1) return true;
  if (is_float(narrow)) return is_float(wide) && bit_width(wide) > bit_width(narrow);
  return bit_width(narrow) == bit_width(i8) && bit_width(wide) > bit_width(i8) && (is_float(wide) || is_signed(wide));
}

bool is_function(const Expr& expr, Fn fn) { return expr.kind == Expr::Kind::apply && expr.fn() == fn; }

bool is_zero(const Expr& expr) { return expr.kind == Expr::Kind::constant && expr.bits == 0; }

/// Whether `dtype` has every value that an expression can take.
bool fits(const Exprs& exprs, Ref ref, DType dtype) {
  const Expr& expr = exprs[ref];
  if (holds(dtype, expr.dtype)) return true;
  if (is_function(expr, Fn::convert)) return holds(expr.dtype, dtype) && fits(exprs, expr.arguments[0], dtype);
  return is_function(expr, Fn::select) && is_zero(exprs[expr.arguments[2]]) && fits(exprs, expr.arguments[1], dtype);
}

}  // namespace

std::optional<DType> matrix_type_of(const Stage& product, MatrixUnit unit) {
  const DType sum = product.exprs[product.next[0]].dtype;
  if (unit == MatrixUnit::none || (sum != f32 && sum != i32)) return std::nullopt;
  for (const DType dtype : sum == f32 ? std::vector{bf16, f16} : std::vector{i8}) {
    if (std::ranges::all_of(product.next, [&](Ref operand) { return fits(product.exprs, operand, dtype); }))
      return dtype;
  }
  return product.is_rough && unit != MatrixUnit::mfma ? std::optional(f32) : std::nullopt;
}

Ref narrowed(ExprBuilder& builder, Ref operand, DType dtype) {
  const Expr expr = builder.exprs[operand];
  if (holds(dtype, expr.dtype) || expr.kind == Expr::Kind::constant) return builder.convert(operand, dtype);
  if (is_function(expr, Fn::convert)) return narrowed(builder, expr.arguments[0], dtype);
  return builder.where(expr.arguments[0], narrowed(builder, expr.arguments[1], dtype));
}

}  // namespace tessera::detail
