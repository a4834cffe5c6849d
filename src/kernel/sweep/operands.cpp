#include "kernel/sweep/operands.hpp"

#include "sweep/formula.hpp"

namespace tessera::detail {

SweepOperands::SweepOperands(SweepTile& tile) : tile_(tile) {
  const SweepTiles& tiles = tile.tiles;
  for (const Sweep::Sum& sum : tile.op.sums) {
    if (!sum.values) continue;
    add_matrix(*sum.values, Use::values);
    if (tile.has_columns(*sum.values)) column_values_.push_back(*sum.values);
  }
  if (!tile.plan.masks.empty() && !column_values_.empty()) seen_ = tile.add_local(i32, {tiles.columns});

  for (const Term& term : tile.op.terms) {
    if (term.kind == Term::Kind::product) {
      for (const int64_t operand : term.arguments) add_matrix(operand, Use::product);
    }
    if (term.kind != Term::Kind::operand) continue;
    const int64_t operand = term.arguments[0];
    const Dims shape{has_rows(operand) ? tiles.rows : 1, tile.has_columns(operand) ? tiles.columns : 1};
    const bool is_plane = has_rows(operand) && tile.has_columns(operand);
    if (tile.has_matrix_unit() && is_free(operand)) continue;
    if (is_plane ? tiles.is_along_rows : product(shape) > 1)
      elements_.emplace(operand, tile.add_local(term.dtype, shape, tile.plane_order()));
  }
}

/// Only the rows' matrix of a product may be packed in another order.
SweepOperands::Key SweepOperands::key_of(int64_t operand, Use use) const {
  return {operand, tile_.has_columns(operand) || !tile_.tiles.is_along_rows ? Use::values : use};
}

/// A product takes the columns' vectors one after another, so a pack gains nothing if each is a plain run of memory.
bool SweepOperands::is_best_in_place(int64_t operand) const {
  if (!tile_.has_columns(operand) || !tile_.tiles.is_along_rows) return false;
  StageBuilder builder(tile_.root.sources);
  const Index index = builder.add_loops({tile_.tiles.columns, tile_.root.shape_of(operand).back()});
  const Expr value = builder.exprs[tile_.fetch(builder, operand, {}, index[0], index[1])];
  if (value.kind != Expr::Kind::load || value.dtype != tile_.op.dtype() || index[1].terms.empty()) return false;
  const auto is_plain = [&](Affine::Term term) { return builder.exprs[term.atom].kind <= Expr::Kind::trip; };
  return value.affine.scale_of(index[1].terms[0].atom) == 1 && std::ranges::all_of(value.affine.terms, is_plain);
}

/// Whether the elements of neighbouring vectors lie side by side, and those of one do not.
bool SweepOperands::runs_across_vectors(int64_t operand) const {
  StageBuilder builder(tile_.root.sources);
  const int64_t places = tile_.has_columns(operand) ? tile_.tiles.columns : tile_.tiles.rows;
  const Index index = builder.add_loops({places, tile_.padded(tile_.root.shape_of(operand).back())});
  tile_.fetch(builder, operand, index[0], index[0], index[1]);
  const auto is_run_along = [&](const Affine& loop) {
    const auto runs = [&](const Expr& any) {
      return any.kind == Expr::Kind::load && any.affine.scale_of(loop.terms[0].atom) == 1;
    };
    return std::ranges::any_of(builder.exprs, runs);
  };
  return is_run_along(index[0]) && !is_run_along(index[1]);
}

/// Whether an element costs no more than its load would, as a position does.
bool SweepOperands::is_free(int64_t operand) const {
  constexpr int64_t most_cost = 2;
  Places builder(tile_);
  tile_.fetch(builder, operand, builder.i, builder.j);
  const Stage stage{.exprs = builder.exprs};
  return accesses(stage).empty() && stage.cost() <= most_cost;
}

void SweepOperands::add_matrix(int64_t operand, Use use) {
  const Key key = key_of(operand, use);
  if (!tile_.tiles.packs_matrices || matrices_.contains(key) || (use == Use::product && is_best_in_place(operand)))
    return;
  const DType given = tile_.root.sources.graph.types[tile_.root.node.operands[operand]].dtype();
  DType dtype = tile_.tiles.matrix_unit ? tile_.tiles.matrix_unit->dtype : tile_.op.dtype();
  for (const Term& term : tile_.op.terms) {
    if (term.kind == Term::Kind::product && term.dtype != dtype && contains(term.arguments, operand)) dtype = given;
  }
  const Dims shape{tile_.has_columns(operand) ? tile_.tiles.columns : tile_.tiles.rows,
                   tile_.padded(tile_.root.shape_of(operand).back())};
  const bool is_turned = tile_.has_matrix_unit() ? runs_across_vectors(operand) : key.second == Use::product;
  const StoredArray pack = tile_.add_local(dtype, shape, is_turned ? Dims{1, 0} : Dims{0, 1});
  if (tile_.has_matrix_unit()) tile_.locals[pack.buffer].line = shape[is_turned ? 0 : 1];
  matrices_.emplace(key, pack);
}

Ref SweepOperands::is_seen(StageBuilder& builder, const Affine& column) const {
  return builder.apply(Fn::ne, {builder.load_from(seen_.value(), {column}, always), builder.constant(i32, 0)});
}

Stage SweepOperands::pack_elements(int64_t operand) const {
  const StoredArray& pack = elements_.at(operand);
  StageBuilder builder(tile_.root.sources);
  const Index index = builder.add_loops(pack.type.shape());
  builder.stage.kind = Stage::Kind::pack;
  builder.store(pack, index, tile_.fetch(builder, operand, index[0], index[1]));
  return builder.finish();
}

Ref SweepOperands::fetch_vector(StageBuilder& builder, int64_t operand, const Affine& place, const Affine& feature,
                                Visibility visibility) const {
  const Ref value = tile_.fetch(builder, operand, place, place, feature, visibility);
  const DType dtype = builder.exprs[value].dtype;
  const bool is_cleaned_later = tile_.has_matrix_unit();
  if (visibility == Visibility::whole || !seen_ || is_cleaned_later) return value;
  if (!contains(column_values_, operand) || !is_float(dtype)) return value;
  return builder.where(builder.apply(Fn::bit_or, {is_seen(builder, place), is_finite(builder, value)}), value);
}

Stage SweepOperands::pack_matrix(Key key, Visibility visibility) const {
  const StoredArray& pack = matrices_.at(key);
  StageBuilder builder(tile_.root.sources);
  const Index index = builder.add_loops(pack.type.shape());
  builder.stage.kind = Stage::Kind::pack;
  builder.store(pack, index,
                builder.convert(fetch_vector(builder, key.first, index[0], index[1], visibility), pack.type.dtype()));
  return builder.finish();
}

Stage SweepOperands::find_seen_columns(const StoredArray& seen, Visibility visibility) const {
  StageBuilder builder(tile_.root.sources);
  const Affine j = builder.add_loop(tile_.tiles.columns);
  if (visibility == Visibility::whole) {
    builder.store(seen, {j}, builder.constant(i32, 1));
    return builder.finish();
  }
  const Affine i = builder.add_loop(tile_.tiles.rows, StageLoop::Kind::reduced);
  const Ref is_visible = tile_.is_visible(
      builder, [&](const Term& term, int64_t /*number*/) { return element(builder, term.arguments[0], i, j); });
  const Ref sees = builder.convert(builder.where(tile_.has_row(builder, i), is_visible), i32);
  builder.store(seen, {j}, builder.reduce(Reduction::max, sees));
  return builder.finish();
}

Statements SweepOperands::pack_rows() const {
  Statements packs;
  for (const auto& [operand, pack] : elements_) {
    if (!tile_.has_columns(operand)) packs.emplace_back(pack_elements(operand));
  }
  for (const auto& [key, pack] : matrices_) {
    if (!tile_.has_columns(key.first)) packs.emplace_back(pack_matrix(key, Visibility::masked));
  }
  return packs;
}

Statements SweepOperands::pack_columns() const {
  Statements packs;
  for (const auto& [operand, pack] : elements_) {
    if (!has_rows(operand)) packs.emplace_back(pack_elements(operand));
  }
  return packs;
}

Statements SweepOperands::pack_column_matrices(Visibility visibility) const {
  Statements packs;
  if (seen_ && visibility == Visibility::masked) packs = pack_planes(tile_.plan.conditions());
  if (seen_ && (visibility == Visibility::masked || !tile_.tiles.packs_matrices))
    packs.emplace_back(find_seen_columns(*seen_, visibility));
  for (const auto& [key, pack] : matrices_) {
    if (tile_.has_columns(key.first)) packs.emplace_back(pack_matrix(key, visibility));
  }
  return packs;
}

Statements SweepOperands::fetch_column_matrices() const {
  Statements packs;
  for (const auto& [key, pack] : matrices_) {
    if (tile_.has_columns(key.first)) packs.emplace_back(pack_matrix(key, Visibility::masked));
  }
  return packs;
}

/// It ends with a meeting of its own, which tiles that need no cleaning then do without.
Statements SweepOperands::clean_column_matrices() const {
  if (!seen_) return {};
  Statements all{find_seen_columns(*seen_, Visibility::masked)};
  for (const auto& [key, pack] : matrices_) {
    if (!contains(column_values_, key.first)) continue;
    StageBuilder builder(tile_.root.sources);
    const Index index = builder.add_loops(pack.type.shape());
    const Ref value = builder.load_from(pack, index, always);
    builder.store(pack, index, builder.where(is_finite(builder, value), value),
                  builder.apply(Fn::bit_not, {is_seen(builder, index[0])}));
    all.emplace_back(builder.finish());
  }
  return joined(std::move(all), {Sync{}});
}

Statements SweepOperands::pack_planes(const Dims& terms) const {
  Statements packs;
  for (const int64_t operand : operands_under(tile_.op.terms, terms)) {
    if (elements_.contains(operand) && has_rows(operand) && tile_.has_columns(operand))
      packs.emplace_back(pack_elements(operand));
  }
  return packs;
}

Ref SweepOperands::element(StageBuilder& builder, int64_t operand, const Affine& i, const Affine& j) const {
  if (!elements_.contains(operand)) return tile_.fetch(builder, operand, i, j);
  const Index index{has_rows(operand) ? i : Affine{}, tile_.has_columns(operand) ? j : Affine{}};
  return builder.load_from(elements_.at(operand), index, always);
}

Ref SweepOperands::vector_element(StageBuilder& builder, int64_t operand, Use use, const Affine& place,
                                  const Affine& feature) const {
  if (!matrices_.contains(key_of(operand, use)))
    return fetch_vector(builder, operand, place, feature, Visibility::masked);
  return builder.load_from(matrices_.at(key_of(operand, use)), {place, feature}, always);
}

}  // namespace tessera::detail
