// Tiles for a GPU. A block's work is the `task_instructions` steps that give each thread a few.

#include "gpu/passes.hpp"

namespace tessera::detail {
namespace {

constexpr int64_t coalesced_run = 32;  ///< Neighbouring threads that read or write neighbouring elements.
/// A stage that needs tiles of its own shape still joins others, if it has at most so many blocks' work.
constexpr int64_t most_work_of_guest = 4;
constexpr int64_t minor_stage_share = 4;  ///< A stage with less than that share of the largest one's steps has no say.
constexpr int64_t work_of_reducing_block = 4;  ///< More steps for each thread repay combining their results.
/// A join may not leave fewer blocks than there are of this size, up to what fills a large GPU twice.
constexpr int64_t work_of_wanted_block = 16;
constexpr int64_t enough_blocks = 256;

/// The threads share a sort's elements, not its comparisons.
int64_t steps_of(const Stage& stage) {
  return stage.kind == Stage::Kind::sort ? stage.volume() / stage.loops.back().extent : stage.volume();
}

class BlockModel final : public TileModel {
public:
  BlockModel(const StagedStep& group, const ProcessorTraits& traits)
      : block_work_(traits.task_instructions),
        extents_(group.extents()),
        least_(group.grid.size(), 1),
        order_(sequence(std::ssize(group.grid))),
        fits_(uses_of(group).size() <= most_kernel_buffers) {
    for (const Stage& stage : group.stages) work_ = std::max(work_, steps_of(stage));
    for (std::size_t n = 0; n < group.stages.size(); ++n) {
      const Stage& stage = group.stages[n];
      fits_ = fits_ && can_share_tiles(stage);
      if (steps_of(stage) >= work_ / minor_stage_share) heed(stage, group.grid_loops(n));
      else has_preparation_ = true;
    }
  }

  bool fits() const override { return fits_; }
  int64_t wanted_tasks() const override {
    return std::min(work_ / (work_of_wanted_block * block_work_), enough_blocks);
  }
  Dims task_order() const override { return order_; }

  int64_t most_tasks() const override { return count_tiles(extents_, least_); }

  Dims tile_sizes() const override {
    const int64_t steps_per_place = std::max<int64_t>(work_ / product(extents_), 1);
    const bool is_plenty = work_ >= enough_blocks * work_of_reducing_block * block_work_;
    const bool wants_more = reduces_ || (has_preparation_ && is_plenty);
    const int64_t wanted = ceil_div(block_work_ * (wants_more ? work_of_reducing_block : 1), steps_per_place);
    Dims tile = least_;
    for (auto dim = order_.rbegin(); dim != order_.rend(); ++dim) {
      while (product(tile) < wanted && tile[*dim] < extents_[*dim])
        tile[*dim] = std::min(2 * tile[*dim], extents_[*dim]);
    }
    return tile;
  }

private:
  bool can_share_tiles(const Stage& stage) const {
    if (stage.kind == Stage::Kind::product) return false;
    const bool needs_own_tiles =
        is_sequential(stage) || stage.kind == Stage::Kind::sort || transposed_loop(stage) != no_loop;
    return !needs_own_tiles || steps_of(stage) <= most_work_of_guest * block_work_;
  }

  /// Has the tiles suit the threads of a stage.
  void heed(const Stage& stage, const Dims& grid_loops) {
    const auto want_run = [&](int64_t loop) {
      const int64_t dim = index_of(grid_loops, loop);
      if (dim >= 0) least_[dim] = std::min(coalesced_run, extents_[dim]);
    };
    const Dims order = parallel_order(stage);
    if (!order.empty() && !reduces_rows(stage) && stage.kind != Stage::Kind::sort) want_run(order.back());
    want_run(transposed_loop(stage));
    reduces_ = reduces_ || stage.kind == Stage::Kind::reduce;
    order_ = sorted_by(order_, [&](int64_t dim) { return index_of(order, grid_loops[dim]); });
  }

  int64_t block_work_;
  Dims extents_;
  Dims least_;
  Dims order_;
  bool fits_;
  int64_t work_ = 0;  ///< The steps of the largest stage.
  bool reduces_ = false;
  bool has_preparation_ = false;  ///< A minor stage, which likewise needs more steps to repay it.
};

}  // namespace

std::unique_ptr<TileModel> make_block_model(const StagedStep& group, const ProcessorTraits& traits) {
  return std::make_unique<BlockModel>(group, traits);
}

}  // namespace tessera::detail
