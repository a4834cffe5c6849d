
#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>

#include "codegen/code_state.hpp"

namespace tessera::detail {

namespace scf = mlir::scf;

Code::Code(const ProcessorTraits& traits) : traits_(traits), state_(std::make_unique<State>()) {
  state_->load_dialects();
}
Code::~Code() = default;

std::string Code::text() const {
  std::string text;
  llvm::raw_string_ostream stream(text);
  state_->module->print(stream);
  return text;
}

Reg Code::constant(DType dtype, Bits bits, int64_t lanes) {
  State& s = *state_;
  const llvm::APInt word(bit_width(dtype), low_word(bits & all_ones(dtype)));
  mlir::TypedAttr attribute;
  if (dtype == f32 || dtype == f64)
    attribute = s.builder.getFloatAttr(
        s.type(dtype), llvm::APFloat(dtype == f32 ? llvm::APFloat::IEEEsingle() : llvm::APFloat::IEEEdouble(), word));
  else attribute = s.builder.getIntegerAttr(s.type(dtype), word);
  if (lanes > 1)
    attribute =
        mlir::DenseElementsAttr::get(mlir::cast<mlir::ShapedType>(s.type(dtype, lanes)), mlir::Attribute(attribute));
  return like({this, nullptr, dtype, lanes}, s.constant(attribute));
}

Reg Code::steps(DType dtype, int64_t lanes, int64_t step) {
  const auto values = mapped(sequence(lanes), [&](int64_t n) {
    return llvm::APInt(bit_width(dtype), low_word(from_number(dtype, n * step)));
  });
  return like({this, nullptr, dtype, lanes}, state_->constant(mlir::DenseElementsAttr::get(
                                                 mlir::cast<mlir::ShapedType>(state_->type(dtype, lanes)), values)));
}

Reg Code::splat(Reg x, int64_t lanes) {
  if (x.lanes >= lanes) return x;
  const Reg wide{this, nullptr, x.dtype, lanes};
  const auto type = mlir::cast<mlir::VectorType>(state_->type(x.dtype, lanes));
  if (auto known = unwrap(x).getDefiningOp<arith::ConstantOp>())
    return like(wide, state_->constant(mlir::DenseElementsAttr::get(type, mlir::Attribute(known.getValue()))));
  return like(wide, state_->make<mlir::vector::BroadcastOp>(type, unwrap(x)));
}

Reg Code::primitive(Fn fn, Reg a) {
  State& s = *state_;
  switch (fn) {
    case Fn::abs: return like(a, s.make<mlir::math::AbsFOp>(unwrap(a)));
    case Fn::negate: return like(a, s.make<arith::NegFOp>(unwrap(a)));
    case Fn::popcount: return like(a, s.make<mlir::math::CtPopOp>(unwrap(a)));
    case Fn::leading_zeros: return like(a, s.make<mlir::math::CountLeadingZerosOp>(unwrap(a)));
    case Fn::floor: return like(a, s.make<mlir::math::FloorOp>(unwrap(a)));
    case Fn::ceil: return like(a, s.make<mlir::math::CeilOp>(unwrap(a)));
    case Fn::round_even: return like(a, s.make<mlir::math::RoundEvenOp>(unwrap(a)));
    case Fn::round_away: return like(a, s.make<mlir::math::RoundOp>(unwrap(a)));
    case Fn::sqrt: return like(a, s.make<mlir::math::SqrtOp>(unwrap(a)));
    default: throw InternalError("{} is not an instruction", short_name(fn));
  }
}

Reg Code::primitive(Fn fn, Reg a, Reg b) {
  State& s = *state_;
  a = splat(a, b.lanes);
  b = splat(b, a.lanes);
  switch (fn) {
    case Fn::add: return like(a, s.by_type<arith::AddFOp, arith::AddIOp>(a, b));
    case Fn::subtract: return like(a, s.by_type<arith::SubFOp, arith::SubIOp>(a, b));
    case Fn::multiply: return like(a, s.by_type<arith::MulFOp, arith::MulIOp>(a, b));
    case Fn::divide: return like(a, s.by_type<arith::DivFOp, arith::DivSIOp, arith::DivUIOp>(a, b));
    case Fn::remainder: return like(a, s.by_type<arith::RemFOp, arith::RemSIOp, arith::RemUIOp>(a, b));
    case Fn::maximum: return like(a, s.by_type<arith::MaximumFOp, arith::MaxSIOp, arith::MaxUIOp>(a, b));
    case Fn::minimum: return like(a, s.by_type<arith::MinimumFOp, arith::MinSIOp, arith::MinUIOp>(a, b));
    case Fn::bit_and: return like(a, s.make<arith::AndIOp>(unwrap(a), unwrap(b)));
    case Fn::bit_or: return like(a, s.make<arith::OrIOp>(unwrap(a), unwrap(b)));
    case Fn::bit_xor: return like(a, s.make<arith::XOrIOp>(unwrap(a), unwrap(b)));
    case Fn::shift_left: return like(a, s.make<arith::ShLIOp>(unwrap(a), unwrap(b)));
    case Fn::shift_right_logical: return like(a, s.make<arith::ShRUIOp>(unwrap(a), unwrap(b)));
    case Fn::shift_right_arithmetic: return like(a, s.make<arith::ShRSIOp>(unwrap(a), unwrap(b)));
    default: return like({this, nullptr, i1, a.lanes}, s.compare(fn, a, b));
  }
}

Reg Code::select(Reg condition, Reg if_true, Reg if_false) {
  const int64_t lanes = std::max({condition.lanes, if_true.lanes, if_false.lanes});
  if_false = splat(if_false, lanes);
  return like(if_false, state_->make<arith::SelectOp>(unwrap(splat(condition, lanes)), unwrap(splat(if_true, lanes)),
                                                      unwrap(if_false)));
}

Reg Code::multiply_add(Reg a, Reg b, Reg c) {
  if (!is_float(a.dtype) || !traits_.fused_multiply_add) return a * b + c;
  const int64_t lanes = std::max({a.lanes, b.lanes, c.lanes});
  a = splat(a, lanes);
  return like(a, state_->make<mlir::math::FmaOp>(unwrap(a), unwrap(splat(b, lanes)), unwrap(splat(c, lanes))));
}

Reg Code::cast(Reg x, DType to) {
  State& s = *state_;
  const Reg model{this, nullptr, to, x.lanes};
  const mlir::Type type = s.type(to, x.lanes);
  const mlir::Type half = State::shaped(to == bf16 ? s.builder.getBF16Type() : s.builder.getF16Type(), x.lanes);
  const mlir::Value from = unwrap(x);
  const bool widens = bit_width(to) > bit_width(x.dtype);
  if (x.dtype == to) return x;
  if (x.dtype == f16) return like(model, s.make<arith::ExtFOp>(type, s.make<arith::BitcastOp>(half, from).getResult()));
  if (is_narrow_float(to))
    return like(model, s.make<arith::BitcastOp>(type, s.make<arith::TruncFOp>(half, from).getResult()));
  if (is_float(x.dtype) && is_float(to))
    return like(model, widens ? mlir::Value(s.make<arith::ExtFOp>(type, from)) : s.make<arith::TruncFOp>(type, from));
  if (is_float(x.dtype))
    return like(model,
                is_signed(to) ? mlir::Value(s.make<arith::FPToSIOp>(type, from)) : s.make<arith::FPToUIOp>(type, from));
  if (is_float(to))
    return like(model, is_signed(x.dtype) ? mlir::Value(s.make<arith::SIToFPOp>(type, from))
                                          : s.make<arith::UIToFPOp>(type, from));
  if (widens)
    return like(model, is_signed(x.dtype) ? mlir::Value(s.make<arith::ExtSIOp>(type, from))
                                          : s.make<arith::ExtUIOp>(type, from));
  return like(model, type == from.getType() ? from : s.make<arith::TruncIOp>(type, from));
}

Reg Code::bitcast(Reg x, DType to) {
  const mlir::Type type = state_->type(to, x.lanes);
  return like({this, nullptr, to, x.lanes},
              type == unwrap(x).getType() ? unwrap(x) : state_->make<arith::BitcastOp>(type, unwrap(x)));
}

Reg Code::call(const std::string& name, Regs arguments) {
  State& s = *state_;
  const mlir::Type type = s.type(arguments[0].dtype);
  auto function = s.module->lookupSymbol<mlir::func::FuncOp>(name);
  if (!function) {
    const mlir::OpBuilder::InsertionGuard guard(s.builder);
    s.builder.setInsertionPointToStart(s.module->getBody());
    function = s.make<mlir::func::FuncOp>(name, s.builder.getFunctionType(std::vector(arguments.size(), type), type));
    function.setPrivate();
  }
  const int64_t lanes = std::max(arguments.front().lanes, arguments.back().lanes);
  if (lanes == 1) return like(arguments[0], s.make<mlir::func::CallOp>(function, unwrap_all(arguments)).getResult(0));
  return loop(index(0), index(lanes), 1, {splat(arguments[0], lanes)}, [&](Reg n, const Regs& results) -> Regs {
    const auto scalar = [&](Reg x) {
      return x.lanes == 1 ? unwrap(x) : s.make<llvm_dialect::ExtractElementOp>(unwrap(x), unwrap(n)).getResult();
    };
    const mlir::Value one = s.make<mlir::func::CallOp>(function, mapped(arguments, scalar)).getResult(0);
    return {like(results[0], s.make<llvm_dialect::InsertElementOp>(unwrap(results[0]), one, unwrap(n)))};
  })[0];
}

Reg Code::shuffle(Reg a, Reg b, const Dims& lanes) {
  return like({this, nullptr, a.dtype, std::ssize(lanes)},
              state_->make<mlir::vector::ShuffleOp>(unwrap(a), unwrap(b), lanes));
}

Reg Code::lane(Reg x, int64_t number) {
  return x.lanes == 1 ? x : like({this, nullptr, x.dtype, 1}, state_->make<mlir::vector::ExtractOp>(unwrap(x), number));
}

Reg Code::vector_of(const Regs& scalars) {
  if (scalars.size() == 1) return scalars[0];
  const Reg model{this, nullptr, scalars[0].dtype, std::ssize(scalars)};
  return like(model,
              state_->make<mlir::vector::FromElementsOp>(state_->type(model.dtype, model.lanes), unwrap_all(scalars)));
}

Pointer Code::offset(Pointer base, DType dtype, Reg index) {
  State& s = *state_;
  return {s.make<llvm_dialect::GEPOp>(State::shaped(unwrap(base).getType(), index.lanes), s.type(in_memory(dtype)),
                                      unwrap(base), mlir::ValueRange{unwrap(index)})
              .getResult()
              .getAsOpaquePointer()};
}

Pointer Code::load_pointer(Pointer from, Reg index) {
  return {state_->make<llvm_dialect::LoadOp>(state_->pointer(), unwrap(offset(from, u64, index)))
              .getResult()
              .getAsOpaquePointer()};
}

Reg Code::load(Pointer from, DType dtype, int64_t lanes, Reg mask) {
  if (dtype == i1) return differ(load(from, u8, lanes, mask), 0);
  State& s = *state_;
  const Reg zeros = mask ? constant(dtype, 0, lanes) : Reg{this, nullptr, dtype, lanes};
  const auto alignment = static_cast<std::uint32_t>(alignment_of(dtype, lanes));
  if (!mask) return like(zeros, s.make<llvm_dialect::LoadOp>(s.type(dtype, lanes), unwrap(from), alignment));
  if (mask.lanes == 1) return branch(mask, {zeros}, [&] { return Regs{load(from, dtype, lanes)}; })[0];
  return like(zeros, s.make<llvm_dialect::MaskedLoadOp>(s.type(dtype, lanes), unwrap(from), unwrap(mask), unwrap(zeros),
                                                        alignment));
}

void Code::store(Pointer to, Reg value, Reg mask) {
  if (value.dtype == i1) value = choose(value, 1, constant(u8, 0, value.lanes));
  const auto alignment = static_cast<std::uint32_t>(alignment_of(value.dtype, value.lanes));
  const bool is_volatile =
      !has_quick_masked_stores() && value.lanes > 1 && unwrap(value).getDefiningOp<arith::SelectOp>();
  if (!mask) state_->make<llvm_dialect::StoreOp>(unwrap(value), unwrap(to), alignment, is_volatile);
  else if (mask.lanes == 1) only_if(mask, [&] { store(to, value); });
  else state_->make<llvm_dialect::MaskedStoreOp>(unwrap(value), unwrap(to), unwrap(mask), alignment);
}

void Code::combine_atomically(Pointer with, Reduction kind, Reg value) {
  using enum llvm_dialect::AtomicBinOp;
  const auto extremum = kind == Reduction::max ? std::pair(max, umax) : std::pair(min, umin);
  const auto op = kind == Reduction::sum ? (is_float(value.dtype) ? fadd : add)
                                         : (is_signed(value.dtype) ? extremum.first : extremum.second);
  state_->make<llvm_dialect::AtomicRMWOp>(op, unwrap(with), unwrap(value), llvm_dialect::AtomicOrdering::monotonic,
                                          state_->atomic_scope);
}

Reg Code::gather(Pointer from, DType dtype, int64_t lanes, Reg mask) {
  if (dtype == i1) return differ(gather(from, u8, lanes, mask), 0);
  const Reg zeros = constant(dtype, 0, lanes);
  return like(zeros, state_->make<llvm_dialect::masked_gather>(
                         state_->type(dtype, lanes), unwrap(from), unwrap(splat(mask ? mask : constant(i1, 1), lanes)),
                         mlir::ValueRange{unwrap(zeros)}, static_cast<std::uint32_t>(element_bytes(dtype))));
}

void Code::scatter(Pointer to, Reg value, Reg mask) {
  value = cast(value, in_memory(value.dtype));
  state_->make<llvm_dialect::masked_scatter>(unwrap(value), unwrap(to),
                                             unwrap(splat(mask ? mask : constant(i1, 1), value.lanes)),
                                             static_cast<std::uint32_t>(element_bytes(value.dtype)));
}

void Code::prefetch(Pointer address) {
  state_->make<llvm_dialect::Prefetch>(unwrap(address), /*rw=*/0U, /*hint=*/2U, /*cache=*/1U);
}

Regs Code::loop(Reg first, Reg end, int64_t step, const Regs& state,
                const std::function<Regs(Reg, const Regs&)>& body) {
  State& s = *state_;
  auto op = s.make<scf::ForOp>(unwrap(first), unwrap(end), unwrap(constant(first.dtype, step)), unwrap_all(state));
  s.inside(op.getBody(), [&] {
    s.make<scf::YieldOp>(unwrap_all(body(like(first, op.getInductionVar()), like_all(state, op.getRegionIterArgs()))));
  });
  return like_all(state, op.getResults());
}

Regs Code::loop_while(const Regs& state, const std::function<Reg(const Regs&)>& condition,
                      const std::function<Regs(const Regs&)>& body) {
  State& s = *state_;
  const std::vector<mlir::Value> initial = unwrap_all(state);
  auto op = s.make<scf::WhileOp>(mlir::TypeRange(mlir::ValueRange(initial)), initial, nullptr, nullptr);
  s.inside(op.getBeforeBody(), [&] {
    s.make<scf::ConditionOp>(unwrap(condition(like_all(state, op.getBeforeArguments()))), op.getBeforeArguments());
  });
  s.inside(op.getAfterBody(), [&] { s.make<scf::YieldOp>(unwrap_all(body(like_all(state, op.getAfterArguments())))); });
  return like_all(state, op.getResults());
}

Regs Code::branch(Reg condition, const Regs& otherwise, const std::function<Regs()>& if_true,
                  const std::function<Regs()>& if_false) {
  State& s = *state_;
  const std::vector<mlir::Value> kept = unwrap_all(otherwise);
  auto op = s.make<scf::IfOp>(mlir::TypeRange(mlir::ValueRange(kept)), unwrap(condition),
                              /*withElseRegion=*/if_false || !kept.empty());
  s.inside(op.thenBlock(), [&] { s.make<scf::YieldOp>(unwrap_all(if_true())); });
  if (op.elseBlock() != nullptr)
    s.inside(op.elseBlock(), [&] { s.make<scf::YieldOp>(if_false ? unwrap_all(if_false()) : kept); });
  return like_all(otherwise, op.getResults());
}

}  // namespace tessera::detail
