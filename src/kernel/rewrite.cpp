#include "kernel/rewrite.hpp"

namespace tessera::detail {
namespace {

/// Whether a step of `outer` is a whole run of `inner`, everywhere.
bool can_merge(const Stage& stage, int64_t outer, int64_t inner) {
  const StageLoop& a = stage.loops[outer];
  const StageLoop& b = stage.loops[inner];
  const bool sums_in_any_order =
      stage.kind == Stage::Kind::product || (stage.reduction && stage.kind != Stage::Kind::scan);
  if (outer == inner || a.kind != b.kind || b.limit) return false;
  if (a.form != StageLoop::Form::any || b.form != StageLoop::Form::any) return false;
  if (a.kind != StageLoop::Kind::parallel && !sums_in_any_order) return false;

  const Ref i = stage.atom_of(outer);
  const Ref j = stage.atom_of(inner);
  const auto fits = [&](const Affine& affine) { return affine.scale_of(i) == affine.scale_of(j) * b.extent; };
  const auto limit_fits = [&](const StageLoop& loop) { return !loop.limit || fits(*loop.limit); };
  return std::ranges::all_of(stage.stores, fits, &Store::address) && std::ranges::all_of(stage.loops, limit_fits) &&
         std::ranges::all_of(stage.exprs, fits, &Expr::affine);
}

/// Rebuilds it with `outer` as part of `inner`, if they are given.
Stage merged_pair(const Stage& stage, int64_t outer, int64_t inner) {
  StageRewriter rewriter(stage);
  for (int64_t n = 0; n < std::ssize(stage.loops); ++n) {
    StageLoop loop = stage.loops[n];
    const bool is_compared = loop.kind == StageLoop::Kind::serial && stage.kind == Stage::Kind::sort;
    if (n == outer || (loop.extent == 1 && !is_compared)) continue;
    if (n == inner) {
      const StageLoop& major = stage.loops[outer];
      if (major.limit) loop.limit = *major.limit * loop.extent;
      loop.extent *= major.extent;
    }
    rewriter.indices[n] = rewriter.builder.add_loop(loop);
  }
  // A limit may depend on a later loop.
  for (StageLoop& loop : rewriter.builder.loops) loop = rewriter.copy(loop);
  return rewriter.finish();
}

/// Whether to split loop `number` by the divisor of `quotient`.
bool is_divided_by(const Stage& stage, int64_t number, const Expr& quotient) {
  constexpr int64_t shortest_minor_part = 4;  // A shorter one would leave vectors nearly empty.
  const StageLoop& loop = stage.loops[number];
  const int64_t divisor = quotient.number;
  const bool is_along_rows = loop.kind == StageLoop::Kind::parallel ? stage.stride(stage.stores[0].address, number) == 1
                                                                    : stage.reduction.has_value();
  return is_along_rows && stage.stride(quotient.affine, number) == 1 && loop.extent % divisor == 0 &&
         loop.extent > divisor && divisor >= shortest_minor_part;
}

}  // namespace

Affine ExprCopier::copy_atom(const Expr& atom) {
  switch (atom.kind) {
    case Expr::Kind::tile: return target_.tile(atom.number, atom.most + 1);
    case Expr::Kind::trip: return target_.trip(atom.number, atom.most + 1);
    case Expr::Kind::quotient: return target_.quotient(copy(atom.affine), atom.number);
    default: return target_.data(copy(atom.arguments[0]), {atom.least, atom.most + 1});
  }
}

Affine ExprCopier::copy(const Affine& affine) {
  Affine total{affine.constant};
  for (const auto& [atom, scale] : affine.terms) {
    const Expr& expr = source_.exprs[atom];
    std::optional<Affine>& known = atoms_[atom];
    if (expr.kind == Expr::Kind::loop) known = indices[expr.number];
    if (!known) known = copy_atom(expr);
    total = total + *known * scale;
  }
  return total;
}

StageLoop ExprCopier::copy(StageLoop loop) {
  if (loop.limit) loop.limit = copy(*loop.limit);
  return loop;
}

Ref ExprCopier::copy_element(const Expr& expr) {
  const std::vector<Ref> arguments = mapped(expr.arguments, [&](Ref argument) { return copy(argument); });
  Affine affine = copy(expr.affine);
  switch (expr.kind) {
    case Expr::Kind::constant: return target_.constant(expr.dtype, expr.bits);
    case Expr::Kind::index: return target_.index(affine, expr.dtype);
    case Expr::Kind::non_negative: return target_.non_negative(affine);
    case Expr::Kind::apply: return target_.apply(expr.fn(), arguments, expr.dtype);
    case Expr::Kind::partition: return target_.partition();
    case Expr::Kind::state: return target_.state(expr.number, expr.dtype);
    default:
      int64_t buffer = expr.number;
      if (readdress) readdress(buffer, affine);
      return target_.load(buffer, expr.dtype, affine,
                          target_.both(load_guard, arguments.empty() ? always : arguments[0]));
  }
}

Ref ExprCopier::copy(Ref ref) {
  if (ref == always) return always;
  if (refs_[ref] == always) refs_[ref] = copy_element(source_.exprs[ref]);
  return refs_[ref];
}

void ExprCopier::set_digits(const Dims& loops, const Affine& flat) {
  const std::vector<Affine> digits = digits_of(flat, mapped(pick(source_.loops, loops), &StageLoop::extent), target_);
  for (std::size_t n = 0; n < loops.size(); ++n) indices[loops[n]] = digits[n];
}

Affine NestBuilder::add_loop(StageLoop added) {
  loops.push_back(std::move(added));
  return loop(std::ssize(loops) - 1, loops.back().extent);
}

void StageRewriter::keep_loops() {
  for (int64_t loop = 0; loop < std::ssize(source().loops); ++loop) keep_loop(loop);
}

Stage StageRewriter::finish() {
  const Stage& old = source();
  const auto copy_all = [&](const std::vector<Ref>& refs) { return mapped(refs, [&](Ref ref) { return copy(ref); }); };
  std::vector<Ref> initial = copy_all(old.initial);
  std::vector<Ref> next = copy_all(old.next);
  const std::optional<Ref> resumes = old.resumes ? std::optional(copy(*old.resumes)) : std::nullopt;
  std::vector<Store> stores;
  for (const Store& store : old.stores) {
    stores.push_back({store.buffer, copy(store.address), copy(store.value), copy(store.guard), store.atomic});
    stores.back().guard = builder.both(stores.back().guard, always);  // It drops a guard that has become true.
    if (readdress) readdress(stores.back().buffer, stores.back().address);
  }

  Stage stage = builder.finish(old.kind, std::move(stores));
  stage.initial = std::move(initial);
  stage.next = std::move(next);
  stage.reduction = old.reduction;
  stage.resumes = resumes;
  stage.packing = old.packing;
  stage.has_two_parts = old.has_two_parts;
  stage.is_rough = old.is_rough;
  return stage;
}

std::vector<Affine> digits_of(const Affine& flat, const Dims& extents, ExprBuilder& builder) {
  std::vector<Affine> digits;
  Affine major;
  int64_t stride = product(extents);
  for (const int64_t extent : extents) {
    stride /= extent;
    const Affine so_far = builder.quotient(flat, stride);
    digits.push_back(so_far - major * extent);
    major = so_far;
  }
  return digits;
}

Stage without_unused(const Stage& stage) {
  StageRewriter used(stage);
  used.keep_loops();
  return used.finish();
}

Stage merge_loops(const Stage& stage) {
  Stage current = merged_pair(stage, no_loop, no_loop);
  const auto merge_one = [&] {
    for (int64_t outer = 0; outer < std::ssize(current.loops); ++outer) {
      for (int64_t inner = 0; inner < std::ssize(current.loops); ++inner) {
        if (!can_merge(current, outer, inner)) continue;
        current = merged_pair(current, outer, inner);
        return true;
      }
    }
    return false;
  };
  for (bool has_merged = true; has_merged;) has_merged = merge_one();
  return current;
}

Stage split_loop(const Stage& stage, int64_t number, int64_t minor) {
  StageRewriter rewriter(stage);
  for (int64_t n = 0; n < std::ssize(stage.loops); ++n) {
    const StageLoop& loop = stage.loops[n];
    if (n != number) {
      rewriter.keep_loop(n);
      continue;
    }
    const Affine major = rewriter.builder.add_loop({loop.extent / minor, loop.kind});
    rewriter.indices[n] = major * minor + rewriter.builder.add_loop({minor, loop.kind});
  }
  return rewriter.finish();
}

Stage split_at_quotients(Stage stage) {
  if (stage.kind == Stage::Kind::scan || stage.kind == Stage::Kind::sort) return stage;
  for (const Expr& expr : stage.exprs) {
    if (expr.kind != Expr::Kind::quotient) continue;
    for (int64_t loop = 0; loop < std::ssize(stage.loops); ++loop) {
      if (is_divided_by(stage, loop, expr)) return split_at_quotients(split_loop(stage, loop, expr.number));
    }
  }
  return stage;
}

}  // namespace tessera::detail
