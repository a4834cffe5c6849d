#include "passes/lower/gpu/threads.hpp"

namespace tessera::detail {

BlockModel::BlockModel(const Item& item, const ProcessorTraits& traits)
    : grain_(traits.task_instructions), least_(item.grid.size(), 1), order_(sequence(std::ssize(item.grid))) {
  constexpr int64_t run = 32;  // Neighbouring threads that read or write neighbouring elements.
  for (const Dims& loops : item.grid) extents_.push_back(item.stages[0].loops[loops[0]].extent);
  const auto work_of = [](const Stage& stage) {
    return stage.kind == Stage::Kind::sort ? stage.volume() / stage.loops.back().extent : stage.volume();
  };
  for (const Stage& stage : item.stages) work_ = std::max(work_, work_of(stage));

  std::set<int64_t> buffers;
  for (std::size_t n = 0; n < item.stages.size(); ++n) {
    const Stage& stage = item.stages[n];
    const Dims loops = mapped(item.grid, [&](const Dims& dim) { return dim[n]; });
    const auto want = [&](int64_t loop) {
      if (const int64_t dim = index_of(loops, loop); dim >= 0) least_[dim] = std::min(run, extents_[dim]);
    };
    for (const Access& access : accesses(stage)) buffers.insert(access.buffer);
    const bool needs_own_tiles = is_sequential(stage) || stage.kind == Stage::Kind::sort || transposed_loop(stage) >= 0;
    fits_ = fits_ && stage.kind != Stage::Kind::product && !(needs_own_tiles && work_of(stage) > 4 * grain_);
    if (work_of(stage) < work_ / 4) continue;

    const Dims order = parallel_order(stage);
    if (!order.empty() && !reduces_rows(stage) && stage.kind != Stage::Kind::sort) want(order.back());
    want(transposed_loop(stage));
    reduces_ = reduces_ || stage.kind == Stage::Kind::reduce;
    std::stable_sort(order_.begin(), order_.end(),
                     [&](int64_t a, int64_t b) { return index_of(order, loops[a]) < index_of(order, loops[b]); });
  }
  fits_ = fits_ && buffers.size() <= most_kernel_buffers;
}

int64_t BlockModel::most_tasks() const {
  int64_t count = 1;
  for (std::size_t dim = 0; dim < least_.size(); ++dim) count *= ceil_div(extents_[dim], least_[dim]);
  return count;
}

Dims BlockModel::tile_sizes() const {
  const int64_t steps_per_place = std::max<int64_t>(work_ / product(extents_), 1);
  const int64_t wanted = ceil_div(grain_ * (reduces_ ? 4 : 1), steps_per_place);
  Dims tile = least_;
  for (auto dim = order_.rbegin(); dim != order_.rend(); ++dim) {
    while (product(tile) < wanted && tile[*dim] < extents_[*dim]) tile[*dim] = std::min(2 * tile[*dim], extents_[*dim]);
  }
  return tile;
}

}  // namespace tessera::detail
