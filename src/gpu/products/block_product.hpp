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

#include "gpu/products/tiles.hpp"
#include "kernel/rewrite.hpp"

namespace tessera::detail {

/// The parallel and the summed loops of a product, each kind from the outside in.
struct ProductLoops {
  Dims batch;
  Dims rows;     ///< Only the first operand changes along them.
  Dims columns;  ///< Only the second does.
  Dims summed;

  ProductSizes sizes(const Stage& stage) const {
    return {stage.steps(batch), stage.steps(rows), stage.steps(columns), stage.steps(summed)};
  }
};

ProductLoops product_loops(const Stage& stage);

/// The buffers for the slices of each type and side. The products of a kernel take turns at them.
using SliceBuffers = std::map<std::pair<DType, int64_t>, int64_t>;

class BlockProduct {
public:
  /// The buffers of the product are those of `kernel`, in which it stands inside `depth` loops.
  struct Place {
    Kernel& kernel;
    SliceBuffers& slices;
    int64_t depth = 0;
  };

  BlockProduct(const Stage& stage, ProductLoops loops, const ProductTiles& tiles, const Place& place,
               const ProcessorTraits& traits);

  /// The batch, the bands of rows, the tiles of columns, and the tiles in a band.
  const Dims& grid() const { return grid_; }

  /// All of it: the sums from zero, and their stores.
  Statements whole();
  /// Only adds to the registers `sums`.
  TileLoop add_to(int64_t sums);

private:
  /// The rows or the columns of the result, with the operand that changes along them.
  struct Side {
    int64_t number;  ///< Of its loop in a stage on the tile, and of its operand.
    Dims loops;
    int64_t extent;
    int64_t tile;
    int64_t slice = 0;         ///< The buffer.
    int64_t place_stride = 1;  ///< In it.
    int64_t step_stride = 1;
  };

  /// The trips of the loops around a slice, from the outside in.
  using Trips = Dims;

  Side make_side(int64_t number, const Dims& loops, int64_t tile) const;
  Affine first_of(const Side& side, ExprBuilder& builder) const;
  int64_t add_registers();
  TileLoop sum_slices(int64_t sums, const Trips& trips) const;
  TileLoop sum_in_runs(int64_t sums, int64_t slices);
  Stage assign(int64_t buffer, int64_t pitch, const std::function<Ref(ExprBuilder&, const Affine&)>& value) const;
  Stage clear(int64_t registers) const;
  Stage fetch(const Side& side, const Trips& trips) const;
  Stage multiply(int64_t sums) const;
  Statements store(int64_t sums);
  Stage epilogue(int64_t sums, int64_t pitch) const;

  const Stage& stage_;
  ProductLoops loops_;
  ProductTiles tiles_;
  Place place_;
  const ProcessorTraits& traits_;
  DType dtype_;    ///< Of the sums.
  int64_t steps_;  ///< Of the sum.
  Side rows_;
  Side columns_;
  Dims grid_;
};

}  // namespace tessera::detail
