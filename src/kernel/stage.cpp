#include "kernel/stage.hpp"

namespace tessera::detail {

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

Dims Stage::loops_of(StageLoop::Form wanted) const {
  Dims found = sequence(std::ssize(loops));
  std::erase_if(found, [&](int64_t loop) { return loops[loop].form != wanted; });
  return found;
}

Dims Stage::loops_in(LoopSet set) const {
  Dims found = sequence(std::ssize(loops));
  std::erase_if(found, [&](int64_t loop) { return !set.has(loop); });
  return found;
}

std::vector<LoopSet> Stage::dependencies() const {
  LoopSet serial;
  for (const int64_t loop : loops_of(StageLoop::Kind::serial)) serial.add(loop);

  std::vector<LoopSet> sets;
  sets.reserve(exprs.size());
  for (const Expr& expr : exprs) {
    LoopSet set = expr.kind == Expr::Kind::state ? LoopSet::all() : LoopSet();
    if (expr.kind == Expr::Kind::loop) set.add(expr.number);
    // What a scatter reads of its own result changes with every serial step.
    const auto rewrites_it = [&](const Store& store) { return store.buffer == expr.number; };
    if (expr.kind == Expr::Kind::load && std::ranges::any_of(stores, rewrites_it)) set.add(serial);
    for (const Affine::Term term : expr.affine.terms) set.add(sets[term.atom]);
    for (const Ref argument : expr.arguments) set.add(sets[argument]);
    sets.push_back(set);
  }
  return sets;
}

int64_t Stage::cost() const {
  int64_t total = std::ssize(stores);
  for (const Expr& expr : exprs) {
    if (expr.kind == Expr::Kind::apply) total += info(expr.fn()).cost;
    if (expr.kind == Expr::Kind::load) ++total;
  }
  return total;
}

int64_t Stage::work() const {
  constexpr int64_t comparisons_per_element = 16;  // The logarithm of a long line.
  return kind == Kind::sort ? volume() / loops.back().extent * comparisons_per_element : volume();
}

int64_t flops_of(const Stage& stage) {
  const auto is_function = [](const Expr& expr) { return expr.kind == Expr::Kind::apply; };
  const int64_t terms = stage.packing == Packing::none ? 1 : stage.packing == Packing::pairs ? 2 : 4;
  return stage.work() *
         (stage.kind == Stage::Kind::product ? 2 * terms : std::ranges::count_if(stage.exprs, is_function));
}

std::vector<MemoryAccess> accesses(const Stage& stage) {
  std::vector<MemoryAccess> found;
  for (const Expr& expr : stage.exprs) {
    if (expr.kind == Expr::Kind::load) found.push_back({expr.number, expr.dtype, &expr.affine, false, expr.guard()});
  }
  for (const Store& store : stage.stores) {
    if (store.atomic)
      found.push_back({store.buffer, stage.exprs[store.value].dtype, &store.address, false, store.guard});
  }
  for (const Store& store : stage.stores)
    found.push_back({store.buffer, stage.exprs[store.value].dtype, &store.address, true, store.guard});
  return found;
}

void add_uses(const Stage& stage, BufferUses& uses) {
  for (const MemoryAccess& access : accesses(stage))
    uses[access.buffer] |= access.writes ? Access::write : Access::read;
  if (stage.resumes) uses[stage.stores[0].buffer] |= Access::read;
}

std::optional<int64_t> linear_stride(const Stage& stage, const std::vector<LoopSet>& dependencies,
                                     const Affine& address, int64_t loop) {
  int64_t stride = 0;
  for (const auto& [atom, scale] : address.terms) {
    if (!dependencies[atom].has(loop)) continue;
    if (stage.exprs[atom].kind != Expr::Kind::loop) return std::nullopt;
    stride = scale;
  }
  return stride;
}

std::optional<int64_t> digit_stride(const Stage& stage, const Affine& address, int64_t loop) {
  const Ref atom = stage.atom_of(loop);
  const int64_t stride = address.scale_of(atom);
  if (stride <= 0) return std::nullopt;
  const int64_t period = stride * stage.loops[loop].extent;
  Affine lower = address;
  std::erase_if(lower.terms, [&](Affine::Term term) { return term.atom == atom || term.scale % period == 0; });
  const Interval range = range_of(lower, stage.exprs);
  if (floor_mod(range.begin, period) + range.size() > stride) return std::nullopt;
  return stride;
}

int64_t constant_run(const Stage& stage, const std::vector<LoopSet>& dependencies, Ref ref, int64_t loop) {
  if (ref == always || !dependencies[ref].has(loop)) return 0;
  const Expr& expr = stage.exprs[ref];
  const int64_t stride = stage.stride(expr.affine, loop);
  const auto run_of = [&](const Affine& affine) { return aligned_run(stage, dependencies, affine, loop); };
  if (expr.kind == Expr::Kind::quotient && stride == 1) return std::gcd(expr.number, run_of(expr.affine));
  if (expr.kind == Expr::Kind::non_negative && stride == 1) return run_of(expr.affine);
  if (expr.kind == Expr::Kind::non_negative && stride == -1) return run_of(Affine{-1} - expr.affine);
  if (expr.kind == Expr::Kind::quotient || expr.kind == Expr::Kind::non_negative)
    return stride == 0 ? run_of(expr.affine) : 1;
  // Guards are built of these two alone.
  if (expr.kind != Expr::Kind::apply || (expr.fn() != Fn::bit_and && expr.fn() != Fn::bit_not)) return 1;
  const int64_t last = constant_run(stage, dependencies, expr.arguments.back(), loop);
  if (last == 1 || expr.arguments.front() == expr.arguments.back()) return last;
  return std::gcd(last, constant_run(stage, dependencies, expr.arguments.front(), loop));
}

int64_t aligned_run(const Stage& stage, const std::vector<LoopSet>& dependencies, const Affine& affine, int64_t loop) {
  const Ref own = stage.atom_of(loop);
  const bool moves = affine.scale_of(own) != 0;
  // Nothing else may limit it, but it must not be 0.
  int64_t run = moves ? std::gcd(affine.constant, next_power_of_two(stage.loops[loop].extent)) : 0;
  for (const auto& [atom, scale] : affine.terms) {
    if (atom == own || run == 1) continue;
    run = std::gcd(run, constant_run(stage, dependencies, atom, loop));
    if (moves) run = std::gcd(run, scale);
  }
  return run;
}

bool is_transposed_load(const Stage& stage, const std::vector<LoopSet>& dependencies, const Expr& expr, int64_t along,
                        int64_t across) {
  if (expr.kind != Expr::Kind::load || expr.guard() != always) return false;
  return linear_stride(stage, dependencies, expr.affine, across) == 1 &&
         std::abs(linear_stride(stage, dependencies, expr.affine, along).value_or(0)) > 1;
}

bool is_first_of_pair(const Stage& stage, const std::vector<LoopSet>& dependencies, std::size_t n, int64_t loop) {
  if (n + 1 >= stage.stores.size() || loop == no_loop) return false;
  const Store& first = stage.stores[n];
  const Store& second = stage.stores[n + 1];
  const auto is_plain = [](const Store& store) { return store.guard == always && !store.atomic; };
  return first.buffer == second.buffer && first.address + 1 == second.address && is_plain(first) && is_plain(second) &&
         linear_stride(stage, dependencies, first.address, loop) == 2;
}

const Expr* plain_load(const Stage& stage, Ref ref) {
  const Expr& expr = stage.exprs[ref];
  if (expr.kind == Expr::Kind::apply && expr.fn() == Fn::convert) return plain_load(stage, expr.arguments[0]);
  if (expr.kind != Expr::Kind::load || expr.guard() != always) return nullptr;
  const auto is_quotient = [&](Affine::Term term) { return stage.exprs[term.atom].kind == Expr::Kind::quotient; };
  return std::ranges::any_of(expr.affine.terms, is_quotient) ? nullptr : &expr;
}

std::vector<Ref> parts_of(const Stage& stage, Ref root) {
  std::vector<bool> is_part(root + 1);
  is_part[root] = true;
  std::vector<Ref> found;
  for (Ref ref = root; ref >= 0; --ref) {
    if (!is_part[ref]) continue;
    found.push_back(ref);
    for (const Ref argument : stage.exprs[ref].arguments) is_part[argument] = true;
    for (const Affine::Term term : stage.exprs[ref].affine.terms) is_part[term.atom] = true;
  }
  std::reverse(found.begin(), found.end());
  return found;
}

Ref leading_load(const Stage& stage, Ref root) {
  const std::vector<LoopSet> dependencies = stage.dependencies();
  Ref leading = always;
  std::pair<int64_t, int64_t> most;
  for (const Ref ref : parts_of(stage, root)) {
    const Expr& expr = stage.exprs[ref];
    if (expr.kind != Expr::Kind::load) continue;
    const int64_t steps = stage.steps(stage.loops_in(dependencies[ref]));
    const std::pair span(std::min(steps, range_of(expr.affine, stage.exprs).size()), steps);
    if (span <= most) continue;
    leading = ref;
    most = span;
  }
  return leading;
}

bool runs_along(const Stage& stage, Ref operand, int64_t loop) {
  const std::vector<LoopSet> dependencies = stage.dependencies();
  for (std::size_t ref = 0; ref < dependencies.size(); ++ref) {
    const Expr& expr = stage.exprs[ref];
    const bool is_whole_load = expr.kind == Expr::Kind::load && dependencies[ref] == dependencies[operand];
    if (is_whole_load && stage.stride(expr.affine, loop) == 1) return true;
  }
  return false;
}

Dims summed_in_order(const Stage& stage) {
  const std::vector<MemoryAccess> all = accesses(stage);
  const auto reach = [&](int64_t loop) {
    int64_t total = 0;
    for (const MemoryAccess& access : all) total += std::abs(stage.stride(*access.address, loop));
    return total;
  };
  // Those with a form of their own stay last, as they are.
  return sorted_by(stage.loops_of(StageLoop::Kind::reduced),
                   [&](int64_t loop) { return stage.loops[loop].form == StageLoop::Form::any ? -reach(loop) : 1; });
}

ProductBlock block_of(const Stage& product) {
  const std::vector<LoopSet> dependencies = product.dependencies();
  ProductBlock block;
  for (const int64_t loop : product.loops_of(StageLoop::Kind::parallel)) {
    const bool is_along_rows = product.stride(product.stores[0].address, loop) == 1;
    if (is_along_rows && !dependencies[product.next[0]].has(loop)) block.width = product.loops[loop].extent;
    if (!dependencies[product.next[1]].has(loop)) block.height *= product.loops[loop].extent;
  }
  return block;
}

Dims sorted_by(Dims numbers, const std::function<int64_t(int64_t)>& key) {
  std::stable_sort(numbers.begin(), numbers.end(), [&](int64_t a, int64_t b) { return key(a) < key(b); });
  return numbers;
}

}  // namespace tessera::detail
