#include "kernel/sweep/loops.hpp"

#include "sweep/masks.hpp"

namespace tessera::detail {
namespace {

/// It carries every tile that it writes.
TileLoop loop_around(const SweepTile& tile, int64_t extent, Statements body) {
  BufferSet written;
  for_each_stage(body, [&](const Stage& stage) {
    for (const Store& store : stage.stores) {
      if (tile.locals.contains(store.buffer)) written.insert(store.buffer);
    }
  });
  return {.extent = extent, .carried = {written.begin(), written.end()}, .body = std::move(body)};
}

/// An operand that the plan has added, at the task's batch and then at `rest`.
Ref planned_operand(const SweepTile& tile, StageBuilder& builder, std::size_t number, const Index& rest) {
  return builder.element(tile.root.node.operands[tile.op.labels.size() + number],
                         joined(tile.batch_index(builder), rest));
}

Ref is_in_state(const SweepTile& tile, StageBuilder& builder, const Affine& column_tile, TileState state) {
  if (tile.plan.masks.empty()) return builder.constant(i1, state == TileState::visible ? 1 : 0);
  const Ref own = planned_operand(tile, builder, 0, {tile.row_tile(builder), column_tile});
  return builder.apply(Fn::eq, {own, builder.constant(u8, static_cast<Bits>(state))});
}

Ref is_whole(const SweepTile& tile, StageBuilder& builder) {
  Ref whole = is_in_state(tile, builder, tile.column_tile(builder), TileState::visible);
  whole = builder.where(tile.has_column(builder, Affine{tile.tiles.columns - 1}), whole);
  if (tile.op.has_crosswise_sums()) whole = builder.where(tile.has_row(builder, Affine{tile.tiles.rows - 1}), whole);
  return whole;
}

/// The loop over the tiles of columns, and the stages that find its bounds.
class ColumnLoop {
public:
  ColumnLoop(SweepTile& tile, const std::optional<StoredArray>& maxima)
      : tile_(tile), maxima_(maxima), count_(tile.column_tiles), bounds_(tile.add_local(i32, {3})) {}

  Statements around(Statements fetches, Statements body) {
    if (tile_.plan.masks.empty()) return {over_tiles(std::move(fetches), body)};
    const auto is_due_now = [&](StageBuilder& builder) { return is_due(builder); };
    const TileLoop tiles =
        over_tiles(only_if(tile_, is_due_now, std::move(fetches)), only_if(tile_, is_due_now, std::move(body)));
    const Statements bounds{find_bound(first_shown), find_bound(end_of_shown)};
    if (!tile_.plan.checks_hidden) return joined(bounds, {tiles});
    const Statements shared = share_maxima();
    return joined(bounds, {loop_around(tile_, rounds, joined(shared, {check_hidden(), tiles}))});
  }

private:
  enum Bound : std::uint8_t { first_shown, end_of_shown, hidden_count };  // Of `bounds_`.
  static constexpr int64_t rounds = 2;  ///< The first for the tiles that are shown, and the second for the others.

  static Ref number(ExprBuilder& builder, int64_t value) { return builder.constant(i32, from_number(i32, value)); }
  Ref bound(StageBuilder& builder, Bound which) const {
    if (tile_.plan.masks.empty()) return number(builder, which == end_of_shown ? count_ : 0);
    return builder.load_from(bounds_, {Affine{which}}, always);
  }
  Ref is_second_round(ExprBuilder& builder) const {
    if (!tile_.plan.checks_hidden) return builder.constant(i1, 0);
    return builder.non_negative(builder.trip(tile_.column_loop_depth() - 1, rounds) + -1);
  }
  Ref is_due(StageBuilder& builder) const {
    const Ref is_hidden = is_in_state(tile_, builder, tile_.column_tile(builder), TileState::hidden);
    return builder.apply(Fn::eq, {is_hidden, is_second_round(builder)});
  }

  Stage find_bound(Bound which) const {
    StageBuilder builder(tile_.root.sources);
    const Affine n = builder.add_loop(count_, StageLoop::Kind::reduced);
    const bool is_end = which == end_of_shown;
    const Ref is_hidden = is_in_state(tile_, builder, n, TileState::hidden);
    const Ref own = builder.apply(
        Fn::select, {is_hidden, number(builder, is_end ? 0 : count_), builder.index(n + (is_end ? 1 : 0), i32)});
    builder.store(bounds_, {Affine{which}}, builder.reduce(is_end ? Reduction::max : Reduction::min, own));
    return builder.finish();
  }

  /// Copies them to where all threads see them.
  Statements share_maxima() {
    if (!maxima_ || !tile_.has_matrix_unit()) return {};
    StageBuilder builder(tile_.root.sources);
    const Index row = builder.add_loops(maxima_->type.shape());
    const Ref maximum = builder.load_from(*maxima_, row, always);
    maxima_ = tile_.add_local(maxima_->type.dtype(), maxima_->type.shape());
    builder.store(*maxima_, row, maximum);
    return {builder.finish()};
  }

  Stage check_hidden() const {
    StageBuilder builder(tile_.root.sources);
    const DType dtype = tile_.op.dtype();
    const Affine i = builder.add_loop(maxima_ ? tile_.tiles.rows : 1, StageLoop::Kind::reduced);
    Ref ceiling = planned_operand(tile_, builder, 1, {tile_.row_tile(builder)});
    if (maxima_) ceiling = builder.apply(Fn::subtract, {ceiling, builder.load_from(*maxima_, {i}, always)});
    const Ref vanishes =
        builder.apply(Fn::lt, {ceiling, builder.constant(dtype, from_double(dtype, -vanishing_gap(dtype)))});
    const Ref counts = builder.where(tile_.has_row(builder, i), builder.apply(Fn::bit_not, {vanishes}));
    builder.store(bounds_, {Affine{hidden_count}}, builder.reduce(Reduction::max, builder.convert(counts, i32)));
    return builder.finish();
  }

  /// The parts share the tiles that are shown. The hidden ones are for the first part, whose maxima are at most the
  /// rows'.
  TileLoop over_tiles(Statements fetches, const Statements& body) const {
    StageBuilder builder(tile_.root.sources);
    const auto apply = [&](Fn fn, Ref a, Ref b) { return builder.apply(fn, {a, b}); };
    const int64_t parts = tile_.tiles.parts;
    const Ref part = builder.index(tile_.grid_place(builder, SweepTile::part_dim), i32);
    Ref first = bound(builder, first_shown);
    Ref end = bound(builder, end_of_shown);
    if (parts > 1) {
      const Ref even = apply(Fn::divide, apply(Fn::add, apply(Fn::subtract, end, first), number(builder, parts - 1)),
                             number(builder, parts));
      const Ref share =
          apply(Fn::maximum, even, number(builder, ceil_div(tile_.tiles.least_columns_of_part, tile_.tiles.columns)));
      first = apply(Fn::minimum, apply(Fn::add, first, apply(Fn::multiply, part, share)), number(builder, count_));
      end = apply(Fn::minimum, apply(Fn::add, first, share), end);
    }
    if (tile_.plan.checks_hidden) {
      const Ref all = apply(Fn::multiply, bound(builder, hidden_count), number(builder, count_));
      const Ref own = builder.where(apply(Fn::eq, part, number(builder, 0)), all);
      first = builder.apply(Fn::select, {is_second_round(builder), number(builder, 0), first});
      end = builder.apply(Fn::select, {is_second_round(builder), own, end});
    }
    const int64_t fetch_count = std::ssize(fetches);
    TileLoop loop = loop_around(tile_, count_, joined(std::move(fetches), body));
    loop.fetches = fetch_count;
    if (tile_.tiles.matrix_unit) loop.slots = std::min(tile_.tiles.matrix_unit->stages, count_);
    loop.first = builder.data(first, {0, count_ + 1});
    loop.limit = builder.data(end, {0, count_ + 1});
    loop.exprs = std::move(builder.exprs);
    return loop;
  }

  SweepTile& tile_;
  std::optional<StoredArray> maxima_;
  int64_t count_;
  StoredArray bounds_;
};

}  // namespace

Statements only_if(const SweepTile& tile, const std::function<Ref(StageBuilder&)>& condition, Statements body) {
  StageBuilder builder(tile.root.sources);
  const Affine trips = builder.data(builder.convert(condition(builder), i32), {0, 2});
  if (trips.terms.empty() || body.empty()) return trips.constant == 0 ? Statements{} : body;
  TileLoop loop = loop_around(tile, 1, std::move(body));
  loop.limit = trips;
  loop.exprs = std::move(builder.exprs);
  return {std::move(loop)};
}

Statements by_visibility(const SweepTile& tile, const std::function<Statements(Visibility)>& body) {
  const auto whole = [&](StageBuilder& builder) { return is_whole(tile, builder); };
  const auto masked = [&](StageBuilder& builder) { return builder.apply(Fn::bit_not, {is_whole(tile, builder)}); };
  return joined(only_if(tile, whole, body(Visibility::whole)), only_if(tile, masked, body(Visibility::masked)));
}

Statements for_column_tiles(SweepTile& tile, const std::optional<StoredArray>& maxima, Statements fetches,
                            Statements body) {
  return ColumnLoop(tile, maxima).around(std::move(fetches), std::move(body));
}

Statements for_row_tiles(const SweepTile& tile, Statements body) {
  const int64_t band = tile.tiles.band;
  if (band == 1) return body;
  ExprBuilder builder;
  TileLoop loop = loop_around(tile, band, std::move(body));
  loop.limit = Affine{tile.row_tiles} - tile.grid_place(builder, SweepTile::band_dim) * band;
  loop.exprs = std::move(builder.exprs);
  return {std::move(loop)};
}

}  // namespace tessera::detail
