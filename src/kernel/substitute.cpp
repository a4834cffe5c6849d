#include "kernel/substitute.hpp"

#include "kernel/rewrite.hpp"

namespace tessera::detail {
namespace {

void prepare(StageRewriter& rewriter, const Exprs& exprs, const Substitution& changes) {
  for (Ref ref = 0; changes.atom && ref < std::ssize(exprs); ++ref) {
    if (exprs[ref].kind != Expr::Kind::tile && exprs[ref].kind != Expr::Kind::trip) continue;
    if (const std::optional<Affine> value = changes.atom(exprs[ref], rewriter.builder))
      rewriter.replace_atom(ref, *value);
  }
  rewriter.readdress = [&rewriter, &changes](int64_t& buffer, Affine& address) {
    if (changes.offset) address = address + changes.offset(buffer, rewriter.builder);
    if (changes.buffer) buffer = changes.buffer(buffer);
  };
}

Stage substituted(const Stage& stage, const Substitution& changes) {
  StageRewriter rewriter(stage);
  prepare(rewriter, stage.exprs, changes);
  rewriter.keep_loops();
  Stage copy = rewriter.finish();
  copy.mapping = stage.mapping;
  return copy;
}

TileLoop substituted(TileLoop loop, const Substitution& changes) {
  const Stage bounds{.exprs = loop.exprs};
  StageRewriter rewriter(bounds);
  prepare(rewriter, bounds.exprs, changes);
  loop.first = rewriter.copy(loop.first);
  if (loop.limit) loop.limit = rewriter.copy(*loop.limit);
  loop.condition = rewriter.copy(loop.condition);
  loop.exprs = std::move(rewriter.builder.exprs);
  if (changes.buffer) loop.carried = mapped(loop.carried, changes.buffer);
  loop.body = detail::substituted(loop.body, changes);
  return loop;
}

}  // namespace

Statements substituted(const Statements& statements, const Substitution& changes) {
  return mapped(statements, [&](const Statement& statement) -> Statement {
    if (const auto* stage = std::get_if<Stage>(&statement)) return substituted(*stage, changes);
    if (const auto* loop = std::get_if<TileLoop>(&statement)) return substituted(*loop, changes);
    if (const auto* await = std::get_if<Await>(&statement); await != nullptr && changes.buffer)
      return Await{await->kind, await->pending, mapped(await->sums, changes.buffer)};
    return statement;
  });
}

}  // namespace tessera::detail
