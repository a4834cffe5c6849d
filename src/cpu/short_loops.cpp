// Arrays of points, colours or tiny matrices have loops that are far shorter than a vector. Those are written out, and
// what is left is one map along the long loop.

#include "cpu/mapping.hpp"
#include "kernel/rewrite.hpp"

namespace tessera::detail {
namespace {

using Kind = StageLoop::Kind;

constexpr int64_t shortest_long_loop = 64;
constexpr int64_t most_written_out = 384;  ///< The cost of all steps.

/// Gives `builder` the stores of one place in the parallel loops, after all steps of the `reduced` ones.
std::vector<Store> stores_at(const Stage& stage, std::vector<Affine> indices, const Dims& reduced,
                             ExprBuilder& builder) {
  const auto copier_with = [&](const std::vector<Ref>& state) {
    ExprCopier copier(stage, builder);
    copier.indices = indices;
    for (Ref ref = 0; !state.empty() && ref < std::ssize(stage.exprs); ++ref) {
      if (stage.exprs[ref].kind == Expr::Kind::state) copier.replace(ref, state[stage.exprs[ref].number]);
    }
    return copier;
  };
  const auto copy_all = [](ExprCopier copier, const std::vector<Ref>& refs) {
    return mapped(refs, [&](Ref ref) { return copier.copy(ref); });
  };
  std::vector<Ref> state = copy_all(copier_with({}), stage.initial);
  for_each_index(mapped(pick(stage.loops, reduced), &StageLoop::extent), [&](const Dims& steps) {
    for (std::size_t n = 0; n < reduced.size(); ++n) indices[reduced[n]] = {steps[n]};
    state = copy_all(copier_with(state), stage.next);
  });
  ExprCopier last = copier_with(state);
  return mapped(stage.stores, [&](const Store& store) {
    return Store{store.buffer, last.copy(store.address), last.copy(store.value),
                 builder.both(last.copy(store.guard), always)};
  });
}

}  // namespace

Dims short_loops(const Stage& stage) {
  if ((stage.kind != Stage::Kind::map && stage.kind != Stage::Kind::reduce) || !stage.loops_of(Kind::serial).empty())
    return {};
  const auto is_short = [&](int64_t loop) {
    return stage.loops[loop].extent <= longest_short_loop && !stage.loops[loop].limit;
  };
  if (!std::ranges::all_of(stage.loops_of(Kind::reduced), is_short)) return {};

  // They lie between the steps of a long loop.
  LoopSet interleaved;
  for (const MemoryAccess& access : accesses(stage)) {
    Dims run;
    int64_t stride = 1;
    const auto distance = [&](int64_t loop) { return stage.stride(*access.address, loop); };
    for (const int64_t loop : sorted_by(sequence(std::ssize(stage.loops)), distance)) {
      if (distance(loop) == 0) continue;
      if (distance(loop) != stride) break;
      if (!is_short(loop)) {
        for (const int64_t inner : stage.loops[loop].extent >= shortest_long_loop ? run : Dims{})
          interleaved.add(inner);
        break;
      }
      run.push_back(loop);
      stride *= stage.loops[loop].extent;
    }
  }
  if (interleaved == LoopSet{}) return {};
  for (const int64_t loop : stage.loops_of(Kind::reduced)) interleaved.add(loop);
  const Dims loops = stage.loops_in(interleaved);
  return stage.steps(loops) * stage.cost() <= most_written_out ? loops : Dims{};
}

Stage write_out(const Stage& stage, const Dims& loops) {
  if (loops.empty()) return stage;
  const Dims reduced = stage.loops_of(Kind::reduced);
  const Dims parallel = without(loops, reduced);
  StageRewriter rewriter(stage);
  for (const int64_t loop : other_dims(std::ssize(stage.loops), loops)) rewriter.keep_loop(loop);
  std::vector<Store> stores;
  for_each_index(mapped(pick(stage.loops, parallel), &StageLoop::extent), [&](const Dims& steps) {
    for (std::size_t n = 0; n < parallel.size(); ++n) rewriter.indices[parallel[n]] = {steps[n]};
    stores = joined(std::move(stores), stores_at(stage, rewriter.indices, reduced, rewriter.builder));
  });
  return merge_loops(rewriter.builder.finish(Stage::Kind::map, std::move(stores)));
}

}  // namespace tessera::detail
