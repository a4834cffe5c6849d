#pragma once

#include <tessera/ir/definitions/indexing.hpp>
#include <tessera/ir/gradients/pullback.hpp>

namespace tessera::detail {

/// The places in a table that the slices of a gather or a scatter have.
struct TablePlaces {
  Addressing addressing;
  Value indices;
  Dims table;
  Dims slices;

  /// The greatest index vector at which a window fits.
  Value last_starts() const {
    const Dims lasts = mapped(addressing.indexed, [&](int64_t d) { return table[d] - addressing.window(d, slices); });
    const auto is_i32 = [](int64_t last) { return last <= INT32_MAX; };
    if (indices.dtype() != i32 || !std::ranges::all_of(lasts, is_i32)) return indices.builder().constant(lasts);
    return indices.builder().constant(std::vector<std::int32_t>(lasts.begin(), lasts.end()));
  }
  /// The indices in a type that compares with that.
  Value starts() const { return last_starts().dtype() == i32 ? indices : as_index(indices); }
  /// For each element of the slices, whether its window fits.
  Value fit() const {
    const Value fits = (starts() >= 0) & (starts() <= last_starts());
    const Value all_fit =
        fits.extent(-1) == 1 ? slab_at(fits, fits.rank() - 1, 0) : reduce_in_type(fits, Reduction::min, {-1});
    return broadcast_in_dim(all_fit, slices, addressing.batch);
  }
  bool may_meet() const { return !addressing.unique && !addressing.rivals(slices).empty(); }

  Value read(const Value& x) const {
    Addressing plain = addressing;
    plain.unique = false;
    return emit(Gather{plain, slices}, {x, indices});
  }
  Values write(const Values& tables, const Values& updates, const Body& combine) const {
    return indices.draft().add(Scatter{addressing}, joined(joined(tables, {indices}), updates),
                               {combiner_region(tables, combine)});
  }
  Value add(const Value& x, const Value& updates) const { return write({x}, {updates}, combining(Reduction::sum))[0]; }
  Value replace(const Value& x, const Value& updates) const { return write({x}, {updates}, take_update)[0]; }

  /// For each element of the slices, whether no later one has its place.
  Value come_last() const {
    const Dims rivals = addressing.rivals(slices);
    const int64_t count = product(pick(slices, rivals));
    const Builder builder = indices.builder();
    const Value in_order = reshape(builder.iota({counter_type(count), {count}}), pick(slices, rivals));
    const Value numbers = broadcast_in_dim(in_order, slices, rivals);
    return equal(read(replace(builder.full({numbers.dtype(), table}, 0), numbers)), numbers);
  }
};

inline void Gather::pull_back(Pullback& at) const {
  if (fill) throw Unsupported("a gather with a fill has no gradient; take that before the program is partitioned");
  const Value table = at.operand();
  TablePlaces places{addressing, at.operand(1), table.shape(), shape};
  places.indices = clamp(places.starts(), 0, places.last_starts());
  places.addressing.sorted = false;
  // A window is added in place, so that a loop over a stack takes linear time.
  if (addressing.batch.empty()) at.totals.set(table, places.add(at.totals.of(table), at.cotangent()));
  else at.totals.add(table, places.add(zeros_like(table), at.cotangent()));
}

enum class Update : std::uint8_t { replaces, adds, subtracts, competes, other };

/// What the combiner of a scatter does to table `n`.
inline Update update_of(const Region& combiner, std::size_t n) {
  const Ids in_order{combiner.parameters[n], combiner.parameters[combiner.results.size() + n]};
  if (combiner.results[n] == in_order[1]) return Update::replaces;
  for (const Node& node : combiner.nodes) {
    const auto* op = node.as<Elementwise>();
    if (op == nullptr || node.results[0] != combiner.results[n] ||
        !std::ranges::is_permutation(node.operands, in_order))
      continue;
    if (op->fn == Fn::add) return Update::adds;
    if (op->fn == Fn::subtract && node.operands[0] == in_order[0]) return Update::subtracts;
    if (op->fn == Fn::maximum || op->fn == Fn::minimum) return Update::competes;
  }
  return Update::other;
}

inline void pull_back_update(Update kind, const TablePlaces& places, std::size_t n, Pullback& at) {
  const Value table = at.operand(n);
  const Value updates = at.operand(at.node.results.size() + 1 + n);
  const Value g = at.cotangent(n);
  if (kind == Update::competes) {
    const Value stays = equal(table, at.result(n));
    const Value wins = equal(updates, places.read(at.result(n))) & places.fit();
    const Value winners = places.add(at.builder.full({i32, places.table}, 0), convert(wins, i32)) + convert(stays, i32);
    const Value share = g / convert(winners, g.dtype());
    at.give(table, [&] { return select(stays, share, 0); });
    at.give(updates, [&] { return select(wins, places.read(share), 0); });
    return;
  }
  at.give(updates, [&] {
    const Value counts =
        kind == Update::replaces && places.may_meet() ? places.fit() & places.come_last() : places.fit();
    return select(counts, kind == Update::subtracts ? -places.read(g) : places.read(g), 0);
  });
  at.give(table, [&] { return kind == Update::replaces ? places.replace(g, zeros_like(updates)) : g; });
}

inline void Scatter::pull_back(Pullback& at) const {
  if (overhangs)
    throw Unsupported("a scatter into a tile has no gradient; take that before the program is partitioned");
  const int64_t count = std::ssize(at.node.results);
  const TablePlaces places{addressing, at.operand(count), at.operand().shape(), at.operands().back().shape()};
  const Region& combiner = at.node.regions[0];
  const Dims given = at.results_with_cotangents();
  const auto is_plain = [&](int64_t n) { return update_of(combiner, n) != Update::other; };
  if (product(places.slices) == 0) {
    for (const int64_t n : given) at.give(n, [&] { return at.cotangent(n); });
  } else if (std::ranges::all_of(given, is_plain)) {
    for (const int64_t n : given) pull_back_update(update_of(combiner, n), places, n, at);
  } else if (places.may_meet()) {
    throw Unsupported(
        "a scatter that multiplies, or has a combiner of its own, has a gradient only with unique_indices");
  } else {
    at.go_through([&](const Values& in) {
      const Values tables = pick(in, sequence(count));
      const Values before = mapped(tables, [&](const Value& table) { return places.read(table); });
      const Values pairs = joined(before, pick(in, sequence(count, count + 1)));
      return places.write(tables, apply_to_arrays(Replay(at.draft).body_of(combiner), pairs), take_update);
    });
  }
}

}  // namespace tessera::detail
