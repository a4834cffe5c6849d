#pragma once

#include "kernel/backend.hpp"

namespace tessera::detail {

/// Cuts a group of stages on whole arrays into the kernel that does one tile of them.
class Tiler {
public:
  Tiler(const StagedStep& group, const std::vector<Buffer>& buffers, const TileModel& model);

  /// Those of the `unshared` buffers whose tiles go from one stage to another, and so need no more room than a tile.
  BufferSet passed_on(const BufferSet& unshared) const;
  int64_t tile_bytes(int64_t buffer) const;

  /// It has one stage, not yet mapped, for each of the group's. The buffers in `local` are the task's own.
  BoundKernel kernel(const BufferSet& local) const;

private:
  /// One dimension of the grid that is really divided.
  struct Division {
    Dims loops;  ///< Of each stage.
    int64_t extent;
    int64_t size;

    int64_t tiles() const { return ceil_div(extent, size); }
  };

  Affine within_tile(Affine address, ExprBuilder& builder) const;
  Stage tiled(std::size_t number, const Dims& buffers, const BufferSet& local) const;

  const StagedStep& group_;
  const std::vector<Buffer>& buffers_;
  std::vector<Division> divisions_;
};

}  // namespace tessera::detail
