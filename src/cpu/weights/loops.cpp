#include "cpu/weights/loops.hpp"

#include "kernel/rewrite.hpp"

namespace tessera::detail {
namespace {

constexpr int64_t most_selected = 16;  ///< The codes of 2 bits in a word.

/// The loop whose index has a scale of 1 in `affine`, if the rest is a multiple of `divisor`.
int64_t counting_loop(const Stage& stage, const Affine& affine, int64_t divisor) {
  if (affine.terms.size() != 1 || affine.terms[0].scale != 1 || affine.constant % divisor != 0) return no_loop;
  const Expr& atom = stage.exprs[affine.terms[0].atom];
  return atom.kind == Expr::Kind::loop ? atom.number : no_loop;
}

bool cuts(const Stage& stage, int64_t loop, int64_t minor) {
  return loop != no_loop && minor > 1 && minor < stage.loops[loop].extent && stage.loops[loop].extent % minor == 0 &&
         std::ssize(stage.loops) < LoopSet::most_loops;
}

/// Each of the `guards` compares the loop's index with a multiple of `minor`, and then compares only its major part.
Stage split_at_guards(const Stage& stage, int64_t loop, int64_t minor, const std::vector<Ref>& guards) {
  StageRewriter rewriter(stage);
  NestBuilder& builder = rewriter.builder;
  Affine major;
  for (int64_t n = 0; n < std::ssize(stage.loops); ++n) {
    if (n != loop) {
      rewriter.keep_loop(n);
      continue;
    }
    major = builder.add_loop({stage.loops[n].extent / minor, stage.loops[n].kind});
    rewriter.indices[n] = major * minor + builder.add_loop({minor, stage.loops[n].kind});
  }
  for (const Ref guard : guards)
    rewriter.replace(guard, builder.non_negative(major + stage.exprs[guard].affine.constant / minor));
  return rewriter.finish();
}

}  // namespace

Stage split_at_borders(Stage product) {
  std::map<int64_t, std::vector<Ref>> guards;  // By the loop that they compare.
  for (const Ref ref : parts_of(product, product.next[1])) {
    const Expr& expr = product.exprs[ref];
    if (expr.kind == Expr::Kind::non_negative) guards[counting_loop(product, expr.affine, 1)].push_back(ref);
    if (expr.kind != Expr::Kind::quotient) continue;
    const int64_t loop = counting_loop(product, expr.affine, expr.number);
    if (cuts(product, loop, expr.number)) return split_at_borders(split_loop(product, loop, expr.number));
  }
  guards.erase(no_loop);
  for (const auto& [loop, own] : guards) {
    int64_t minor = product.loops[loop].extent;
    for (const Ref guard : own) minor = std::gcd(minor, product.exprs[guard].affine.constant);
    if (cuts(product, loop, minor) && product.loops[loop].extent / minor <= most_selected)
      return split_at_borders(split_at_guards(product, loop, minor, own));
  }
  return product;
}

Dims selectors_of(const Stage& product, const WeightContext& context) {
  const std::vector<LoopSet> dependencies = product.dependencies();
  const Ref weights = leading_load(product, product.next[1]);
  LoopSet choosing;
  for (const Ref ref : parts_of(product, product.next[1])) {
    const Expr& expr = product.exprs[ref];
    const bool is_from_table = expr.kind == Expr::Kind::load && context.constants.contains(expr.number) &&
                               is_integer(expr.dtype) && ref != weights;
    const bool chooses = expr.kind == Expr::Kind::non_negative || expr.kind == Expr::Kind::index || is_from_table;
    if (chooses && product.steps(product.loops_in(dependencies[ref])) <= most_selected) choosing.add(dependencies[ref]);
  }
  const Dims selectors = product.loops_in(choosing);
  return product.steps(selectors) <= most_selected ? selectors : Dims{};
}

Dims dense_run(const Stage& stage, const Affine& address, const Dims& loops) {
  const std::vector<LoopSet> dependencies = stage.dependencies();
  const auto stride_of = [&](int64_t loop) { return linear_stride(stage, dependencies, address, loop).value_or(0); };
  Dims run;
  for (const int64_t loop : sorted_by(loops, stride_of)) {
    if (stride_of(loop) <= 0) continue;
    if (!run.empty() && stride_of(loop) != stride_of(run[0]) * stage.loops[run[0]].extent) break;
    run.insert(run.begin(), loop);
  }
  return run;
}

Dims parallel_loops(const Stage& stage, Ref ref, bool is_changing) {
  const LoopSet changing = stage.dependencies()[ref];
  Dims loops = stage.loops_of(StageLoop::Kind::parallel);
  std::erase_if(loops, [&](int64_t loop) { return changing.has(loop) != is_changing; });
  return loops;
}

Stage flattened(const Stage& stage, const Dims& loops, StageLoop::Form form) {
  StageRewriter rewriter(stage);
  const Dims written_out = without(stage.loops_of(StageLoop::Form::written_out), loops);
  for (const int64_t loop : other_dims(std::ssize(stage.loops), joined(loops, written_out))) rewriter.keep_loop(loop);
  rewriter.set_digits(loops, rewriter.builder.add_loop({stage.steps(loops), stage.loops[loops[0]].kind, {}, form}));
  for (const int64_t loop : written_out) rewriter.keep_loop(loop);
  return rewriter.finish();
}

Affine row_major_place(const Stage& stage, const Dims& loops, const std::vector<Affine>& indices) {
  Affine place;
  for (const int64_t loop : loops) place = place * stage.loops[loop].extent + indices[loop];
  return place;
}

Stage store_first_operand(Stage& product, const Dims& order, const MakeBuffer& temporary) {
  const Dims loops =
      without(order, other_dims(std::ssize(product.loops), product.loops_in(product.dependencies()[product.next[0]])));
  const DType dtype = product.exprs[product.next[0]].dtype;
  const int64_t buffer = temporary({dtype, {product.steps(loops)}}).buffer;
  NestBuilder builder;
  ExprCopier copier(product, builder);
  for (const int64_t loop : loops) copier.indices[loop] = builder.add_loop({product.loops[loop].extent});
  const Store store{buffer, row_major_place(product, loops, copier.indices), copier.copy(product.next[0])};

  StageRewriter rest(product);
  rest.keep_loops();
  rest.replace(product.next[0],
               rest.builder.load(buffer, dtype, row_major_place(product, loops, rest.indices), always));
  product = rest.finish();
  return builder.finish(Stage::Kind::map, {store});
}

std::vector<Stage> redirect_results(Stage& product, const Dims& columns, const MakeBuffer& temporary) {
  const Store target = product.stores[0];
  if (dense_run(product, target.address, columns) == columns && product.stride(target.address, columns.back()) == 1)
    return {};
  const Dims loops = joined(without(product.loops_of(StageLoop::Kind::parallel), columns), columns);
  const DType dtype = product.exprs[target.value].dtype;
  const int64_t buffer = temporary({dtype, {product.steps(loops)}}).buffer;
  NestBuilder builder;
  ExprCopier copier(product, builder);
  for (const int64_t loop : loops) copier.indices[loop] = builder.add_loop({product.loops[loop].extent});
  const Ref result = builder.load(buffer, dtype, row_major_place(product, loops, copier.indices), always);
  const Store store{target.buffer, copier.copy(target.address), result};

  StageRewriter rest(product);
  rest.keep_loops();
  const Affine place = row_major_place(product, loops, rest.indices);
  product = rest.finish();
  product.stores[0] = {buffer, place, product.stores[0].value};
  return {builder.finish(Stage::Kind::map, {store})};
}

}  // namespace tessera::detail
