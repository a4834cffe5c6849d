#pragma once

// What a task of a sweep's kernel adds up, and in a running sweep the maxima that go with it.

#include "kernel/sweep/operands.hpp"

namespace tessera::detail {

class SweepSums {
public:
  SweepSums(SweepTile& tile, const SweepOperands& operands);

  /// For each row of a running sweep's tile.
  struct Maxima {
    StoredArray so_far;
    StoredArray of_tile;
    StoredArray shifts;      ///< What is taken from the scores.
    StoredArray scales;      ///< By which the last tile has lowered the earlier weights.
    StoredArray run_scales;  ///< And all tiles of the present run.
  };
  const std::optional<Maxima>& maxima() const { return maxima_; }

  /// Around the columns of one tile of rows.
  Statements start_rows() const;
  Statements store_rows() const;
  /// Around all the task's rows.
  Statements start_columns() const;
  Statements store_columns() const;

  /// Takes in a tile's scores.
  Statements raise_maxima(const StoredArray& scores) const;
  /// Adds a tile's terms, from the plane of each.
  Statements add(const std::map<int64_t, StoredArray>& terms) const;

  /// Only an infinite score is above its shift. Unless the processor has its own `exp`, it weighs 1, which makes the
  /// code shorter.
  Ref weight_of(ExprBuilder& builder, Ref score, Ref shift) const;

private:
  /// A sum, or some of its features. Its arrays are by the rows of the tile, or by all columns; and by the features.
  struct Accumulator {
    Sweep::Sum sum;
    int64_t result = 0;
    int64_t first_feature = 0;
    int64_t features = 1;  ///< Its arrays may have padding after them.
    StoredArray recent;
    std::optional<StoredArray> earlier;  ///< Of the runs that have ended, so that a long sum keeps its digits.
  };

  bool has_runs() const { return tile_.columns > longest_product_run && !tile_.has_matrix_unit(); }
  void add_accumulators(const Sweep::Sum& sum, int64_t result);
  Stage fill(const StoredArray& array, double value) const;
  Ref scaled(StageBuilder& builder, const Accumulator& own, const StoredArray& array, const Index& index,
             StoredArray Maxima::* scales) const;
  Ref whole(StageBuilder& builder, const Accumulator& own, const Index& index) const;

  Stage rescale(const Accumulator& own) const;
  Ref piece_of(ExprBuilder& builder, Ref term, int64_t piece) const;
  Stage add_tile(const Accumulator& own, const StoredArray& terms, int64_t piece) const;
  Statements end_run() const;
  void store_result(StageBuilder& builder, int64_t result, const Index& index, Ref value) const;
  Stage store(const Accumulator& own) const;

  SweepTile& tile_;
  const SweepOperands& operands_;
  const Sweep& op_;
  std::optional<Maxima> maxima_;
  std::vector<Accumulator> of_rows_;  ///< The first is the total of a running sweep.
  std::vector<Accumulator> of_columns_;
};

}  // namespace tessera::detail
