#include "kernel/sweep/tile.hpp"

#include "kernel/rewrite.hpp"
#include "sweep/formula.hpp"

namespace tessera::detail {

SweepTile::SweepTile(const RootOp& root, const Sweep& op, const MakeBuffer& temporary)
    : root(root),
      op(op),
      plan(op.plan.value()),
      tiles(plan.tiles),
      extents(op.extents(root.sources.graph.types_of(root.node.operands))),
      rows(product(pick(extents, op.rows))),
      columns(product(pick(extents, op.columns))),
      row_tiles(ceil_div(rows, tiles.rows)),
      column_tiles(ceil_div(columns, tiles.columns)),
      interleaved(op.batch().empty() || !tiles.matrix_unit
                      ? 1
                      : std::gcd(extents[op.batch().back()], tiles.matrix_unit->interleaved)),
      grid(make_grid()),
      temporary_(temporary) {}

Dims SweepTile::make_grid() const {
  Dims batch = pick(extents, op.batch());
  const Dims rest{ceil_div(row_tiles, tiles.band), tiles.parts};
  if (interleaved == 1) return joined(batch, rest);
  batch.back() /= interleaved;
  return joined(joined(batch, rest), {interleaved});
}

StoredArray SweepTile::add_local(DType dtype, const Dims& shape, const Dims& order) {
  StoredArray array = temporary_({dtype, shape});
  const Dims strides = row_major_strides(pick(shape, order));
  for (std::size_t n = 0; n < order.size(); ++n) array.strides[order[n]] = strides[n];
  locals[array.buffer].space = Space::local;
  return array;
}

StoredArray SweepTile::add_per_row(DType dtype, const Dims& shape) {
  const StoredArray array = add_local(dtype, shape, shape.size() > 1 ? plane_order() : Dims{});
  if (has_matrix_unit()) locals[array.buffer] = {.space = Space::registers, .line = product(shape) / tiles.rows};
  return array;
}

Index SweepTile::batch_index(ExprBuilder& builder) const {
  Index index = mapped(sequence(std::ssize(op.batch())), [&](int64_t dim) { return builder.tile(dim, grid[dim]); });
  if (interleaved > 1) index.back() = index.back() * interleaved + grid_place(builder, interleaved_dim);
  return index;
}

Affine SweepTile::grid_place(ExprBuilder& builder, GridDim dim) const {
  const int64_t number = std::ssize(op.batch()) + dim;
  const Affine place = builder.tile(number, grid[number]);
  return dim == band_dim && plan.starts_at_end ? Affine{grid[number] - 1} - place : place;
}

Affine SweepTile::row_tile(ExprBuilder& builder) const {
  return grid_place(builder, band_dim) * tiles.band + builder.trip(0, tiles.band);
}

Index SweepTile::index_in(ExprBuilder& builder, const Dims& labels, const Affine& row, const Affine& column,
                          const Affine& feature) const {
  const Dims order = joined(joined(op.batch(), joined(op.rows, op.columns)), {Sweep::features});
  Index all = joined(batch_index(builder), digits_of(row, pick(extents, op.rows), builder));
  all = joined(joined(std::move(all), digits_of(column, pick(extents, op.columns), builder)), {feature});
  return mapped(labels, [&](int64_t label) { return all[index_of(order, label)]; });
}

Ref SweepTile::fetch(StageBuilder& builder, int64_t operand, const Affine& i, const Affine& j, const Affine& feature,
                     Visibility visibility) const {
  const Dims& labels = op.labels[operand];
  const bool by_rows = op.has_rows(labels);
  const bool by_columns = op.has_columns(labels);
  const bool may_overhang = by_columns && visibility == Visibility::masked;
  Ref inside = builder.both(by_rows ? has_row(builder, i) : always, may_overhang ? has_column(builder, j) : always);
  if (is_matrix(operand)) inside = builder.both(inside, builder.within(feature, root.shape_of(operand).back()));
  const Index index =
      index_in(builder, is_matrix(operand) ? joined(labels, {Sweep::features}) : labels,
               by_rows ? row(builder, i) : Affine{}, by_columns ? column(builder, j) : Affine{}, feature);
  return builder.where(inside, builder.element(root.node.operands[operand], index, inside));
}

std::vector<Ref> SweepTile::evaluate(StageBuilder& builder, const Dims& roots, const Leaves& leaves,
                                     Visibility visibility) const {
  std::vector<Ref> values(op.terms.size(), always);
  for (const Mask& mask : visibility == Visibility::whole ? plan.masks : std::vector<Mask>{})
    values[mask.condition] = builder.constant(i1, mask.shows ? 1 : 0);
  const std::function<Ref(int64_t)> value_of = [&](int64_t number) {
    const Term& term = op.terms[number];
    Ref& value = values[number];
    if (value != always) return value;
    if (term.kind == Term::Kind::constant) value = builder.constant(term.dtype, term.bits);
    else if (term.kind == Term::Kind::apply)
      value = builder.apply(term.fn, mapped(term.arguments, value_of), term.dtype);
    else value = leaves(term, number);
    return value;
  };
  return mapped(roots, value_of);
}

Dims SweepTile::leaves_of(const Dims& roots, Visibility visibility) const {
  StageBuilder unused(root.sources);
  Dims found;
  const auto note = [&](const Term& term, int64_t number) {
    if (term.reads_operands()) found.push_back(number);
    return unused.state(number, term.dtype);
  };
  evaluate(unused, roots, note, visibility);
  return found;
}

Ref SweepTile::is_visible(StageBuilder& builder, const Leaves& leaves) const {
  const std::vector<Ref> conditions = evaluate(builder, plan.conditions(), leaves, Visibility::masked);
  Ref all = builder.constant(i1, 1);
  for (std::size_t n = 0; n < conditions.size(); ++n)
    all = builder.apply(Fn::bit_and,
                        {all, plan.masks[n].shows ? conditions[n] : builder.apply(Fn::bit_not, {conditions[n]})});
  return all;
}

}  // namespace tessera::detail
