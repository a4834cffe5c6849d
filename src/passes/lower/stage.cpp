#include "passes/lower/stage.hpp"

namespace tessera::detail {
namespace {

/// Whether a step of `outer` is a whole run of `inner`, everywhere.
bool can_merge(const Stage& stage, int64_t outer, int64_t inner) {
  const StageLoop& a = stage.loops[outer];
  const StageLoop& b = stage.loops[inner];
  const bool keeps_order = a.kind == StageLoop::Kind::parallel ||
                           ((stage.reduction || stage.kind == Stage::Kind::product) && stage.kind != Stage::Kind::scan);
  if (outer == inner || a.kind != b.kind || b.limit || !keeps_order) return false;
  const Ref i = stage.atom_of(outer);
  const Ref j = stage.atom_of(inner);
  const auto fits = [&](const Affine& affine) { return affine.scale_of(i) == affine.scale_of(j) * b.extent; };
  return std::all_of(stage.stores.begin(), stage.stores.end(),
                     [&](const Store& store) { return fits(store.address); }) &&
         std::all_of(stage.exprs.begin(), stage.exprs.end(), [&](const Expr& expr) { return fits(expr.affine); });
}

/// Rebuilds it with `outer` as part of `inner`, if they are given.
Stage merged_pair(const Stage& stage, int64_t outer, int64_t inner) {
  StageRewriter rewriter(stage);
  for (int64_t n = 0; n < std::ssize(stage.loops); ++n) {
    StageLoop loop = stage.loops[n];
    const bool needed = loop.kind == StageLoop::Kind::serial && stage.kind == Stage::Kind::sort;
    if (n == outer || (loop.extent == 1 && !needed)) continue;
    if (n == inner && stage.loops[outer].limit) loop.limit = stage.loops[outer].limit.value_or(Affine{}) * loop.extent;
    if (n == inner) loop.extent *= stage.loops[outer].extent;
    if (loop.limit) loop.limit = rewriter.copy(*loop.limit);
    rewriter.indices[n] = rewriter.add_loop(loop);
  }
  return rewriter.finish();
}

}  // namespace

int64_t StageLoop::granule() const {
  int64_t common = extent;
  if (!limit) return common;
  for (const Affine::Term term : limit->terms) common = std::gcd(common, term.scale);
  return std::gcd(common, limit->constant);
}

Ref Stage::atom_of(int64_t loop) const {
  const auto found = std::find_if(exprs.begin(), exprs.end(), [&](const Expr& expr) {
    return expr.kind == Expr::Kind::loop && expr.number == loop;
  });
  return found == exprs.end() ? always : static_cast<Ref>(found - exprs.begin());
}

Dims Stage::loops_of(StageLoop::Kind wanted) const {
  Dims found = sequence(std::ssize(loops));
  std::erase_if(found, [&](int64_t loop) { return loops[loop].kind != wanted; });
  return found;
}

std::vector<std::uint64_t> Stage::dependencies() const {
  std::vector<std::uint64_t> masks;
  for (const Expr& expr : exprs) {
    const auto rewritten = [&](const Store& store) {
      return expr.kind == Expr::Kind::load && store.buffer == expr.number;
    };
    std::uint64_t mask = expr.kind == Expr::Kind::loop ? std::uint64_t{1} << expr.number : 0;
    // What a scatter reads of its own result changes with every serial step.
    for (const int64_t loop :
         std::any_of(stores.begin(), stores.end(), rewritten) ? loops_of(StageLoop::Kind::serial) : Dims{})
      mask |= std::uint64_t{1} << loop;
    if (expr.kind == Expr::Kind::state) mask = ~mask;
    for (const Affine::Term term : expr.affine.terms) mask |= masks[term.atom];
    for (const Ref argument : expr.arguments) mask |= masks[argument];
    masks.push_back(mask);
  }
  return masks;
}

int64_t Stage::cost() const {
  int64_t total = std::ssize(stores);
  for (const Expr& expr : exprs)
    total += expr.kind == Expr::Kind::apply ? info(expr.fn()).cost : expr.kind == Expr::Kind::load ? 1 : 0;
  return total;
}

std::vector<Access> accesses(const Stage& stage) {
  std::vector<Access> found;
  for (const Expr& expr : stage.exprs) {
    if (expr.kind == Expr::Kind::load) found.push_back({expr.number, expr.dtype, &expr.affine, false});
  }
  for (const Store& store : stage.stores)
    found.push_back({store.buffer, stage.exprs[store.value].dtype, &store.address, true});
  return found;
}

Affine StageRewriter::add_loop(StageLoop loop) {
  loops.push_back(std::move(loop));
  return builder.loop(std::ssize(loops) - 1, loops.back().extent);
}

Affine StageRewriter::copy(const Affine& affine) {
  Affine total{affine.constant};
  for (const auto& [atom, scale] : affine.terms) {
    const Expr& expr = source_.exprs[atom];
    std::optional<Affine>& known = atoms_[atom];
    if (expr.kind == Expr::Kind::loop) known = indices[expr.number];
    else if (!known && expr.kind == Expr::Kind::tile) known = builder.tile(expr.number, expr.most + 1);
    else if (!known && expr.kind == Expr::Kind::quotient) known = builder.quotient(copy(expr.affine), expr.number);
    else if (!known) known = builder.data(copy(expr.arguments[0]), {expr.least, expr.most + 1});
    total = total + *known * scale;
  }
  return total;
}

Ref StageRewriter::copy(Ref ref) {
  if (ref == always || refs_[ref] != always) return ref == always ? always : refs_[ref];
  const Expr& expr = source_.exprs[ref];
  const std::vector<Ref> arguments = mapped(expr.arguments, [&](Ref argument) { return copy(argument); });
  Affine affine = copy(expr.affine);
  int64_t buffer = expr.number;
  switch (expr.kind) {
    case Expr::Kind::constant: return refs_[ref] = builder.constant(expr.dtype, expr.number);
    case Expr::Kind::index: return refs_[ref] = builder.index(affine, expr.dtype);
    case Expr::Kind::non_negative: return refs_[ref] = builder.non_negative(affine);
    case Expr::Kind::apply: return refs_[ref] = builder.apply(expr.fn(), arguments, expr.dtype);
    case Expr::Kind::partition: return refs_[ref] = builder.partition();
    case Expr::Kind::state: return refs_[ref] = builder.state(expr.number, expr.dtype);
    default:
      if (readdress) readdress(buffer, affine);
      return refs_[ref] = builder.load(buffer, expr.dtype, affine, arguments.empty() ? always : arguments[0]);
  }
}

Stage StageRewriter::finish(Stage::Kind kind, std::vector<Store> stores) {
  return {kind, loops, std::move(builder.exprs), std::move(stores)};
}

Stage StageRewriter::finish() {
  const auto all = [&](const std::vector<Ref>& refs) { return mapped(refs, [&](Ref ref) { return copy(ref); }); };
  std::vector<Ref> initial = all(source_.initial);
  std::vector<Ref> next = all(source_.next);
  Stage stage =
      finish(source_.kind, mapped(source_.stores, [&](const Store& old) {
               Store store{old.buffer, copy(old.address), copy(old.value), builder.both(copy(old.guard), always)};
               if (readdress) readdress(store.buffer, store.address);
               return store;
             }));
  std::tie(stage.initial, stage.next, stage.reduction) = std::tie(initial, next, source_.reduction);
  stage.pairs = source_.pairs;
  stage.has_two_parts = source_.has_two_parts;
  return stage;
}

Stage merge_loops(const Stage& stage) {
  Stage current = merged_pair(stage, -1, -1);
  for (int64_t pair = 0; pair < std::ssize(current.loops) * std::ssize(current.loops); ++pair) {
    const auto [outer, inner] = std::div(pair, std::ssize(current.loops));
    if (!can_merge(current, outer, inner)) continue;
    current = merged_pair(current, outer, inner);
    pair = -1;
  }
  return current;
}

Stage join_short_rows(const Stage& stage, int64_t lanes) {
  const auto with_stride = [&](int64_t stride) {
    for (const int64_t loop : stage.loops_of(StageLoop::Kind::parallel)) {
      if (stage.stride(stage.stores[0].address, loop) == stride && !stage.loops[loop].limit) return loop;
    }
    return int64_t{-1};
  };
  const int64_t inner = stage.kind == Stage::Kind::map ? with_stride(1) : -1;
  const int64_t row = inner < 0 ? lanes : stage.loops[inner].extent;
  const int64_t outer = row > 1 && row < lanes && lanes % row == 0 ? with_stride(row) : -1;
  if (outer < 0) return stage;
  const auto fits = [&](const Affine& affine) {
    return stage.stride(affine, outer) == stage.stride(affine, inner) * row;
  };
  const auto suits = [&](const Expr& expr) {
    return fits(expr.affine) || (expr.kind == Expr::Kind::load && expr.arguments.empty() &&
                                 stage.stride(expr.affine, inner) == 0 && stage.stride(expr.affine, outer) == 1);
  };
  if (!std::ranges::all_of(stage.exprs, suits) || !std::ranges::all_of(stage.stores, fits, &Store::address))
    return stage;
  StageRewriter rewriter(stage);
  for (int64_t n = 0; n < std::ssize(stage.loops); ++n) {
    StageLoop loop = stage.loops[n];
    if (loop.limit) loop.limit = rewriter.copy(*loop.limit);
    if (n == inner) loop.extent *= stage.loops[outer].extent;
    if (n != outer) rewriter.indices[n] = rewriter.add_loop(loop);
  }
  rewriter.indices[outer] = rewriter.builder.quotient(rewriter.indices[inner], row);
  rewriter.indices[inner] = rewriter.indices[inner] - rewriter.indices[outer] * row;
  return rewriter.finish();
}

Stage split_at_quotients(Stage stage) {
  for (std::size_t ref = 0;
       ref < stage.exprs.size() && stage.kind != Stage::Kind::scan && stage.kind != Stage::Kind::sort; ++ref) {
    const Expr& expr = stage.exprs[ref];
    for (int64_t n = 0; expr.kind == Expr::Kind::quotient && n < std::ssize(stage.loops); ++n) {
      const StageLoop loop = stage.loops[n];
      const bool along_rows = loop.kind == StageLoop::Kind::parallel ? stage.stride(stage.stores[0].address, n) == 1
                                                                     : stage.reduction.has_value();
      if (!along_rows || stage.stride(expr.affine, n) != 1 || loop.extent % expr.number != 0 ||
          loop.extent == expr.number || expr.number < 4)
        continue;
      StageRewriter rewriter(stage);
      for (int64_t other = 0; other < std::ssize(stage.loops); ++other) {
        if (other == n) rewriter.indices[n] = rewriter.add_loop({loop.extent / expr.number, loop.kind}) * expr.number;
        rewriter.indices[other] =
            rewriter.indices[other] +
            rewriter.add_loop(other == n ? StageLoop{expr.number, loop.kind} : stage.loops[other]);
      }
      return split_at_quotients(rewriter.finish());
    }
  }
  return stage;
}

}  // namespace tessera::detail
