#include "passes/lower/mapping.hpp"
#include "passes/lower/tiling.hpp"

namespace tessera::detail {
namespace {

/// The multiple of `unit` nearest below `wanted` that cuts `extent` evenly, or else most nearly so.
int64_t balanced(int64_t extent, int64_t unit, int64_t wanted) {
  if (wanted >= extent) return extent;
  for (int64_t tile = wanted / unit * unit, tries = 0; tile > 0 && 3 * tile >= 2 * wanted && tries < 256;
       tile -= unit, ++tries) {
    if (extent % tile == 0) return tile;
  }
  return std::min(extent,
                  round_up(ceil_div(extent, ceil_div(extent, std::max(wanted / unit, int64_t{1}) * unit)), unit));
}

}  // namespace

std::optional<int64_t> digit_stride(const Stage& stage, const Affine& address, int64_t loop) {
  const Ref atom = stage.atom_of(loop);
  const int64_t stride = address.scale_of(atom);
  if (stride <= 0) return std::nullopt;
  const int64_t period = stride * stage.loops[loop].extent;
  Affine lower = address;
  std::erase_if(lower.terms, [&](Affine::Term term) { return term.atom == atom || term.scale % period == 0; });
  const Interval range = range_of(lower, stage.exprs);
  return floor_mod(range.begin, period) + range.size() <= stride ? std::optional(stride) : std::nullopt;
}

TileModel::TileModel(const Item& item, const Plan& plan, const ProcessorTraits& traits)
    : traits_(traits), least_(item.grid.size(), 1), repacks_(item.grid.size()) {
  for (const Dims& loops : item.grid) {
    extents_.push_back(item.stages[0].loops[loops[0]].extent);
    strides_.push_back(std::abs(item.stages[0].stride(item.stages[0].stores[0].address, loops[0])));
  }
  for (std::size_t n = 0; n < item.stages.size(); ++n) {
    const Stage& stage = item.stages[n];
    const Dims loops = mapped(item.grid, [&](const Dims& dim) { return dim[n]; });
    const auto want = [&](int64_t loop, int64_t multiple) {
      if (const int64_t dim = index_of(loops, loop); dim >= 0)
        least_[dim] = std::min(std::lcm(least_[dim], multiple), extents_[dim]);
    };
    const int64_t lanes = register_lanes(stage, traits);
    for (const Store& store : stage.stores)
      written_ += n + 1 < item.stages.size() ? plan.buffers[store.buffer].bytes : 0;
    if (stage.kind != Stage::Kind::product) {
      const int64_t steps =
          stage.kind == Stage::Kind::sort ? stage.volume() / stage.loops.back().extent * 16 : stage.volume();
      work_ += steps * stage.cost() / (stage.kind == Stage::Kind::sort ? 1 : lanes);
      const Mapping mapping = map_loops(stage, traits);
      // Rows of fewer than a few cache lines would waste the prefetcher's work.
      const bool walks_down = !stage.loops_of(StageLoop::Kind::reduced).empty() ||
                              !stage.loops_of(StageLoop::Kind::serial).empty() || mapping.across >= 0;
      if (stage.volume() * 16 > item.stages[0].volume() || walks_down)
        want(mapping.vector, walks_down ? std::max(mapping.lanes, 4 * lanes) : mapping.lanes);
      want(mapping.across, 2 * lanes);
      continue;
    }
    const ProductShape shape = shape_product(stage, traits);
    const int64_t element = element_bytes(stage.exprs[stage.next[1]].dtype);
    work_ += stage.volume() / lanes * (shape.thin ? 4 : 1);
    thin_ = thin_ || shape.thin;
    want(shape.columns, shape.width);
    want(shape.rows, shape.height);
    Product product{index_of(loops, shape.columns), shape.depth * element,
                    round_up(stage.loops[shape.columns].extent, shape.width), shape.packs};
    // Where too few columns would fit with the whole sum, the sum is cut into chunks instead.
    if (product.columns >= 0 &&
        product.column_bytes * std::min(product.extent, 3 * shape.width) > pack_budget(traits) * 5 / 4 && !shape.thin) {
      product.column_bytes = ceil_div(pack_budget(traits), 8 * shape.width);
      chunked_ = true;
    }
    if (!shape.thin) products_.push_back(product);
    for (std::size_t dim = 0; dim < loops.size(); ++dim)
      repacks_[dim] = repacks_[dim] || (shape.second >> loops[dim] & 1) != 0;
  }
}

int64_t TileModel::tasks(const Dims& tile) const {
  int64_t count = 1;
  for (std::size_t dim = 0; dim < tile.size(); ++dim) count *= ceil_div(extents_[dim], tile[dim]);
  return count;
}

int64_t TileModel::footprint(const Dims& tile) const {
  auto bytes = static_cast<double>(written_);
  for (std::size_t dim = 0; dim < tile.size(); ++dim)
    bytes *= static_cast<double>(tile[dim]) / static_cast<double>(extents_[dim]);
  return static_cast<int64_t>(bytes);
}

bool TileModel::fits() const {
  int64_t packed = 0;
  for (const Product& product : products_)
    packed += product.column_bytes * (product.columns < 0 ? product.extent : least_[product.columns]);
  return packed <= pack_budget(traits_) * 5 / 4 && footprint(least_) <= traits_.cache_bytes / 2 &&
         (!chunked_ || products_.size() == 1);
}

Dims TileModel::task_order() const {
  Dims order = sequence(std::ssize(extents_));
  std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
    return std::pair(repacks_[a], strides_[a]) > std::pair(repacks_[b], strides_[b]);
  });
  return order;
}

Dims TileModel::tile_sizes() const {
  // Enough tasks to balance a few threads, each long enough to hide the cost of claiming it.
  const int64_t task_work = chunked_ ? work_ : traits_.task_instructions * (thin_ ? 50 : products_.empty() ? 2 : 20);
  const int64_t enough =
      std::clamp<int64_t>(work_ / (traits_.task_instructions * (thin_ ? 5 : 1)), 1, chunked_ || thin_ ? 4 : 8);
  Dims tile = least_;
  const auto grow = [&](int64_t dim, int64_t most, bool heed_work) {
    int64_t size = tile[dim];
    for (Dims next = tile; size < std::min(most, extents_[dim]); size = next[dim]) {
      next[dim] = std::min({size + std::max(size / 2 / least_[dim], int64_t{1}) * least_[dim], most, extents_[dim]});
      const bool long_enough = heed_work && work_ / tasks(next) > task_work;
      if (long_enough || tasks(next) < std::min(enough, most_tasks()) || footprint(next) > traits_.cache_bytes / 4)
        break;
    }
    tile[dim] = balanced(extents_[dim], least_[dim], size);
  };
  Dims order = sequence(std::ssize(extents_));
  std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return strides_[a] < strides_[b]; });
  if (!products_.empty())
    std::stable_partition(order.begin(), order.end(), [&](int64_t dim) { return !repacks_[dim]; });
  // A pack pays only if many rows use it, so rows come first. That of a chunk is never kept for the next task.
  const bool packs = std::any_of(products_.begin(), products_.end(), std::mem_fn(&Product::packs));
  for (int64_t rows = chunked_ ? 512 : 96; const int64_t dim : packs ? order : Dims{}) {
    if (!repacks_[dim]) grow(dim, rows, false), rows = ceil_div(rows, tile[dim]);
  }
  std::vector<bool> settled(tile.size());
  int64_t column_bytes = 0;
  for (const Product& product : products_) column_bytes += product.column_bytes;
  for (const Product& product : products_) {
    if (product.columns < 0 || settled[product.columns]) continue;
    grow(product.columns, std::max(pack_budget(traits_) * 9 / 8 / column_bytes, least_[product.columns]), false);
    settled[product.columns] = true;
  }
  for (const int64_t dim : order) {
    if (settled[dim]) continue;
    grow(dim, extents_[dim], true);
    if (tile[dim] < extents_[dim]) break;
  }
  return tile;
}

}  // namespace tessera::detail
