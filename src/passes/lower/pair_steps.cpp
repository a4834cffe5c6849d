// Some processors multiply two pairs of bf16 or i16 and add both products in one instruction: two steps of a sum.

#include "passes/lower/mapping.hpp"

namespace tessera::detail {
namespace {

/// The load that `operand` widens, if nothing but its own stride changes it along `loop`. Otherwise null.
const Expr* narrow_load(const Stage& stage, Ref operand, int64_t loop) {
  const Expr* load = plain_load(stage, operand);
  if (load == nullptr || load == &stage.exprs[operand] || load != &stage.exprs[stage.exprs[operand].arguments[0]])
    return nullptr;
  const std::vector<std::uint64_t> masks = stage.dependencies();
  const auto looks_up = [&](Affine::Term term) {
    return term.atom != stage.atom_of(loop) && (masks[term.atom] >> loop & 1) != 0;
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
    const Affine at = address + step * stage.stride(load.affine, loop);
    const Ref element = builder.load(load.number, load.dtype == bf16 ? u16 : load.dtype, at, always);
    return builder.convert(builder.convert(element, u16), u32);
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
  for (const int64_t loop : stage.loops_of(StageLoop::Kind::reduced)) {
    const Expr* first = narrow_load(stage, stage.next[0], loop);
    const Expr* second = narrow_load(stage, stage.next[1], loop);
    if (first != nullptr && second != nullptr && stage.loops[loop].extent % 2 == 0 &&
        pair_type(first->dtype, second->dtype, stage.exprs[stage.next[0]].dtype, traits) &&
        reads_words(stage, *first, loop))
      return loop;
  }
  return -1;
}

Stage pair_steps(const Stage& stage, int64_t loop) {
  StageRewriter rewriter(stage);
  for (int64_t n = 0; n < std::ssize(stage.loops); ++n) {
    StageLoop own = stage.loops[n];
    if (own.limit) own.limit = rewriter.copy(*own.limit);
    if (n == loop) own.extent /= 2;
    rewriter.indices[n] = rewriter.add_loop(own) * (n == loop ? 2 : 1);
  }
  for (const Ref operand : stage.next) rewriter.replace(operand, pair_of(stage, operand, loop, rewriter));
  Stage paired = rewriter.finish();
  paired.pairs = true;
  return paired;
}

}  // namespace tessera::detail
