#pragma once

// The stages of a sweep's kernel see one tile, in which the labels of the rows are one index, and those of the columns
// another. This gives them the elements of operands and the values of terms there.

#include "kernel/lower/op_stages.hpp"

namespace tessera::detail {

/// What a stage assumes about the tile that it works on.
enum class Visibility : std::uint8_t {
  whole,  ///< It lies inside the arrays, and no mask hides any of it.
  masked,
};

inline Ref is_finite(ExprBuilder& builder, Ref value) {
  const DType dtype = traits_of(builder.exprs[value].dtype).computed_in;
  const Ref size = builder.apply(Fn::abs, {builder.convert(value, dtype)});
  return builder.apply(Fn::lt, {size, builder.constant(dtype, from_double(dtype, HUGE_VAL))});
}

class SweepTile {
public:
  /// The dimensions of the grid, after those of the batch.
  enum GridDim : std::uint8_t { band_dim, part_dim, interleaved_dim };

  SweepTile(const RootOp& root, const Sweep& op, const MakeBuffer& temporary);

  /// A buffer of the task's own.
  StoredArray add_local(DType dtype, const Dims& shape, const Dims& order = {});
  /// One that has a line for each row, and that only the threads which have the row need.
  StoredArray add_per_row(DType dtype, const Dims& shape);
  /// One with an element for each row and column.
  StoredArray add_plane(DType dtype) { return add_per_row(dtype, {tiles.rows, tiles.columns}); }

  bool has_matrix_unit() const { return tiles.matrix_unit.has_value(); }
  /// The length of a vector in the task's own copy. A matrix unit needs zeros up to a whole fragment.
  int64_t padded(int64_t length) const {
    constexpr int64_t fragment = 16;
    return has_matrix_unit() ? round_up(length, fragment) : length;
  }

  Dims plane_order() const { return tiles.is_along_rows ? Dims{1, 0} : Dims{0, 1}; }

  /// In the type of the sums.
  Ref number(ExprBuilder& builder, double value) const {
    return builder.constant(op.dtype(), from_double(op.dtype(), value));
  }

  Index batch_index(ExprBuilder& builder) const;
  Affine grid_place(ExprBuilder& builder, GridDim dim) const;
  /// The numbers of the present tiles.
  Affine row_tile(ExprBuilder& builder) const;
  Affine column_tile(ExprBuilder& builder) const { return builder.trip(column_loop_depth(), column_tiles); }
  int64_t column_loop_depth() const { return (tiles.band > 1 ? 1 : 0) + (plan.checks_hidden ? 1 : 0); }
  /// Of a place in the tile: its number among all, and the guard that there is such a one.
  Affine row(ExprBuilder& builder, const Affine& i) const { return row_tile(builder) * tiles.rows + i; }
  Affine column(ExprBuilder& builder, const Affine& j) const { return column_tile(builder) * tiles.columns + j; }
  Ref has_row(ExprBuilder& builder, const Affine& i) const { return builder.within(row(builder, i), rows); }
  Ref has_column(ExprBuilder& builder, const Affine& j) const { return builder.within(column(builder, j), columns); }

  /// The index in an array with `labels` for a row and a column among all, and a feature.
  Index index_in(ExprBuilder& builder, const Dims& labels, const Affine& row, const Affine& column,
                 const Affine& feature) const;

  bool is_matrix(int64_t operand) const { return root.shape_of(operand).size() > op.labels[operand].size(); }
  bool has_columns(int64_t operand) const { return op.has_columns(op.labels[operand]); }
  /// An element of an operand for a place in the tile, from where the program has it. Outside the array it is 0.
  Ref fetch(StageBuilder& builder, int64_t operand, const Affine& i, const Affine& j, const Affine& feature = {},
            Visibility visibility = Visibility::masked) const;

  /// The values of `roots` at a place. `leaves` gives those of the terms that are not computed here.
  using Leaves = std::function<Ref(const Term&, int64_t number)>;
  std::vector<Ref> evaluate(StageBuilder& builder, const Dims& roots, const Leaves& leaves,
                            Visibility visibility) const;
  /// The operands and the products among the terms that `evaluate` asks for.
  Dims leaves_of(const Dims& roots, Visibility visibility) const;
  /// Whether no mask hides the place.
  Ref is_visible(StageBuilder& builder, const Leaves& leaves) const;

  const RootOp& root;
  const Sweep& op;
  const SweepPlan& plan;
  const SweepTiles& tiles;
  const Dims extents;
  const int64_t rows;
  const int64_t columns;
  const int64_t row_tiles;
  const int64_t column_tiles;
  const int64_t interleaved;  ///< Of the last dimension of the batch.
  const Dims grid;
  std::map<int64_t, KernelBuffer> locals;  ///< With their spaces and lines.

private:
  Dims make_grid() const;

  const MakeBuffer& temporary_;
};

/// Builds a stage with loops over the rows and the columns of the tile.
struct Places : StageBuilder {
  using Kind = StageLoop::Kind;
  explicit Places(const SweepTile& tile, Kind rows = Kind::parallel, Kind columns = Kind::parallel)
      : StageBuilder(tile.root.sources), i(add_loop(tile.tiles.rows, rows)), j(add_loop(tile.tiles.columns, columns)) {}

  Ref at(const StoredArray& plane) { return load_from(plane, {i, j}, always); }

  Affine i;
  Affine j;
};

}  // namespace tessera::detail
