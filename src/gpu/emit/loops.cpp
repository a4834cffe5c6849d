#include "codegen/functions.hpp"
#include "codegen/sums.hpp"
#include "gpu/emit/gpu_code.hpp"

namespace tessera::detail {
namespace {

// The limits of a batch, which the registers set. A kernel with a matrix unit has fewer of them to spare.
constexpr int64_t most_results_in_batch = 8;
constexpr int64_t most_steps_in_batch = 16;
constexpr int64_t dearest_batch = 512;

/// Teams of threads reduce a result each. Along rows a team's threads are neighbours, and across columns the teams are.
class TeamReduction {
public:
  TeamReduction(const Scope& scope, Block& block, std::span<const int64_t> parallel, std::span<const int64_t> reduced)
      : scope_(scope),
        code_(block.code),
        stage_(scope.stage()),
        block_(block),
        parallel_(parallel),
        reduced_(reduced),
        team_(stage_.mapping.team),
        teams_(block.threads / team_),
        along_rows_(stage_.mapping.vector != no_loop),
        kind_(stage_.reduction.value_or(Reduction::sum)),
        member_(along_rows_ ? block.thread & (team_ - 1) : block.thread / teams_),
        slot_(along_rows_ ? block.thread / team_ : block.thread & (teams_ - 1)) {}

  /// All threads take every turn, since they meet in it.
  void emit() {
    const int64_t results = stage_.steps({parallel_.begin(), parallel_.end()});
    const Reg slot = widened(slot_, results);
    if (results <= teams_) return emit_turn(slot, results);
    for_range(code_.constant(slot.dtype, 0), code_.constant(slot.dtype, results), teams_,
              [&](Reg first) { emit_turn(first + slot, results); });
  }

private:
  void emit_turn(Reg result, int64_t results) {
    ThreadPlace own = place_at(scope_, parallel_, result);
    const Reg wanted = both(own.inside, result < results);
    const Reg nothing = own.scope.value(stage_.initial[0]);
    const Reg part = code_.branch(wanted, {nothing}, [&] { return Regs{own_part(own.scope, nothing)}; })[0];
    const Reg total = across_team(part);
    own.scope.set_state({total});
    only_if(wanted & same(member_, 0), [&] { store_all(own.scope); });
  }

  Reg own_part(Scope scope, Reg nothing) const {
    const int64_t lanes = stage_.mapping.lanes;
    const int64_t steps = stage_.steps({reduced_.begin(), reduced_.end()}) / lanes;
    scope.hoist(stage_.next);
    const Reg member = widened(member_, steps);
    // Where all members take as many steps, they count alike, and the loop can be unrolled.
    const bool is_even = steps % team_ == 0;
    const auto take_step = [&](Reg step, const Regs& now) {
      const ThreadPlace place = place_at(scope, reduced_, is_even ? step + member : step, lanes);
      const auto next = [&] { return advance(place.scope, now); };
      return place.inside ? code_.branch(place.inside, now, next) : next();
    };
    const Reg first = is_even ? code_.constant(member.dtype, 0) : member;
    const Reg sums =
        Accumulation(stage_).loop({first, code_.constant(first.dtype, steps), team_, ceil_div(steps, team_)},
                                  {code_.splat(nothing, lanes)}, take_step)[0];
    return lanes == 1 ? sums : across_lanes(kind_, sums);
  }

  /// Only the team's first thread gets the right total.
  Reg across_team(Reg part) {
    const int64_t shuffled = along_rows_ ? std::min(team_, code_.traits().warp_lanes) : 1;
    for (int64_t distance = shuffled / 2; distance > 0; distance /= 2)
      part = emit_combine(kind_, part, code_.exchange_in_warp(part, distance));
    if (shuffled == team_) return part;

    const DType dtype = part.dtype;
    if (!block_.partials.contains(dtype)) block_.partials.emplace(dtype, code_.shared(dtype, block_.threads));
    const auto place = [&](Reg thread) { return code_.offset(block_.partials.at(dtype), dtype, thread); };
    code_.store(place(block_.thread), part);
    code_.barrier();
    const int64_t apart = along_rows_ ? shuffled : teams_;
    const Reg total = code_.branch(same(member_, 0), {part}, [&] {
      const int64_t parts = team_ / shuffled;
      return Accumulation(stage_).loop(
          {code_.constant(i32, 1), code_.constant(i32, parts), 1, parts - 1}, {part}, [&](Reg n, const Regs& now) {
            return Regs{emit_combine(kind_, now[0], code_.load(place(block_.thread + n * apart), dtype))};
          });
    })[0];
    code_.barrier();
    return total;
  }

  const Scope& scope_;
  GpuCode& code_;
  const Stage& stage_;
  Block& block_;
  std::span<const int64_t> parallel_;
  std::span<const int64_t> reduced_;
  int64_t team_;
  int64_t teams_;
  bool along_rows_;
  Reduction kind_;
  Reg member_;
  Reg slot_;
};

/// How many results a thread computes before it stores any, so that their loads are on their way together.
int64_t batch_of(const Stage& stage, const Block& block) {
  const auto is_whole = [](const StageLoop& loop) { return loop.kind != StageLoop::Kind::serial && !loop.limit; };
  const int64_t results = stage.steps(stage.loops_of(StageLoop::Kind::parallel));
  const int64_t steps = results / stage.mapping.lanes;
  if (stage.kind == Stage::Kind::scan || !std::ranges::all_of(stage.loops, is_whole) || steps % block.threads != 0)
    return 1;
  const int64_t terms = stage.volume() / results;
  int64_t batch =
      std::gcd(steps / block.threads, block.uses_matrix_unit ? most_results_in_batch / 2 : most_results_in_batch);
  while (batch > 1 && (batch * terms > most_steps_in_batch || batch * terms * stage.cost() > dearest_batch)) batch /= 2;
  return batch;
}

void emit_in_batches(const Scope& scope, const Block& block, std::span<const int64_t> parallel,
                     std::span<const int64_t> reduced, int64_t batch) {
  const Stage& stage = scope.stage();
  const int64_t steps = stage.steps({parallel.begin(), parallel.end()}) / stage.mapping.lanes;
  const Reg thread = widened(block.thread, steps);
  const auto take_batch = [&](Reg first) {
    std::vector<Scope> places;
    for (int64_t n = 0; n < batch; ++n) {
      const Scope place = place_at(scope, parallel, first + thread + n * block.threads, stage.mapping.lanes).scope;
      places.push_back(stage.next.empty() ? place : accumulated(place, reduced));
      places.back().values(mapped(stage.stores, &Store::value));
    }
    std::ranges::for_each(places, store_all);
  };
  // With no loop, LLVM finds what an earlier stage has loaded already.
  if (steps == batch * block.threads) return take_batch(block.code.constant(thread.dtype, 0));
  // ptxas would unroll all of an epilogue, and start its loads while the sums still fill the registers.
  block.code.rolled_loop(block.code.constant(thread.dtype, 0), block.code.constant(thread.dtype, steps),
                         batch * block.threads, take_batch);
}

}  // namespace

void emit_thread_loops(const Scope& scope, Block& block) {
  const Stage& stage = scope.stage();
  const Dims loops = stage.loops_of(StageLoop::Kind::parallel);
  const std::span parallel = std::span(stage.mapping.order).first(loops.size());
  const std::span others = std::span(stage.mapping.order).subspan(loops.size());
  const bool is_in_teams = stage.reduction && !others.empty() && !contains(loops, stage.mapping.vector);
  if (is_in_teams) return TeamReduction(scope, block, parallel, others).emit();
  if (const int64_t batch = batch_of(stage, block); batch > 1)
    return emit_in_batches(scope, block, parallel, others, batch);

  for_each_step(block, stage.steps(loops) / stage.mapping.lanes, [&](Reg step) {
    const ThreadPlace own = place_at(scope, parallel, step, stage.mapping.lanes);
    only_if(own.inside, [&] {
      if (!stage.next.empty()) accumulate_and_store(own.scope, others);
      else for_each_place(own.scope, others, store_all);
    });
  });
}

}  // namespace tessera::detail
