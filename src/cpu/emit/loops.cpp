// The vector loop has two bodies: one for whole vectors whose guards are as usual, and a masked one for the borders.

#include "codegen/sums.hpp"
#include "cpu/emit/cpu_code.hpp"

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
      if ((row & block) != 0) continue;
      const Reg lower = code.shuffle(rows[row], rows[row + block], half(0));
      rows[row + block] = code.shuffle(rows[row], rows[row + block], half(1));
      rows[row] = lower;
    }
  }
  return rows;
}

/// A map in square blocks, whose loads along `across` pass through the workspace, transposed.
class TransposingMap {
public:
  TransposingMap(const Scope& scope, Pointer workspace)
      : scope_(scope),
        code_(scope.code()),
        stage_(scope.stage()),
        workspace_(workspace),
        vector_(stage_.mapping.vector),
        across_(stage_.mapping.across),
        lanes_(stage_.mapping.lanes),
        rows_(scope_.end_of(across_)),
        columns_(scope_.end_of(vector_)) {
    for (Ref ref = 0; ref < std::ssize(stage_.exprs); ++ref) {
      if (is_transposed_load(stage_, scope.dependencies(), stage_.exprs[ref], vector_, across_)) turned_.push_back(ref);
    }
  }

  void emit() const {
    const auto blocks = [&](Reg end, const std::function<void(Reg)>& body) {
      for_range(code_.index(0), end, lanes_, body);
    };
    // A pack writes to the cache, so it follows its loads.
    if (stage_.kind == Stage::Kind::pack)
      blocks(columns_, [&](Reg column) { blocks(rows_, [&](Reg row) { any_block(row, column); }); });
    else blocks(rows_, [&](Reg row) { blocks(columns_, [&](Reg column) { any_block(row, column); }); });
  }

private:
  /// Each load has a square of the widest elements.
  Pointer slot(std::size_t load, Reg row) const {
    const Pointer square = code_.offset(workspace_, u64, code_.index(static_cast<int64_t>(load) * lanes_ * lanes_));
    return code_.offset(square, stage_.exprs[turned_[load]].dtype, row * lanes_);
  }

  void any_block(Reg row, Reg column) const {
    const auto is_ragged = [&](int64_t loop) { return stage_.loops[loop].granule() % lanes_ != 0; };
    if (!is_ragged(across_) && !is_ragged(vector_)) return whole_block(row, column);
    const auto side = [&](auto emit_block) {
      return [this, emit_block, row, column] {
        (this->*emit_block)(row, column);
        return Regs{};
      };
    };
    const Reg is_whole = (row + lanes_ <= rows_) & (column + lanes_ <= columns_);
    code_.branch(is_whole, {}, side(&TransposingMap::whole_block), side(&TransposingMap::border_block));
  }

  void whole_block(Reg first_row, Reg column) const {
    for (std::size_t n = 0; n < turned_.size(); ++n) {
      const Regs rows = transposed(mapped(sequence(lanes_), [&](int64_t lane) {
        return scope_.at(vector_, column, lane).vector_at(across_, first_row, 0, lanes_).value(turned_[n]);
      }));
      for (int64_t row = 0; row < lanes_; ++row) code_.store(slot(n, code_.index(row)), rows[row]);
    }
    for_range(code_.index(0), code_.index(lanes_), 1, [&](Reg row) {
      Scope inner = scope_.at(across_, first_row + row).vector_at(vector_, column, 0, lanes_);
      for (std::size_t n = 0; n < turned_.size(); ++n)
        inner.define(turned_[n], code_.load(slot(n, row), stage_.exprs[turned_[n]].dtype, lanes_));
      store_all(inner);
    });
  }

  void border_block(Reg first_row, Reg column) const {
    for_range(first_row, lesser(first_row + lanes_, rows_), 1,
              [&](Reg row) { store_all(scope_.at(across_, row).vector_at(vector_, column, 0, lanes_, columns_)); });
  }

  Scope scope_;
  Code& code_;
  const Stage& stage_;
  Pointer workspace_;
  int64_t vector_;
  int64_t across_;
  int64_t lanes_;
  Reg rows_;
  Reg columns_;
  std::vector<Ref> turned_;
};

/// The reduced loops of one result, of which the last runs in vectors; and its stores.
void accumulate_along_vectors(Scope scope, std::span<const int64_t> loops) {
  const Stage& stage = scope.stage();
  const Mapping& mapping = stage.mapping;
  Code& code = scope.code();
  if (stage.has_two_parts) {
    emit_vectors(scope, {code.constant(f64, 0, mapping.lanes)}, Guards::versioned, add_along_lanes);
    return;
  }
  const Accumulation accumulation(stage);
  const Regs initial{code.splat(scope.value(stage.initial[0]), mapping.lanes)};
  const auto vectors = [](const Scope& inner, const Regs& now) {
    return emit_vectors(inner, now, Guards::versioned, advance);
  };
  const int64_t run = accumulation.run_of(ceil_div(stage.loops[mapping.vector].extent, mapping.lanes));
  const Reg lanes = accumulation.nest(scope, loops.first(loops.size() - 1), initial, vectors, run)[0];
  scope.set_state({across_lanes(stage.reduction.value_or(Reduction::sum), lanes)});
  store_all(scope);
}

/// Those of `loops` along which `address` changes.
Dims loops_moving(const Scope& scope, const Affine& address, std::span<const int64_t> loops) {
  Dims found(loops.begin(), loops.end());
  std::erase_if(found, [&](int64_t loop) {
    return std::ranges::none_of(address.terms, [&](Affine::Term term) { return scope.changes(term.atom, loop); });
  });
  return found;
}

}  // namespace

void emit_loops(Scope scope, Pointer workspace) {
  const Stage& stage = scope.stage();
  const Mapping& mapping = stage.mapping;
  const std::span order(mapping.order);
  const std::span reduced = order.last(stage.loops_of(StageLoop::Kind::reduced).size());
  const std::span outer = order.first(order.size() - reduced.size());
  const bool accumulates = !stage.next.empty();
  const auto step = [&](Scope place, const Regs& none) {
    for (const Prefetch& ahead : mapping.prefetches)
      for_each_place(place, loops_moving(place, ahead.address, reduced), [&](Scope term) { term.prefetch(ahead); });
    if (!accumulates) store_all(place);
    else if (!reduced.empty() && reduced.back() == mapping.vector) accumulate_along_vectors(place, reduced);
    else accumulate_and_store(place, reduced);
    return none;
  };

  scope.hoist(roots_of(stage));
  if (mapping.across != no_loop) {
    for_each_place(scope, outer.first(outer.size() - 2),
                   [&](const Scope& place) { TransposingMap(place, workspace).emit(); });
  } else if (!outer.empty() && outer.back() == mapping.vector) {
    const Guards guards = accumulates ? Guards::plain : Guards::versioned;
    for_each_place(scope, outer.first(outer.size() - 1),
                   [&](const Scope& place) { emit_vectors(place, {}, guards, step); });
  } else {
    emit_nest(scope, outer, {}, step);
  }
}

}  // namespace tessera::detail
