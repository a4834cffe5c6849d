#include "gpu/passes.hpp"

namespace tessera::detail {
namespace {

/// What other threads can see of a statement.
BufferUses shared_uses(const Statement& statement, const Kernel& kernel) {
  BufferUses uses;
  if (const auto* loop = std::get_if<TileLoop>(&statement)) {
    uses = uses_of(TileLoop{.exprs = loop->exprs});
    for (const Statement& inner : loop->body) uses |= shared_uses(inner, kernel);
  } else {
    uses = uses_of(statement);
  }
  // The pipeline has its own meetings for the slots.
  if (const auto* stage = std::get_if<Stage>(&statement); stage != nullptr && stage->mapping.is_ahead)
    uses.erase(stage->stores[0].buffer);
  std::erase_if(uses, [&](const auto& use) { return kernel.buffers[use.first].space == Space::registers; });
  return uses;
}

/// What statements do at their two ends, where they may meet the work of other threads.
struct Ends {
  BufferUses before_first_sync;
  BufferUses after_last_sync;
};

Ends with_syncs(Statements& statements, const Kernel& kernel);

/// A loop may run no trip at all, so its own meetings count for nothing outside it.
Ends ends_of(Statement& statement, const Kernel& kernel) {
  const BufferUses all = shared_uses(statement, kernel);
  auto* loop = std::get_if<TileLoop>(&statement);
  if (loop == nullptr || loop->is_staggered) return {all, all};
  Ends trip = with_syncs(loop->body, kernel);
  if (loop->extent > 1 && !conflicts(trip.after_last_sync, trip.before_first_sync).empty()) {
    loop->body.emplace_back(Sync{});
    trip.after_last_sync.clear();
  }
  trip.after_last_sync |= shared_uses(TileLoop{.exprs = loop->exprs}, kernel);
  return {all, trip.after_last_sync};
}

Ends with_syncs(Statements& statements, const Kernel& kernel) {
  Ends ends;
  bool has_met = false;
  for (Statement& statement : std::exchange(statements, {})) {
    const Ends own = ends_of(statement, kernel);
    const bool is_sync = std::holds_alternative<Sync>(statement);
    if (is_sync || !conflicts(ends.after_last_sync, own.before_first_sync).empty()) {
      statements.emplace_back(Sync{});
      ends.after_last_sync.clear();
      has_met = true;
    }
    if (!has_met) ends.before_first_sync |= own.before_first_sync;
    ends.after_last_sync |= own.after_last_sync;
    if (!is_sync) statements.push_back(std::move(statement));
  }
  return ends;
}

}  // namespace

void insert_syncs(Statements& statements, const Kernel& kernel) { with_syncs(statements, kernel); }

}  // namespace tessera::detail
