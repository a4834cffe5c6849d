#include "codegen/sums.hpp"

namespace tessera::detail {
namespace {

/// The part of `range` that has `length` indices from `first`. It counts from zero, which saves LLVM a second counter.
Regs loop_in_block(const Accumulation::Range& range, Reg first, int64_t length, const Regs& state,
                   const Accumulation::LoopBody& body) {
  Code& code = *first.code;
  return code.loop(code.constant(first.dtype, 0), lesser(range.end - first, length), range.step, state,
                   [&](Reg offset, const Regs& now) { return body(first + offset, now); });
}

}  // namespace

Accumulation::Accumulation(const Stage& stage) : has_two_parts_(stage.has_two_parts) {
  if (stage.initial.empty() || !is_float(stage.exprs[stage.initial[0]].dtype)) return;
  if (stage.kind == Stage::Kind::product) longest_run_ = longest_product_run;
  if (stage.kind == Stage::Kind::reduce && stage.reduction == Reduction::sum) longest_run_ = longest_reduction_run;
}

int64_t Accumulation::run_of(int64_t trips, int64_t run) const {
  const int64_t block = longest_run_ / run;
  return trips <= block ? trips * run : run_of(ceil_div(trips, block));
}

/// A running sum cannot be a sum of sums, which would round the start of each block in its own way: positive terms
/// could then make it fall. Here the total of the two parts stays exactly what it was, by Knuth's two-sum.
Regs Accumulation::loop_in_two_parts(const Range& range, const Regs& state, const LoopBody& body) const {
  Code& code = *range.first.code;
  const int64_t block = range.step * longest_reduction_run;
  return code.loop(range.first, range.end, block, state, [&](Reg first, const Regs& before) {
    const Regs after = loop_in_block(range, first, block, before, body);
    const Reg recent = after[0];
    const Reg earlier = after[1];
    const Reg total = earlier + recent;
    const Reg moved = total - earlier;
    const Reg left = (earlier - (total - moved)) + (recent - moved);
    const Reg zero = code.constant(left.dtype, 0, left.lanes);
    const Reg is_finite = same(left - left, zero);
    return Regs{choose(is_finite, left, zero), total};
  });
}

Regs Accumulation::loop(const Range& range, const Regs& state, const LoopBody& body, int64_t run) const {
  if (has_two_parts_) return loop_in_two_parts(range, state, body);
  Code& code = *range.first.code;
  const int64_t block = longest_run_ / run;
  if (range.most_trips <= block) return code.loop(range.first, range.end, range.step, state, body);

  const Range blocks{range.first, range.end, range.step * block, ceil_div(range.most_trips, block)};
  return loop(blocks, state, [&](Reg first, const Regs& totals) {
    const Regs zeros = mapped(totals, [&](Reg total) { return code.constant(total.dtype, 0, total.lanes); });
    Regs sums = block == 1 ? body(first, zeros) : loop_in_block(range, first, blocks.step, zeros, body);
    for (std::size_t n = 0; n < sums.size(); ++n) sums[n] = totals[n] + sums[n];
    return sums;
  });
}

Regs Accumulation::nest(Scope scope, std::span<const int64_t> loops, const Regs& state, const ScopeBody& body,
                        int64_t run) const {
  if (loops.empty()) return body(scope, state);
  const std::vector<StageLoop>& all = scope.stage().loops;
  const int64_t outer = loops.front();
  const std::span inner = loops.subspan(1);
  if (all[outer].extent == 1) return nest(scope.at(outer, {}), inner, state, body, run);

  int64_t inner_run = run;
  for (auto number = inner.rbegin(); number != inner.rend(); ++number)
    inner_run = run_of(all[*number].extent, inner_run);
  const auto step = [&](Reg index, const Regs& now) { return nest(scope.at(outer, index), inner, now, body, run); };
  return loop({scope.code().index(0), scope.end_of(outer), 1, all[outer].extent}, state, step, inner_run);
}

}  // namespace tessera::detail
