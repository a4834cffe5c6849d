#include "kernel/kernel.hpp"

namespace tessera::detail {
namespace {

void add_uses(const Statement& statement, BufferUses& uses) {
  if (const auto* stage = std::get_if<Stage>(&statement)) add_uses(*stage, uses);
  const auto* loop = std::get_if<TileLoop>(&statement);
  if (loop == nullptr) return;
  for (const Expr& bound : loop->exprs) {
    if (bound.kind == Expr::Kind::load) uses[bound.number] |= Access::read;
  }
  for (const Statement& inner : loop->body) add_uses(inner, uses);
}

}  // namespace

BufferUses uses_of(const Statement& statement) {
  BufferUses uses;
  add_uses(statement, uses);
  return uses;
}

}  // namespace tessera::detail
