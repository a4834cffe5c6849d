#pragma once

// A block computes a tile of the result, and each of its threads keeps a part of that in registers:
//
//   sums = 0
//   for each slice of the sum, carrying the sums
//     bring that slice of both operands into shared memory
//     sums += their product
//   store the sums, or what the epilogue makes of them
//
// The elements of the operands may come from anywhere, so a convolution is a product like any other.

#include "gpu/mapping.hpp"
#include "kernel/rewrite.hpp"

namespace tessera::detail {

/// The rows or the columns of the result, with the operand that changes along them.
struct ProductSide {
  Ref operand;
  Dims loops;
  int64_t extent;
  int64_t part;  ///< How many each thread has.
  int64_t grid_dim;
  int64_t slice = 0;  ///< The buffer.

  int64_t tile() const { return block_side * part; }
  int64_t tiles() const { return ceil_div(extent, tile()); }
  /// A slice has a row for each step of the sum, with one part of padding against bank conflicts.
  int64_t pitch() const { return tile() + part; }
  Affine first(ExprBuilder& builder) const { return builder.tile(grid_dim, tiles()) * tile(); }
};

/// The loops of a stage in which each thread works on its own part of the tile.
struct ThreadParts {
  static constexpr int64_t row_loop = 2;
  static constexpr int64_t column_loop = 3;

  ThreadParts(NestBuilder& builder, const ProductSide& rows, const ProductSide& columns)
      : first_row(builder.add_loop({block_side}) * rows.part),
        first_column(builder.add_loop({block_side}) * columns.part),
        row(builder.add_loop({rows.part})),
        column(builder.add_loop({columns.part})),
        in_registers(row * columns.part + column),
        mapping{.order = sequence(column_loop + 1),
                .vector = column_loop,
                .lanes = columns.part,
                .unrolled = {row_loop, column_loop}} {}

  Affine first_row;  ///< Of the thread's part, in the tile.
  Affine first_column;
  Affine row;  ///< In the part.
  Affine column;
  Affine in_registers;
  Mapping mapping;
};

/// The buffers for the slices of each type and side. The products of a kernel take turns at them.
using SliceBuffers = std::map<std::pair<DType, int64_t>, int64_t>;

class BlockProduct {
public:
  /// A thread has at most `part` by `part` results. The buffers of `stage` are those of `kernel`, in which it stands
  /// inside `depth` loops.
  struct Place {
    Kernel& kernel;
    SliceBuffers& slices;
    int64_t part = 1;
    int64_t depth = 0;
  };
  BlockProduct(const Stage& stage, ProductLoops loops, const Place& place, const ProcessorTraits& traits);

  /// The batch, and the tiles of rows and of columns.
  Dims grid() const { return {stage_.steps(loops_.batch), rows_.tiles(), columns_.tiles()}; }
  const ProductSide& rows() const { return rows_; }
  const ProductSide& columns() const { return columns_; }

  /// All of it: the sums from zero, and their stores.
  Statements whole();
  /// Only adds to the registers `sums`.
  TileLoop add_to(int64_t sums);

private:
  /// The trips of the loops around a slice, from the outside in.
  using Trips = Dims;

  ProductSide make_side(Ref operand, const Dims& loops, int64_t grid_dim) const;
  int64_t add_registers();
  TileLoop sum_slices(int64_t sums, const Trips& trips) const;
  TileLoop sum_in_runs(int64_t sums, int64_t slices);
  Stage assign(int64_t registers, const std::function<Ref(ExprBuilder&, const Affine&)>& value) const;
  Stage clear(int64_t registers) const;
  Stage add(int64_t terms, int64_t sums) const;
  Stage fetch(const ProductSide& side, const Trips& trips) const;
  Stage multiply(int64_t sums) const;
  Stage store(int64_t sums) const;

  const Stage& stage_;
  ProductLoops loops_;
  Place place_;
  const ProcessorTraits& traits_;
  DType dtype_;
  int64_t steps_;  ///< Of the sum.
  ProductSide rows_;
  ProductSide columns_;
};

}  // namespace tessera::detail
