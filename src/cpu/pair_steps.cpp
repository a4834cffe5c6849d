// Some processors multiply two pairs of bf16 or i16 and add both products in one instruction: two steps of a sum.

#include "cpu/mapping.hpp"
#include "kernel/rewrite.hpp"

namespace tessera::detail {
namespace {

/// The load that `operand` widens, if nothing but its own stride changes it along `loop`. Otherwise null.
const Expr* narrow_load(const Stage& stage, Ref operand, int64_t loop) {
  const Expr* load = plain_load(stage, operand);
  if (load == nullptr || load == &stage.exprs[operand] || load != &stage.exprs[stage.exprs[operand].arguments[0]])
    return nullptr;
  const std::vector<LoopSet> dependencies = stage.dependencies();
  const auto looks_up = [&](Affine::Term term) {
    return term.atom != stage.atom_of(loop) && dependencies[term.atom].has(loop);
  };
  return std::ranges::any_of(load->affine.terms, looks_up) ? nullptr : load;
}

/// Whether each even step of `loop` and the next read the halves of one word.
bool reads_words(const Stage& stage, const Expr& load, int64_t loop) {
  const auto is_even = [&](Affine::Term term) { return term.atom == stage.atom_of(loop) || term.scale % 2 == 0; };
  return element_bytes(load.dtype) == 2 && stage.stride(load.affine, loop) == 1 && load.affine.constant % 2 == 0 &&
         std::ranges::all_of(load.affine.terms, is_even);
}

Ref pair_of(const Stage& stage, Ref operand, int64_t loop, StageRewriter& rewriter) {
  ExprBuilder& builder = rewriter.builder;
  const Expr& load = *plain_load(stage, operand);
  const DType word = stage.exprs[operand].dtype;
  const Affine address = rewriter.copy(load.affine);
  if (reads_words(stage, load, loop)) return builder.load(load.number, word, builder.quotient(address, 2), always);

  const auto bits = [&](int64_t step) {
    const Ref element = builder.load(load.number, load.dtype, address + step * stage.stride(load.affine, loop), always);
    return builder.convert(builder.apply(is_float(load.dtype) ? Fn::bitcast : Fn::convert, {element}, u16), u32);
  };
  const Ref high = builder.apply(Fn::shift_left, {bits(1), builder.constant(u32, 16)});
  return builder.apply(Fn::bitcast, {builder.apply(Fn::bit_or, {bits(0), high})}, word);
}

}  // namespace

std::optional<DType> pair_type(DType a, DType b, DType sum, const ProcessorTraits& traits) {
  const auto fits = [](DType dtype) { return dtype == i8 || dtype == u8 || dtype == i16; };
  if (traits.bf16_dot && sum == f32 && a == bf16 && b == bf16) return bf16;
  if (traits.i16_dot && sum == i32 && fits(a) && fits(b)) return i16;
  return std::nullopt;
}

int64_t paired_loop(const Stage& stage, const ProcessorTraits& traits) {
  if (!stage.loops_of(StageLoop::Form::written_out).empty()) return no_loop;
  for (const int64_t loop : stage.loops_of(StageLoop::Kind::reduced)) {
    const Expr* first = narrow_load(stage, stage.next[0], loop);
    const Expr* second = narrow_load(stage, stage.next[1], loop);
    if (first != nullptr && second != nullptr && stage.loops[loop].extent % 2 == 0 && !stage.loops[loop].limit &&
        pair_type(first->dtype, second->dtype, stage.exprs[stage.next[0]].dtype, traits) &&
        (reads_words(stage, *first, loop) || element_bytes(first->dtype) == 1))
      return loop;
  }
  return no_loop;
}

Stage pair_steps(const Stage& stage, int64_t loop) {
  StageRewriter rewriter(stage);
  for (int64_t n = 0; n < std::ssize(stage.loops); ++n) {
    if (n == loop)
      rewriter.indices[n] = rewriter.builder.add_loop({stage.loops[n].extent / 2, StageLoop::Kind::reduced}) * 2;
    else rewriter.keep_loop(n);
  }
  for (const Ref operand : stage.next) rewriter.replace(operand, pair_of(stage, operand, loop, rewriter));
  Stage paired = rewriter.finish();
  paired.packing = Packing::pairs;
  return paired;
}

}  // namespace tessera::detail
