// A `wgmma` runs beside the threads that issued it. So in a trip of a pipeline, each run of products is issued at once,
// and awaited only by the statement after it. The fetch for a later trip goes in between.
//
// If two groups of warps met at the start of each trip, both would wait for their products together, and then compute
// together. So where a trip computes between two runs, the groups are staggered. Each meets the other at its own place:
//
//   issue the first run
//   the first group fetches
//   await the run, and the last one of the trip before
//   the second group meets
//   compute
//   the first group awaits the tiles of the next trip, and meets
//   issue the last run

#include "gpu/overlap_products.hpp"

#include <ranges>

#include "gpu/passes.hpp"

namespace tessera::detail {
namespace {

bool is_wgmma(const Stage& stage) { return stage.mapping.unit == MatrixUnit::wgmma; }

bool is_product(const Statement& statement) {
  return std::holds_alternative<Stage>(statement) && is_wgmma(std::get<Stage>(statement));
}

bool has_product(const Statement& statement) { return has_wgmma({&statement, 1}); }

Await products_into(Dims sums) { return {Await::Kind::products, 0, std::move(sums)}; }

class Overlapper {
public:
  explicit Overlapper(const Overlap& overlap) : overlap_(overlap) {}

  Statements overlapped(Statements source, bool ends_trip) {
    Statements all;
    for (auto at = source.begin(); at != source.end();) {
      const auto end = is_product(*at) ? std::find_if_not(at, source.end(), is_product) : at + 1;
      const bool is_last = ends_trip && end == source.end();
      if (is_product(*at)) all = joined(std::move(all), issued({at, end}, is_last));
      else if (has_product(*at)) all = joined(std::move(all), overlapped(std::get<TileLoop>(*at), is_last));
      else all.push_back(std::move(*at));
      at = end;
    }
    return all;
  }

private:
  Statements overlapped(TileLoop branch, bool ends_trip) {
    if (branch.extent != 1 || !branch.limit) throw InternalError("a pipeline has products in an inner loop");
    const bool is_first = !has_fetched_;
    branch.carried = joined(without(branch.carried, overlap_.filled), overlap_.filled);
    branch.body = overlapped(std::move(branch.body), ends_trip);
    if (!is_first) return {branch};
    const TileLoop otherwise{.exprs = branch.exprs,
                             .first = *branch.limit,
                             .carried = joined(overlap_.filled, overlap_.lagging),
                             .body = skipped_trip()};
    return {branch, otherwise};
  }

  /// It must still fetch, and meet.
  Statements skipped_trip() const {
    Statements all = overlap_.fetch;
    if (!overlap_.lagging.empty()) all.emplace_back(products_into(overlap_.lagging));
    if (!overlap_.is_staggered) return all;
    all.emplace_back(Cue::second_group_meets);
    return joined(std::move(all), first_group_meets());
  }

  Statements first_group_meets() const { return {Await{.pending = overlap_.ahead - 1}, Cue::first_group_meets}; }

  Statements issued(Statements run, bool ends_trip) {
    const bool is_first = !std::exchange(has_fetched_, true);
    for_each_stage(run, [](Stage& product) { product.mapping.is_async = true; });
    const Dims sums = joined(without(last_sums(run), overlap_.lagging), overlap_.lagging);
    const bool runs_on = ends_trip && !overlap_.lagging.empty();

    if (overlap_.is_staggered && ends_trip) run = joined(first_group_meets(), run);
    if (is_first) run = joined(std::move(run), overlap_.fetch);
    run.emplace_back(runs_on ? Await{Await::Kind::products, 1} : products_into(sums));
    if (overlap_.is_staggered && is_first) run.emplace_back(Cue::second_group_meets);
    return run;
  }

  const Overlap& overlap_;
  bool has_fetched_ = false;
};

}  // namespace

bool has_wgmma(std::span<const Statement> statements) { return any_stage(statements, is_wgmma); }

Dims last_sums(const Statements& statements) {
  if (const auto* loop = std::get_if<TileLoop>(&statements.back())) return last_sums(loop->body);
  Dims sums;
  for (const Statement& statement : statements | std::views::reverse) {
    if (!is_product(statement)) break;
    const int64_t buffer = std::get<Stage>(statement).stores[0].buffer;
    if (!contains(sums, buffer)) sums.push_back(buffer);
  }
  return sums;
}

std::optional<Statements> staggerable(Statements trip, const Kernel& kernel) {
  if (auto* only = trip.size() == 1 ? std::get_if<TileLoop>(trip.data()) : nullptr) {
    std::optional<Statements> body = staggerable(std::move(only->body), kernel);
    if (!body) return std::nullopt;
    only->body = std::move(*body);
    return trip;
  }
  const auto leaves_registers = [&](const Store& store) {
    return kernel.buffers[store.buffer].space != Space::registers;
  };
  const auto is_seen_by_others = [&](const Stage& stage) {
    return std::ranges::any_of(stage.stores, leaves_registers);
  };
  const auto ends_with_sync = [](const Statement& statement) {
    const auto* branch = std::get_if<TileLoop>(&statement);
    return branch != nullptr && std::holds_alternative<Sync>(branch->body.back());
  };
  const auto first = std::ranges::find_if(trip, has_product);
  const std::span before(trip.begin(), first);
  const std::span rest(first, trip.end());
  const bool has_two_runs =
      !rest.empty() && is_product(rest.front()) && is_product(rest.back()) && !std::ranges::all_of(rest, is_product);
  if (!has_two_runs || any_stage(rest, is_seen_by_others) || !std::ranges::all_of(before, ends_with_sync))
    return std::nullopt;

  for (Statement& branch : before) {
    Statements& body = std::get<TileLoop>(branch).body;
    insert_syncs(body, kernel);
    body.emplace(body.begin(), Sync{});
  }
  return trip;
}

Statements overlap_products(Statements trip, const Overlap& overlap) {
  return Overlapper(overlap).overlapped(std::move(trip), /*ends_trip=*/true);
}

}  // namespace tessera::detail
