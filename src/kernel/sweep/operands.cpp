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

void SweepOperands::add_matrix(int64_t operand, Use use) {
  const Key key = key_of(operand, use);
  if (!tile_.tiles.packs_matrices || matrices_.contains(key) || (use == Use::product && is_best_in_place(operand)))
    return;
  const DType given = tile_.root.sources.graph.types[tile_.root.node.operands[operand]].dtype();
  DType dtype = tile_.op.dtype();
  for (const Term& term : tile_.op.terms) {
    if (term.kind == Term::Kind::product && term.dtype != dtype && contains(term.arguments, operand)) dtype = given;
  }
  const Dims shape{tile_.has_columns(operand) ? tile_.tiles.columns : tile_.tiles.rows,
                   tile_.root.shape_of(operand).back()};
  matrices_.emplace(key, tile_.add_local(dtype, shape, key.second == Use::product ? Dims{1, 0} : Dims{0, 1}));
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
  if (visibility == Visibility::whole || !seen_ || !contains(column_values_, operand) || !is_float(dtype)) return value;
  const Ref is_seen = builder.apply(Fn::ne, {builder.load_from(*seen_, {place}, always), builder.constant(i32, 0)});
  return builder.where(builder.apply(Fn::bit_or, {is_seen, is_finite(builder, value)}), value);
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
