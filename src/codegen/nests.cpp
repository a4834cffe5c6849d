#include "codegen/nests.hpp"

#include "codegen/functions.hpp"
#include "codegen/sums.hpp"

namespace tessera::detail {
namespace {

/// As `advance`, in two versions if the guards have usual values: one that assumes them, and one for the borders.
Regs advance_by_guards(Scope scope, const Regs& state) {
  const Reg usual = scope.mask() ? Reg{} : scope.guards_are_usual();
  if (!usual) return advance(scope, state);
  Scope assuming = scope;
  assuming.assume_usual_guards();
  return scope.code().branch(
      usual, state, [&] { return advance(assuming, state); }, [&] { return advance(scope, state); });
}

/// The registers that it carries are the state of MLIR's loop.
void emit_tile_loop(const TileLoop& loop, KernelValues& values, const LeafEmitters& leaves) {
  const Stage bounds{.exprs = loop.exprs};
  Scope scope(values, bounds);
  const Reg first = loop.first == Affine{} ? values.code.index(0) : greater(scope.index_value(loop.first), 0);
  const Reg end = loop.limit ? lesser(scope.index_value(*loop.limit), loop.extent) : values.code.index(loop.extent);

  const auto outside = values.registers;
  Dims carried = loop.carried;
  std::erase_if(carried, [&](int64_t buffer) { return !outside.contains(buffer); });
  const auto state = [&] {
    Regs all;
    for (const int64_t buffer : carried) {
      for (const auto& [number, held] : values.registers.at(buffer)) all.push_back(held);
    }
    return all;
  };
  const auto restore = [&](const Regs& all) {
    values.registers = outside;
    auto next = all.begin();
    for (const int64_t buffer : carried) {
      for (auto& [number, held] : values.registers.at(buffer)) held = *next++;
    }
  };

  const auto emit_trip = [&](Reg trip, const Regs& now) {
    restore(now);
    values.trips.push_back(trip);
    emit_statements(loop.body, values, leaves);
    values.trips.pop_back();
    return state();
  };
  const Regs before = state();
  if (loop.condition != always) {
    const auto goes_on = [&](const Regs& now) { return (now[0] < end) & Scope(values, bounds).value(loop.condition); };
    values.code.loop_while({first}, goes_on, [&](const Regs& now) {
      emit_trip(now[0], before);
      return Regs{now[0] + 1};
    });
  } else if (loop.extent == 1 && values.code.can_sync_in_branches())
    restore(values.code.branch(first < end, before, [&] { return emit_trip(first, before); }));
  else restore(values.code.loop(first, end, 1, before, emit_trip));
}

}  // namespace

Regs place_in_grid(Reg task, const Dims& grid) {
  Regs digits(grid.size());
  Reg rest = task.code->bitcast(task, unsigned_of_width(bit_width(task.dtype)));
  for (int64_t dim = std::ssize(grid) - 1; dim >= 0; --dim) {
    digits[dim] = task.code->cast(dim == 0 ? rest : rest % grid[dim], i64);
    if (dim > 0) rest = rest / grid[dim];
  }
  return digits;
}

void emit_statements(const Statements& statements, KernelValues& values, const LeafEmitters& leaves) {
  for (const Statement& statement : statements) {
    if (const auto* stage = std::get_if<Stage>(&statement)) leaves.stage(Scope(values, *stage));
    else if (const auto* loop = std::get_if<TileLoop>(&statement)) emit_tile_loop(*loop, values, leaves);
    else if (const auto* await = std::get_if<Await>(&statement)) leaves.await(*await);
    else if (const auto* cue = std::get_if<Cue>(&statement)) leaves.cue(*cue);
    else leaves.sync();
  }
}

Regs emit_nest(Scope scope, std::span<const int64_t> loops, const Regs& state, const ScopeBody& body) {
  if (loops.empty()) return body(scope, state);
  const int64_t loop = loops.front();
  if (scope.stage().loops[loop].extent == 1) return emit_nest(scope.at(loop, {}), loops.subspan(1), state, body);
  return scope.code().loop(scope.code().index(0), scope.end_of(loop), 1, state, [&](Reg index, const Regs& now) {
    return emit_nest(scope.at(loop, index), loops.subspan(1), now, body);
  });
}

void for_each_place(const Scope& scope, std::span<const int64_t> loops, const std::function<void(Scope)>& body) {
  emit_nest(scope, loops, {}, [&](const Scope& place, const Regs& none) {
    body(place);
    return none;
  });
}

void store_all(Scope scope) {
  const std::vector<Store>& stores = scope.stage().stores;
  const Regs values = scope.values(mapped(stores, &Store::value));
  for (std::size_t n = 0; n < stores.size(); ++n) {
    if (scope.store_pair(n, values)) ++n;
    else scope.store(stores[n], values[n]);
  }
}

Regs advance(Scope scope, const Regs& state) {
  const Stage& stage = scope.stage();
  scope.set_state(state);
  Regs next;
  const Expr& first = stage.exprs[stage.next[0]];
  const bool picks = (stage.reduction == Reduction::max || stage.reduction == Reduction::min) &&
                     first.kind == Expr::Kind::apply && first.arguments.size() == 2;
  if (picks) {
    const Regs pair = scope.values(first.arguments);
    next = {emit_combine(*stage.reduction, pair[0], pair[1])};
  } else {
    next = scope.values(stage.next);
  }
  const bool keeps = scope.mask() && stage.loops[stage.mapping.vector].kind == StageLoop::Kind::reduced;
  for (std::size_t n = 0; n < next.size(); ++n)
    next[n] = keeps ? choose(scope.mask(), next[n], state[n]) : scope.code().splat(next[n], state[n].lanes);
  if (stage.kind == Stage::Kind::scan) {
    scope.set_state(next);
    store_all(scope);
  }
  return next;
}

Reg across_lanes(Reduction kind, Reg x) {
  Code& code = *x.code;
  while (x.lanes > 2)
    x = emit_combine(kind, code.shuffle(x, x, sequence(x.lanes / 2)),
                     code.shuffle(x, x, sequence(x.lanes / 2, x.lanes / 2)));
  return emit_combine(kind, code.lane(x, 0), code.lane(x, 1));
}

Scope accumulated(Scope scope, std::span<const int64_t> loops) {
  const Stage& stage = scope.stage();
  const Regs initial =
      mapped(scope.values(stage.initial), [&](Reg one) { return scope.code().splat(one, stage.mapping.lanes); });
  scope.hoist(stage.next);
  scope.set_state(Accumulation(stage).nest(scope, loops, initial, advance_by_guards));
  return scope;
}

void accumulate_and_store(const Scope& scope, std::span<const int64_t> loops) {
  const Scope last = accumulated(scope, loops);
  if (scope.stage().kind != Stage::Kind::scan) store_all(last);
}

}  // namespace tessera::detail
