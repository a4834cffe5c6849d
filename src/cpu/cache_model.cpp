// Tiles for a CPU: small enough that what the stages pass on and pack stays in a core's cache, and few enough that
// claiming one costs nothing beside its work. Work is in vector instructions, or in tasks of the least worthwhile size.

#include "cpu/passes.hpp"

namespace tessera::detail {
namespace {

constexpr int64_t enough_tasks = 8;         ///< To balance a few threads.
constexpr int64_t enough_long_tasks = 4;    ///< Where each reads or packs the second operand anew.
constexpr int64_t work_of_wanted_task = 3;  ///< A join may not leave fewer tasks than there are of this size.

// The work that a task grows to.
constexpr int64_t work_of_map_task = 2;         ///< Small tiles stay in the nearest cache.
constexpr int64_t work_of_product_task = 20;    ///< It has a pack to repay.
constexpr int64_t work_of_thin_task = 50;       ///< It needs long rows to stream its second operand.
constexpr int64_t work_of_streaming_task = 10;  ///< Along the sum, the rows are whole anyway.
constexpr int64_t least_work_of_thin_task = 5;  ///< To get more tasks, it may shrink so far.
constexpr int64_t thin_slowdown = 4;            ///< A thin product waits for memory at each multiply-add.

constexpr int64_t minor_stage_share = 16;  ///< A stage with less than that share of the first one's steps has no say.
constexpr int64_t vectors_in_strided_row = 4;       ///< Fewer cache lines would waste the prefetcher's work.
constexpr int64_t streamed_run_bytes = page_bytes;  ///< It starts anew at each page.
constexpr int64_t vectors_in_transposed_row = 2;    ///< So that both halves of a cache line are used.

/// Serial steps, as in the passes of a sort, are slow beside the next cache. Their lines save whole temporaries.
constexpr int64_t caches_of_serial_task = 8;

constexpr int64_t least_panels_of_whole_sum = 3;  ///< Where fewer fit in a pack, the sum is cut into chunks instead.
constexpr int64_t panels_of_chunk = 8;            ///< The first operand is read again for each so many.
constexpr int64_t rows_for_pack = 96;             ///< That repay packing.
constexpr int64_t rows_for_chunk = 512;  ///< The pack of a chunk is never kept for the next task, so it needs more.

/// The multiple of `unit` nearest below `wanted` that cuts `extent` evenly, or else most nearly so.
int64_t balanced(int64_t extent, int64_t unit, int64_t wanted) {
  constexpr int64_t most_tries = 256;       // It keeps the time short for long dimensions.
  constexpr int64_t worth_of_even_cut = 3;  // Such a part of the size may be lost for it.
  if (wanted >= extent) return extent;
  const int64_t largest = wanted / unit * unit;
  const int64_t last_tried = largest - (most_tries - 1) * unit;
  const int64_t smallest = std::max({wanted - wanted / worth_of_even_cut, last_tried, int64_t{1}});
  for (int64_t tile = largest; tile >= smallest; tile -= unit) {
    if (extent % tile == 0) return tile;
  }
  const int64_t tiles = ceil_div(extent, std::max(largest, unit));
  return std::min(extent, round_up(ceil_div(extent, tiles), unit));
}

/// Whether a loop is short and walks neighbours, so that tasks which divided it would share their cache lines.
bool is_interleaved(const Stage& stage, int64_t loop) {
  const auto walks_neighbours = [&](const MemoryAccess& access) { return stage.stride(*access.address, loop) == 1; };
  return stage.loops[loop].extent <= longest_short_loop && std::ranges::any_of(accesses(stage), walks_neighbours);
}

bool has_serial_loop(const Stage& stage) { return !stage.loops_of(StageLoop::Kind::serial).empty(); }

class CacheModel final : public TileModel {
public:
  CacheModel(const StagedStep& group, const std::vector<Buffer>& buffers, const ProcessorTraits& traits)
      : traits_(traits), extents_(group.extents()), least_(group.grid.size(), 1), repacks_(group.grid.size()) {
    const Stage& first = group.stages[0];
    for (const int64_t loop : group.grid_loops(0))
      strides_.push_back(std::abs(first.stride(first.stores[0].address, loop)));
    for (std::size_t n = 0; n < group.stages.size(); ++n) {
      const Stage& stage = group.stages[n];
      if (stage.kind == Stage::Kind::product) add_product(stage, group.grid_loops(n));
      else add_loops(stage, group.grid_loops(n), first.volume());
      if (n + 1 == group.stages.size()) break;
      for (const Store& store : stage.stores) passed_bytes_ += buffers[store.buffer].bytes;
    }
    is_serial_ = std::ranges::count_if(group.stages, has_serial_loop) > 1;
  }

  bool fits() const override {
    int64_t packed = 0;
    for (const Product& product : products_)
      packed += product.column_bytes * (product.column_dim < 0 ? product.columns : least_[product.column_dim]);
    const bool chunks_alone = !chunked_ || products_.size() == 1;
    const int64_t room =
        is_serial_ ? caches_of_serial_task * traits_.cache_bytes : traits_.cache_bytes - pack_budget(traits_);
    return packed <= most_pack_bytes(traits_) && footprint(least_) <= room && chunks_alone;
  }

  int64_t most_tasks() const override { return tasks(least_); }
  int64_t wanted_tasks() const override {
    return std::min(work_ / (work_of_wanted_task * traits_.task_instructions), enough_tasks);
  }

  /// Neighbouring tasks share their packs.
  Dims task_order() const override {
    const Dims by_stride = sorted_by(sequence(std::ssize(extents_)), [&](int64_t dim) { return -strides_[dim]; });
    return sorted_by(by_stride, [&](int64_t dim) { return repacks_[dim] ? 0 : 1; });
  }

  Dims tile_sizes() const override {
    Dims order = sorted_by(sequence(std::ssize(extents_)), [&](int64_t dim) { return strides_[dim]; });
    if (!products_.empty()) order = sorted_by(order, [&](int64_t dim) { return repacks_[dim] ? 1 : 0; });
    Dims tile = least_;
    if (std::ranges::any_of(products_, &Product::packs)) grow_rows(tile, order);
    const Dims settled = grow_columns(tile);
    for (const int64_t dim : order) {
      if (contains(settled, dim)) continue;
      grow(tile, dim, extents_[dim], task_work());
      if (tile[dim] < extents_[dim]) break;
    }
    return tile;
  }

private:
  /// One that is not thin.
  struct Product {
    int64_t column_dim = -1;  ///< Of the grid, if it has that.
    int64_t column_bytes = 0;
    int64_t columns = 0;
    bool packs = false;
  };

  /// Has tiles be a multiple of `steps` along `loop`, if that is among the `grid_loops` of its stage.
  void want_multiple(const Dims& grid_loops, int64_t loop, int64_t steps) {
    const int64_t dim = index_of(grid_loops, loop);
    if (dim >= 0) least_[dim] = std::min(std::lcm(least_[dim], steps), extents_[dim]);
  }

  void add_loops(const Stage& stage, const Dims& grid_loops, int64_t first_volume) {
    const int64_t lanes = register_lanes(stage, traits_);
    work_ += stage.work() * stage.cost() / (stage.kind == Stage::Kind::sort ? 1 : lanes);
    for (const int64_t loop : sequence(std::ssize(stage.loops))) {
      if (is_interleaved(stage, loop)) want_multiple(grid_loops, loop, stage.loops[loop].extent);
    }
    const Mapping mapping = map_loops(stage, traits_);
    const bool is_all_parallel = stage.loops_of(StageLoop::Kind::parallel).size() == stage.loops.size();
    if (!is_all_parallel || mapping.across != no_loop)
      want_multiple(grid_loops, mapping.vector, std::max(mapping.lanes, vectors_in_strided_row * lanes));
    else if (stage.volume() * minor_stage_share > first_volume)
      want_multiple(grid_loops, mapping.vector, mapping.lanes);
    want_multiple(grid_loops, mapping.across, vectors_in_transposed_row * lanes);
  }

  void add_product(const Stage& stage, const Dims& grid_loops) {
    const ProductShape shape = shape_product(stage, traits_);
    const int64_t slowdown = shape.thin || stage.has_groups() ? thin_slowdown : 1;
    work_ += stage.volume() / register_lanes(stage, traits_) * slowdown;
    thin_ = thin_ || shape.thin;
    want_multiple(grid_loops, shape.columns, shape.width);
    want_multiple(grid_loops, shape.rows, shape.height);
    want_multiple(grid_loops, shape.beside, shape.sides);
    is_along_sum_ = is_along_sum_ || shape.is_along_sum();
    for (std::size_t dim = 0; dim < grid_loops.size(); ++dim) {
      const bool changes_second = shape.second.has(grid_loops[dim]);
      repacks_[dim] = repacks_[dim] || changes_second;
      if (shape.thin && !changes_second) least_[dim] = extents_[dim];  // So that it is read once.
    }
    if (shape.thin && !shape.is_along_sum()) want_multiple(grid_loops, shape.columns, streamed_columns(stage, shape));
    if (shape.thin) return;

    Product product{.column_dim = index_of(grid_loops, shape.columns),
                    .column_bytes = bytes_of(stage.exprs[stage.next[1]].dtype, shape.depth),
                    .columns = round_up(stage.loops[shape.columns].extent, shape.width),
                    .packs = shape.packs};
    const int64_t least_columns = std::min(product.columns, least_panels_of_whole_sum * shape.width);
    if (product.column_dim >= 0 && product.column_bytes * least_columns > most_pack_bytes(traits_)) {
      product.column_bytes = ceil_div(pack_budget(traits_), panels_of_chunk * shape.width);
      chunked_ = true;
    }
    products_.push_back(product);
  }

  /// Weights that come from memory are read in long runs, as far as that leaves enough tasks.
  int64_t streamed_columns(const Stage& stage, const ProductShape& shape) const {
    const Ref weights = leading_load(stage, stage.next[1]);
    if (weights == always) return shape.width;
    const DType dtype = stage.exprs[weights].dtype;
    const Dims loops = stage.loops_in(shape.second);
    if (bytes_of(dtype, stage.steps(loops)) <= traits_.cache_bytes) return shape.width;
    const int64_t columns = stage.steps(without(loops, stage.loops_of(StageLoop::Kind::reduced))) / shape.sides;
    const int64_t run = std::min(elements_in(dtype, streamed_run_bytes), columns / enough_tasks);
    return balanced(stage.loops[shape.columns].extent, shape.width, std::max(run, shape.width));
  }

  int64_t tasks(const Dims& tile) const { return count_tiles(extents_, tile); }

  /// The bytes that a tile passes from stage to stage.
  int64_t footprint(const Dims& tile) const {
    auto bytes = static_cast<double>(passed_bytes_);
    for (std::size_t dim = 0; dim < tile.size(); ++dim)
      bytes *= static_cast<double>(tile[dim]) / static_cast<double>(extents_[dim]);
    return static_cast<int64_t>(bytes);
  }

  int64_t task_work() const {
    if (chunked_) return work_;
    if (thin_) return (is_along_sum_ ? work_of_streaming_task : work_of_thin_task) * traits_.task_instructions;
    return (products_.empty() ? work_of_map_task : work_of_product_task) * traits_.task_instructions;
  }

  int64_t least_tasks() const {
    const int64_t worthwhile = work_ / (traits_.task_instructions * (thin_ ? least_work_of_thin_task : 1));
    const int64_t enough = chunked_ || thin_ ? enough_long_tasks : enough_tasks;
    return std::min(std::clamp<int64_t>(worthwhile, 1, enough), most_tasks());
  }

  /// Makes a tile longer by half at a time, up to `most_size`, while its work is at most `most_work`.
  void grow(Dims& tile, int64_t dim, int64_t most_size, int64_t most_work = INT64_MAX) const {
    const int64_t unit = least_[dim];
    const int64_t most_footprint = (traits_.cache_bytes - pack_budget(traits_)) / 2;  // As much again is read.
    most_size = std::min(most_size, extents_[dim]);
    Dims next = tile;
    while (tile[dim] < most_size) {
      next[dim] = std::min(tile[dim] + std::max<int64_t>(tile[dim] / 2 / unit, 1) * unit, most_size);
      if (work_ / tasks(next) > most_work || tasks(next) < least_tasks() || footprint(next) > most_footprint) break;
      tile[dim] = next[dim];
    }
    tile[dim] = balanced(extents_[dim], unit, tile[dim]);
  }

  /// A pack pays only if many rows use it, so rows come first.
  void grow_rows(Dims& tile, const Dims& order) const {
    int64_t wanted = chunked_ ? rows_for_chunk : rows_for_pack;
    for (const int64_t dim : order) {
      if (repacks_[dim]) continue;
      grow(tile, dim, wanted);
      wanted = ceil_div(wanted, tile[dim]);
    }
  }

  /// Gives the products as many columns as their packs have room for. Returns those dimensions.
  Dims grow_columns(Dims& tile) const {
    const int64_t room = (pack_budget(traits_) + most_pack_bytes(traits_)) / 2;  // `balanced` mostly takes less.
    int64_t column_bytes = 0;
    for (const Product& product : products_) column_bytes += product.column_bytes;
    Dims settled;
    for (const Product& product : products_) {
      const int64_t dim = product.column_dim;
      if (dim < 0 || contains(settled, dim)) continue;
      grow(tile, dim, std::max(room / column_bytes, least_[dim]));
      settled.push_back(dim);
    }
    return settled;
  }

  const ProcessorTraits& traits_;
  Dims extents_;
  Dims least_;                 ///< Tiles are multiples of these.
  Dims strides_;               ///< In what the first stage writes.
  std::vector<bool> repacks_;  ///< Whether the second operand of a product changes along each dimension.
  std::vector<Product> products_;
  int64_t passed_bytes_ = 0;
  int64_t work_ = 0;
  bool chunked_ = false;
  bool thin_ = false;
  bool is_along_sum_ = false;
  bool is_serial_ = false;
};

}  // namespace

std::unique_ptr<TileModel> make_cache_model(const StagedStep& group, const std::vector<Buffer>& buffers,
                                            const ProcessorTraits& traits) {
  return std::make_unique<CacheModel>(group, buffers, traits);
}

}  // namespace tessera::detail
