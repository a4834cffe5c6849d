#pragma once

#include "passes/lower/gpu/threads.hpp"
#include "passes/lower/lower.hpp"

namespace tessera::detail {

/// The stride of `loop` in `address`, if the loop is one whole digit of it: the other terms never carry into it.
std::optional<int64_t> digit_stride(const Stage& stage, const Affine& address, int64_t loop);

/// What decides the tiles of a group of stages.
class TileModel {
public:
  TileModel(const Item& item, const Plan& plan, const ProcessorTraits& traits);

  /// Whether the smallest tile keeps in the cache what its stages pass on and pack.
  bool fits() const;
  int64_t most_tasks() const { return tasks(least_); }

  /// How many tasks the work is worth.
  int64_t wanted_tasks() const { return std::min<int64_t>(work_ / (3 * traits_.task_instructions), 8); }
  /// For each dimension of the grid.
  Dims tile_sizes() const;
  /// The dimensions of the grid from the outside in, such that neighbouring tasks share their packs.
  Dims task_order() const;

private:
  struct Product {
    int64_t columns = -1;  ///< Its dimension of the grid.
    int64_t column_bytes = 0;
    int64_t extent = 0;
    bool packs = false;
  };

  int64_t tasks(const Dims& tile) const;
  /// The bytes that a tile writes.
  int64_t footprint(const Dims& tile) const;

  const ProcessorTraits& traits_;
  Dims extents_;
  Dims least_;  ///< Tiles are multiples of these.
  Dims strides_;
  std::vector<bool> repacks_;
  std::vector<Product> products_;
  int64_t written_ = 0;
  int64_t work_ = 0;  ///< Roughly the vector instructions of all stages.
  bool chunked_ = false;
  bool thin_ = false;
};

/// Calls `use` with the model for the processor.
template <class Use>
auto with_tile_model(const Item& item, const Plan& plan, const ProcessorTraits& traits, const Use& use) {
  return traits.is_gpu() ? use(BlockModel(item, traits)) : use(TileModel(item, plan, traits));
}

/// Tiles and maps a group. Its buffers in `private_buffers` become scratch, if there is room. Adds the others to
/// `launch`.
Kernel make_kernel(const Item& item, const Plan& plan, std::set<int64_t> private_buffers, const ProcessorTraits& traits,
                   Launch& launch, KernelInfo& info);

}  // namespace tessera::detail
