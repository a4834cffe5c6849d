// The vector loop has two bodies: one for whole vectors whose guards are as usual, and a masked one for the borders.

#include "emit/functions.hpp"
#include "emit/stages.hpp"
#include "emit/sums.hpp"
#include "passes/lower/mapping.hpp"

namespace tessera::detail {
namespace {

std::vector<Ref> roots_of(const Stage& stage) {
  std::vector<Ref> roots = stage.next;
  for (const Store& store : stage.stores) {
    roots.insert(roots.end(), {store.value, store.guard});
    for (const Affine::Term term : store.address.terms) roots.push_back(term.atom);
  }
  return roots;
}

/// Runs `body` where the guards are assumed to be as usual, if they are, and `general` otherwise.
Regs by_guards(Scope scope, const Regs& state, const ScopeBody& body, const std::function<Regs()>& general) {
  const Reg usual = scope.guards_are_usual();
  if (!usual) return body(scope, state);
  scope.assume_usual_guards();
  return scope.code().branch(usual, state, [&] { return body(scope, state); }, general);
}

/// Runs `body` for each vector of the stage's vector loop. With `plain`, guards are left to the body.
enum class Guards : std::uint8_t { versioned, plain };
Regs emit_vectors(Scope scope, const Regs& state, Guards guards, const ScopeBody& body) {
  Code& code = scope.code();
  const int64_t loop = scope.stage().mapping.vector;
  const int64_t lanes = scope.stage().mapping.lanes;
  scope.hoist(roots_of(scope.stage()));
  const Reg end = scope.end_of(loop);
  const bool ragged = scope.stage().loops[loop].granule() % lanes != 0;
  const int64_t extent = scope.stage().loops[loop].extent;
  if (extent < lanes) return body(scope.vector_at(loop, {}, 0, lanes, end), state);
  const auto step = [&](Reg index, const Regs& now) {
    Scope whole = scope.vector_at(loop, index, 0, lanes);
    const Reg fast = both(ragged ? (index ? index + lanes : code.index(lanes)) <= end : Reg{},
                          guards == Guards::versioned ? whole.guards_are_usual() : Reg{});
    if (!fast) return body(whole, now);
    if (guards == Guards::versioned) whole.assume_usual_guards();
    return code.branch(
        fast, now, [&] { return body(whole, now); },
        [&] { return body(scope.vector_at(loop, index, 0, lanes, ragged ? end : Reg{}), now); });
  };
  if (extent == lanes) return step({}, state);
  if (scope.stage().kind != Stage::Kind::reduce) return code.loop(code.index(0), end, lanes, state, step);
  return Accumulation(scope.stage()).loop({code.index(0), end, lanes, ceil_div(extent, lanes)}, state, step);
}

/// A running sum of f32 whose vectors run along it. Each lane adds those before it in another order than its neighbour
/// does, so only in f64 are they sure to rise with positive terms. That also makes a second part needless.
Regs add_along_lanes(Scope scope, const Regs& earlier) {
  Code& code = scope.code();
  const Stage& stage = scope.stage();
  const int64_t lanes = stage.mapping.lanes;
  const Reg nothing = code.constant(f32, 0, lanes);
  const std::vector<Ref>& addends = stage.exprs[stage.next[0]].arguments;
  const Ref term = addends[stage.exprs[addends[0]].kind == Expr::Kind::state ? 1 : 0];
  Reg sums = code.cast(code.splat(scope.value(term), lanes), f64);
  for (int64_t distance = 1; distance < lanes; distance *= 2) {
    const auto before = [&](int64_t lane) { return lane < distance ? lanes : lane - distance; };
    sums = sums + code.shuffle(sums, code.constant(f64, 0, lanes), mapped(sequence(lanes), before));
  }
  scope.set_state({code.cast(earlier[0] + sums, f32), nothing});
  store_all(scope);
  return {earlier[0] + code.shuffle(sums, sums, Dims(lanes, lanes - 1))};
}

/// Transposes a square of registers by interleaving its halves, once for each bit of its size.
Regs transposed(Regs rows) {
  Code& code = *rows[0].code;
  const int64_t size = std::ssize(rows);
  for (int64_t block = size / 2; block > 0; block /= 2) {
    const auto half = [&](int64_t upper) {
      return mapped(sequence(size), [&](int64_t lane) {
        return (lane & block) == 0 ? lane + upper * block : size + lane - (1 - upper) * block;
      });
    };
    for (int64_t row = 0; row < size; ++row) {
      if ((row & block) == 0)
        std::tie(rows[row], rows[row + block]) = std::pair(code.shuffle(rows[row], rows[row + block], half(0)),
                                                           code.shuffle(rows[row], rows[row + block], half(1)));
    }
  }
  return rows;
}

/// A map in square blocks, whose loads along `across` pass through the workspace, transposed.
void emit_blocks(Scope scope) {
  Code& code = scope.code();
  const Stage& stage = scope.stage();
  const Mapping& mapping = stage.mapping;
  const int64_t lanes = mapping.lanes;
  std::vector<Ref> turned;
  for (Ref ref = 0; ref < std::ssize(stage.exprs); ++ref) {
    if (is_transposed_load(stage, scope.dependencies(), stage.exprs[ref], mapping.vector, mapping.across))
      turned.push_back(ref);
  }
  const auto slot = [&](std::size_t n, Reg row) {
    return code.offset(code.offset(scope.kernel().workspace, u64, code.index(static_cast<int64_t>(n) * lanes * lanes)),
                       stage.exprs[turned[n]].dtype, row * lanes);
  };
  const auto whole_block = [&](Reg first_row, Reg column) {
    for (std::size_t n = 0; n < turned.size(); ++n) {
      const Regs rows = transposed(mapped(sequence(lanes), [&](int64_t lane) {
        return scope.at(mapping.vector, column, lane).vector_at(mapping.across, first_row, 0, lanes).value(turned[n]);
      }));
      for (int64_t row = 0; row < lanes; ++row) code.store(slot(n, code.index(row)), rows[row]);
    }
    return code.loop(code.index(0), code.index(lanes), 1, {}, [&](Reg row, const Regs& /*state*/) {
      Scope inner = scope.at(mapping.across, first_row + row).vector_at(mapping.vector, column, 0, lanes);
      for (std::size_t n = 0; n < turned.size(); ++n)
        inner.define(turned[n], code.load(slot(n, row), stage.exprs[turned[n]].dtype, lanes));
      return store_all(inner);
    });
  };
  const Reg rows = scope.end_of(mapping.across);
  const Reg columns = scope.end_of(mapping.vector);
  // A pack writes to the cache, so it follows its loads.
  const bool by_loads = stage.kind == Stage::Kind::pack;
  code.loop(code.index(0), by_loads ? columns : rows, lanes, {}, [&](Reg outer, const Regs& /*state*/) {
    return code.loop(code.index(0), by_loads ? rows : columns, lanes, {}, [&](Reg inner, const Regs& /*state*/) {
      const Reg first_row = by_loads ? inner : outer;
      const Reg column = by_loads ? outer : inner;
      if (stage.loops[mapping.across].granule() % lanes == 0 && stage.loops[mapping.vector].granule() % lanes == 0)
        return whole_block(first_row, column);
      return code.branch(
          (first_row + lanes <= rows) & (column + lanes <= columns), {}, [&] { return whole_block(first_row, column); },
          [&] {
            return code.loop(first_row, lesser(first_row + lanes, rows), 1, {}, [&](Reg row, const Regs& /*state*/) {
              return store_all(scope.at(mapping.across, row).vector_at(mapping.vector, column, 0, lanes, columns));
            });
          });
    });
  });
}

}  // namespace

Regs store_all(Scope scope) {
  const std::vector<Store>& stores = scope.stage().stores;
  const Regs values = scope.values(mapped(stores, &Store::value));
  for (std::size_t n = 0; n < stores.size(); ++n) scope.store(stores[n], values[n]);
  return {};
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
    next = {emit_combine(stage.reduction.value_or(Reduction::max), pair[0], pair[1])};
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

Regs emit_accumulation(Scope scope, std::span<const int64_t> loops) {
  const Stage& stage = scope.stage();
  const Mapping& mapping = stage.mapping;
  if (stage.has_two_parts && !loops.empty() && loops.back() == mapping.vector) {
    emit_vectors(scope, {scope.code().constant(f64, 0, mapping.lanes)}, Guards::versioned, add_along_lanes);
    return {};
  }
  Regs state =
      mapped(scope.values(stage.initial), [&](Reg initial) { return scope.code().splat(initial, mapping.lanes); });
  const Accumulation accumulation(stage);
  if (!loops.empty() && loops.back() == mapping.vector) {
    const auto vectors = [](const Scope& inner, const Regs& now) {
      return emit_vectors(inner, now, Guards::versioned, advance);
    };
    const int64_t run = accumulation.run_of(ceil_div(stage.loops[mapping.vector].extent, mapping.lanes));
    state = accumulation.nest(scope, loops.first(loops.size() - 1), state, vectors, run);
    state = {across_lanes(stage.reduction.value_or(Reduction::sum), state[0])};
  } else {
    scope.hoist(stage.next);
    state = accumulation.nest(scope, loops, state, [](const Scope& inner, const Regs& now) {
      return inner.mask() ? advance(inner, now) : by_guards(inner, now, advance, [&] { return advance(inner, now); });
    });
  }
  if (stage.kind == Stage::Kind::scan) return {};
  scope.set_state(state);
  return store_all(scope);
}

Regs emit_nest(Scope scope, std::span<const int64_t> loops, const Regs& state, const ScopeBody& body) {
  if (loops.empty()) return body(scope, state);
  const int64_t loop = loops.front();
  if (scope.stage().loops[loop].extent == 1) return emit_nest(scope.at(loop, {}), loops.subspan(1), state, body);
  return scope.code().loop(scope.code().index(0), scope.end_of(loop), 1, state, [&](Reg index, const Regs& now) {
    return emit_nest(scope.at(loop, index), loops.subspan(1), now, body);
  });
}

void emit_loops(const Scope& scope, const std::vector<Prefetch>& ahead) {
  const Stage& stage = scope.stage();
  const Mapping& mapping = stage.mapping;
  const std::span order(mapping.order);
  const std::size_t free = order.size() - stage.loops_of(StageLoop::Kind::reduced).size();
  const bool vectorised = free > 0 && order[free - 1] == mapping.vector;
  const bool accumulates = !stage.next.empty();
  const ScopeBody body = [&](Scope inner, const Regs& /*state*/) {
    for (const auto& [buffer, dtype, address] : ahead) {
      for (int64_t lane = 0; lane < mapping.lanes; lane += buffer_alignment / element_bytes(dtype))
        inner.code().prefetch(inner.address(buffer, dtype, address + lane));
    }
    return accumulates ? emit_accumulation(inner, order.subspan(free)) : store_all(inner);
  };
  Scope outer = scope;
  outer.hoist(roots_of(stage));
  emit_nest(outer,
            order.first(free - (mapping.across >= 0 ? 2
                                : vectorised        ? 1
                                                    : 0)),
            {}, [&](const Scope& inner, const Regs& none) {
              if (mapping.across >= 0) return emit_blocks(inner), none;
              return vectorised ? emit_vectors(inner, none, accumulates ? Guards::plain : Guards::versioned, body)
                                : body(inner, none);
            });
}

}  // namespace tessera::detail
