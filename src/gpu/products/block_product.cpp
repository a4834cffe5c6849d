#include "gpu/products/block_product.hpp"

#include "gpu/products/matrix_types.hpp"

namespace tessera::detail {
namespace {

enum GridDim : std::uint8_t { batch_dim, band_dim, column_dim, row_dim };

/// Blocks that run at once go down so many tiles before they go across, and so share more of what is in the cache.
constexpr int64_t most_tiles_in_band = 8;

// Padding against bank conflicts, in elements.
constexpr int64_t slice_padding = longest_thread_run;
constexpr int64_t result_padding = 8;

}  // namespace

ProductLoops product_loops(const Stage& stage) {
  const std::vector<LoopSet> dependencies = stage.dependencies();
  const auto descending = [&](int64_t loop) { return -stage.stride(stage.stores[0].address, loop); };
  ProductLoops loops{.summed = summed_in_order(stage)};
  for (const int64_t loop : sorted_by(stage.loops_of(StageLoop::Kind::parallel), descending)) {
    if (!dependencies[stage.next[1]].has(loop)) loops.rows.push_back(loop);
    else if (dependencies[stage.next[0]].has(loop)) loops.batch.push_back(loop);
    else loops.columns.push_back(loop);
  }
  loops.rows = sorted_by(loops.rows, [&](int64_t loop) { return runs_along(stage, stage.next[0], loop) ? 1 : 0; });
  return loops;
}

BlockProduct::BlockProduct(const Stage& stage, ProductLoops loops, const ProductTiles& tiles, const Place& place,
                           const ProcessorTraits& traits)
    : stage_(stage),
      loops_(std::move(loops)),
      tiles_(tiles),
      place_(place),
      traits_(traits),
      dtype_(stage.exprs[stage.next[0]].dtype),
      steps_(stage.steps(loops_.summed)),
      rows_(make_side(row_loop, loops_.rows, tiles.rows)),
      columns_(make_side(column_loop, loops_.columns, tiles.columns)) {
  const int64_t row_tiles = ceil_div(rows_.extent, rows_.tile);
  const int64_t band = std::gcd(row_tiles, most_tiles_in_band);
  grid_ = {stage.steps(loops_.batch), row_tiles / band, ceil_div(columns_.extent, columns_.tile), band};
}

/// Multiply-adds take a line of the slice for each step. A matrix unit takes the lines of the operand, if it can.
BlockProduct::Side BlockProduct::make_side(int64_t number, const Dims& loops, int64_t tile) const {
  Side side{number, loops, stage_.steps(loops), tile};
  KernelBuffer slice{tiles_.dtype, tile * tiles_.depth, Space::local};
  const MatrixUnit unit = tiles_.layout.unit;
  if (unit == MatrixUnit::none) {
    side.step_stride = tile + std::min(tile, slice_padding);
    slice.elements = side.step_stride * tiles_.depth;
  } else if (reads_across(unit, tiles_.dtype) && !loops.empty() &&
             runs_along(stage_, stage_.next[number], loops.back())) {
    slice.line = side.step_stride = tile;
  } else {
    slice.line = side.place_stride = tiles_.depth;
  }
  const std::pair key(tiles_.dtype, number);
  if (!place_.slices.contains(key)) place_.slices[key] = place_.kernel.add_buffer(slice);
  side.slice = place_.slices.at(key);
  int64_t& elements = place_.kernel.buffers[side.slice].elements;
  elements = std::max(elements, slice.elements);
  return side;
}

Affine BlockProduct::first_of(const Side& side, ExprBuilder& builder) const {
  const auto place = [&](GridDim dim) { return builder.tile(dim, grid_[dim]); };
  return (side.number == row_loop ? place(band_dim) * grid_[row_dim] + place(row_dim) : place(column_dim)) * side.tile;
}

Statements BlockProduct::whole() {
  const int64_t sums = add_registers();
  const Statements sum{clear(sums), add_to(sums)};
  return joined(sum, store(sums));
}

/// A matrix unit has no registers to spare for runs, and its operands have far fewer digits than its sums.
TileLoop BlockProduct::add_to(int64_t sums) {
  const int64_t slices = ceil_div(steps_, tiles_.depth);
  const bool is_long = tiles_.layout.unit == MatrixUnit::none && is_float(dtype_) && steps_ > longest_product_run;
  return is_long ? sum_in_runs(sums, slices) : sum_slices(sums, {slices});
}

int64_t BlockProduct::add_registers() {
  return place_.kernel.add_buffer({dtype_, rows_.tile * columns_.tile, Space::registers});
}

TileLoop BlockProduct::sum_slices(int64_t sums, const Trips& trips) const {
  return {.extent = trips.back(),
          .carried = {sums},
          .body = {fetch(rows_, trips), fetch(columns_, trips), multiply(sums)},
          .fetches = 2,
          .slots = tiles_.stages};
}

/// A long sum of floats is a sum of runs that each start from zero.
TileLoop BlockProduct::sum_in_runs(int64_t sums, int64_t slices) {
  const int64_t run = longest_product_run / tiles_.depth;
  const int64_t runs = ceil_div(slices, run);
  const int64_t recent = add_registers();
  TileLoop inner = sum_slices(recent, {runs, run});
  if (slices % run != 0) {
    ExprBuilder bounds;
    inner.limit = Affine{slices} - bounds.trip(place_.depth, runs) * run;
    inner.exprs = std::move(bounds.exprs);
  }
  const Stage add = assign(sums, columns_.tile, [&](ExprBuilder& builder, const Affine& place) {
    return builder.apply(Fn::add,
                         {builder.load(sums, dtype_, place, always), builder.load(recent, dtype_, place, always)});
  });
  return {.extent = runs, .carried = {sums}, .body = {clear(recent), std::move(inner), add}};
}

/// The stage that sets each element of a tile to the `value` for its place in registers.
Stage BlockProduct::assign(int64_t buffer, int64_t pitch,
                           const std::function<Ref(ExprBuilder&, const Affine&)>& value) const {
  NestBuilder builder;
  const Affine row = builder.add_loop({rows_.tile});
  const Affine column = builder.add_loop({columns_.tile});
  const Store store{buffer, row * pitch + column, value(builder, row * columns_.tile + column)};
  Stage stage = builder.finish(Stage::Kind::map, {store});
  spread_over_tile(stage, tiles_.layout);
  return stage;
}

Stage BlockProduct::clear(int64_t registers) const {
  return assign(registers, columns_.tile,
                [&](ExprBuilder& builder, const Affine& /*place*/) { return builder.constant(dtype_, 0); });
}

/// Places past the end of the operand or of the sum are zero.
Stage BlockProduct::fetch(const Side& side, const Trips& trips) const {
  NestBuilder builder;
  const Affine place = builder.add_loop({side.tile});
  const Affine step = builder.add_loop({tiles_.depth});
  Affine slice;
  for (std::size_t n = 0; n < trips.size(); ++n)
    slice = slice * trips[n] + builder.trip(place_.depth + static_cast<int64_t>(n), trips[n]);
  const Affine in_sum = slice * tiles_.depth + step;
  const Affine in_side = first_of(side, builder) + place;

  ExprCopier copier(stage_, builder);
  copier.set_digits(loops_.batch, builder.tile(batch_dim, grid_[batch_dim]));
  copier.set_digits(side.loops, in_side);
  copier.set_digits(loops_.summed, in_sum);
  const Ref is_in_sum = steps_ % tiles_.depth == 0 ? always : builder.within(in_sum, steps_);
  const Ref inside = builder.both(is_in_sum, builder.within(in_side, side.extent));
  copier.load_guard = inside;
  const Ref value = builder.where(inside, narrowed(builder, copier.copy(stage_.next[side.number]), tiles_.dtype));

  const Store store{side.slice, place * side.place_stride + step * side.step_stride, value};
  Stage pack = without_unused(builder.finish(Stage::Kind::pack, {store}));
  spread_over_words(pack, tiles_.layout.threads(traits_));
  return pack;
}

Stage BlockProduct::multiply(int64_t sums) const {
  NestBuilder builder;
  const Affine row = builder.add_loop({rows_.tile});
  const Affine column = builder.add_loop({columns_.tile});
  const Affine step = builder.add_loop({tiles_.depth, StageLoop::Kind::reduced});
  const auto element = [&](const Side& side, const Affine& place) {
    const Affine address = place * side.place_stride + step * side.step_stride;
    return builder.convert(builder.load(side.slice, tiles_.dtype, address, always), dtype_);
  };
  const std::vector<Ref> operands{element(rows_, row), element(columns_, column)};
  const Ref zero = builder.constant(dtype_, 0);
  const Store store{sums, row * columns_.tile + column, builder.state(0, dtype_)};

  Stage stage = builder.finish(Stage::Kind::product, {store});
  stage.initial = {zero};
  stage.next = operands;
  stage.resumes = always;
  spread_over_tile(stage, tiles_.layout);
  return stage;
}

/// A matrix unit leaves each thread scraps of rows. So its sums pass through shared memory, if they fit, and the
/// epilogue is a loop that reads and writes whole words.
Statements BlockProduct::store(int64_t sums) {
  const int64_t pitch = columns_.tile + result_padding;
  const KernelBuffer tile{dtype_, rows_.tile * pitch, Space::local};
  if (tiles_.layout.unit == MatrixUnit::none || tile.bytes() > traits_.shared_bytes) {
    Stage direct = epilogue(sums, columns_.tile);
    spread_over_tile(direct, tiles_.layout);
    return {direct};
  }
  const int64_t shared = place_.kernel.add_buffer(tile);
  const auto sum = [&](ExprBuilder& builder, const Affine& place) { return builder.load(sums, dtype_, place, always); };
  return {assign(shared, pitch, sum), epilogue(shared, pitch)};
}

Stage BlockProduct::epilogue(int64_t sums, int64_t pitch) const {
  NestBuilder builder;
  ExprCopier copier(stage_, builder);
  copier.set_digits(loops_.batch, builder.tile(batch_dim, grid_[batch_dim]));
  const auto enter = [&](const Side& side) {
    const Affine first = first_of(side, builder);
    StageLoop loop{side.tile};
    if (side.extent % side.tile != 0) loop.limit = Affine{side.extent} - first;
    const Affine place = builder.add_loop(loop);
    copier.set_digits(side.loops, first + place);
    return place;
  };
  const Affine row = enter(rows_);
  const Ref sum = builder.load(sums, dtype_, row * pitch + enter(columns_), always);
  for (Ref ref = 0; ref < std::ssize(stage_.exprs); ++ref) {
    if (stage_.exprs[ref].kind == Expr::Kind::state) copier.replace(ref, sum);
  }
  const auto copied = [&](const Store& any) {
    return Store{any.buffer, copier.copy(any.address), copier.copy(any.value)};
  };
  return builder.finish(Stage::Kind::map, mapped(stage_.stores, copied));
}

}  // namespace tessera::detail
