#pragma once

// Interval arithmetic on a sweep's formula, as ops of the program: the least and the most that a term is in each tile.

#include "sweep/formula.hpp"

namespace tessera::detail {

/// Arrays that broadcast to the tiles. Integers are i64. For a condition, they say whether it holds always, and whether
/// it may hold.
struct Range {
  Value least;
  Value most;
  Value is_sure;  ///< Where it is not, the term may be anything: an integer may have wrapped, or a float be a NaN.
};

class TileRanges {
public:
  TileRanges(const Sweep& op, const SweepTiles& tiles, const Values& operands);

  /// The batch, the tiles of rows and the tiles of columns.
  const Dims& shape() const { return shape_; }
  /// `known` may give the values of some terms.
  Range of(int64_t root, const std::vector<std::optional<Bits>>& known) const;

private:
  Value extreme(Value x, const Dims& labels, Reduction kind) const;
  Range of_positions(const Value& iota, int64_t side) const;
  Range of_operand(int64_t number) const;
  Range of_product(const Term& term) const;

  const Sweep& op_;
  const Values& operands_;
  Dims extents_;
  Dims sizes_;  ///< Of a tile.
  Dims shape_;
};

}  // namespace tessera::detail
