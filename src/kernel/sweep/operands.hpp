#pragma once

// What a sweep's kernel keeps of its operands for the present tile, and how its stages read them.

#include "kernel/sweep/tile.hpp"

namespace tessera::detail {

class SweepOperands {
public:
  explicit SweepOperands(SweepTile& tile);

  /// Copies what is the same for all tiles of columns.
  Statements pack_rows() const;
  /// Copies the operands with one element for each column.
  Statements pack_columns() const;
  /// Copies the columns' matrices. The vector of a column that no row sees loses its infinities and NaNs, so that the
  /// unused part of a cache may hold anything. Requires: `pack_columns` has run.
  Statements pack_column_matrices(Visibility visibility) const;
  /// The same in two steps, for a task that copies ahead: the matrices as they are, and what a masked tile then needs.
  Statements fetch_column_matrices() const;
  Statements clean_column_matrices() const;
  /// Copies the operands of `terms` that have an element for each row and column, if those are not read in place.
  Statements pack_planes(const Dims& terms) const;

  Ref element(StageBuilder& builder, int64_t operand, const Affine& i, const Affine& j) const;
  /// An element of the vector of a row or a column: for a product with the other side's, or as the values of a sum.
  enum class Use : std::uint8_t { product, values };
  Ref vector_element(StageBuilder& builder, int64_t operand, Use use, const Affine& place, const Affine& feature) const;

private:
  using Key = std::pair<int64_t, Use>;
  Key key_of(int64_t operand, Use use) const;
  bool has_rows(int64_t operand) const { return tile_.op.has_rows(tile_.op.labels[operand]); }
  bool is_best_in_place(int64_t operand) const;
  bool runs_across_vectors(int64_t operand) const;
  bool is_free(int64_t operand) const;
  void add_matrix(int64_t operand, Use use);

  Ref fetch_vector(StageBuilder& builder, int64_t operand, const Affine& place, const Affine& feature,
                   Visibility visibility) const;
  Ref is_seen(StageBuilder& builder, const Affine& column) const;
  Stage pack_elements(int64_t operand) const;
  Stage pack_matrix(Key key, Visibility visibility) const;
  Stage find_seen_columns(const StoredArray& seen, Visibility visibility) const;

  SweepTile& tile_;
  std::map<int64_t, StoredArray> elements_;  ///< With a dimension for the rows and one for the columns.
  std::map<Key, StoredArray> matrices_;
  Dims column_values_;
  std::optional<StoredArray> seen_;  ///< For each column, whether some row sees it.
};

}  // namespace tessera::detail
