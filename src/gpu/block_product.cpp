#include "gpu/block_product.hpp"

namespace tessera::detail {

BlockProduct::BlockProduct(const Stage& stage, ProductLoops loops, const Place& place, const ProcessorTraits& traits)
    : stage_(stage),
      loops_(std::move(loops)),
      place_(place),
      traits_(traits),
      dtype_(stage.exprs[stage.next[0]].dtype),
      steps_(stage.steps(loops_.summed)),
      rows_(make_side(stage.next[0], loops_.rows, 1)),
      columns_(make_side(stage.next[1], loops_.columns, 2)) {}

ProductSide BlockProduct::make_side(Ref operand, const Dims& loops, int64_t grid_dim) const {
  const int64_t extent = stage_.steps(loops);
  ProductSide side{operand, loops, extent, std::min(place_.part, next_power_of_two(ceil_div(extent, block_side))),
                   grid_dim};
  const std::pair key(dtype_, grid_dim);
  if (!place_.slices.contains(key)) place_.slices[key] = place_.kernel.add_buffer({dtype_, 0, Space::local});
  side.slice = place_.slices.at(key);
  int64_t& elements = place_.kernel.buffers[side.slice].elements;
  elements = std::max(elements, block_side * side.pitch());
  return side;
}

Statements BlockProduct::whole() {
  const int64_t sums = add_registers();
  return {clear(sums), add_to(sums), store(sums)};
}

TileLoop BlockProduct::add_to(int64_t sums) {
  const int64_t slices = ceil_div(steps_, block_side);
  const bool is_long = is_float(dtype_) && steps_ > longest_product_run;
  return is_long ? sum_in_runs(sums, slices) : sum_slices(sums, {slices});
}

int64_t BlockProduct::add_registers() {
  return place_.kernel.add_buffer({dtype_, rows_.part * columns_.part, Space::registers});
}

TileLoop BlockProduct::sum_slices(int64_t sums, const Trips& trips) const {
  return {
      .extent = trips.back(), .carried = {sums}, .body = {fetch(rows_, trips), fetch(columns_, trips), multiply(sums)}};
}

/// A long sum of floats is a sum of runs that each start from zero.
TileLoop BlockProduct::sum_in_runs(int64_t sums, int64_t slices) {
  constexpr int64_t run = longest_product_run / block_side;
  const int64_t runs = ceil_div(slices, run);
  const int64_t recent = add_registers();
  TileLoop inner = sum_slices(recent, {runs, run});
  if (slices % run != 0) {
    ExprBuilder bounds;
    inner.limit = Affine{slices} - bounds.trip(place_.depth, runs) * run;
    inner.exprs = std::move(bounds.exprs);
  }
  return {.extent = runs, .carried = {sums}, .body = {clear(recent), std::move(inner), add(recent, sums)}};
}

/// The stage that sets each of some registers to `value`.
Stage BlockProduct::assign(int64_t registers, const std::function<Ref(ExprBuilder&, const Affine&)>& value) const {
  NestBuilder builder;
  const ThreadParts parts(builder, rows_, columns_);
  const Store store{registers, parts.in_registers, value(builder, parts.in_registers)};
  Stage stage = builder.finish(Stage::Kind::map, {store});
  stage.mapping = parts.mapping;
  return stage;
}

Stage BlockProduct::clear(int64_t registers) const {
  return assign(registers, [&](ExprBuilder& builder, const Affine& /*place*/) { return builder.constant(dtype_, 0); });
}

Stage BlockProduct::add(int64_t terms, int64_t sums) const {
  return assign(sums, [&](ExprBuilder& builder, const Affine& place) {
    return builder.apply(Fn::add,
                         {builder.load(sums, dtype_, place, always), builder.load(terms, dtype_, place, always)});
  });
}

/// Places past the end of the operand or of the sum are zero.
Stage BlockProduct::fetch(const ProductSide& side, const Trips& trips) const {
  NestBuilder builder;
  const Affine step = builder.add_loop({block_side});
  const Affine place = builder.add_loop({side.tile()});
  Affine slice;
  for (std::size_t n = 0; n < trips.size(); ++n)
    slice = slice * trips[n] + builder.trip(place_.depth + static_cast<int64_t>(n), trips[n]);
  const Affine in_sum = slice * block_side + step;
  const Affine in_side = side.first(builder) + place;

  ExprCopier copier(stage_, builder);
  copier.set_digits(loops_.batch, builder.tile(0, grid()[0]));
  copier.set_digits(side.loops, in_side);
  copier.set_digits(loops_.summed, in_sum);
  const Ref is_in_sum = steps_ % block_side == 0 ? always : builder.within(in_sum, steps_);
  const Ref inside = builder.both(is_in_sum, builder.within(in_side, side.extent));
  copier.load_guard = inside;
  const Ref value = builder.where(inside, copier.copy(side.operand));

  Stage stage = builder.finish(Stage::Kind::pack, {{side.slice, step * side.pitch() + place, value}});
  stage.mapping.order = runs_along(stage_, side.operand, loops_.summed.back()) ? Dims{1, 0} : Dims{0, 1};
  return stage;
}

Stage BlockProduct::multiply(int64_t sums) const {
  NestBuilder builder;
  const ThreadParts parts(builder, rows_, columns_);
  const int64_t step_loop = std::ssize(builder.loops);
  const Affine step = builder.add_loop({block_side, StageLoop::Kind::reduced});
  const Ref down = builder.load(rows_.slice, dtype_, step * rows_.pitch() + parts.first_row + parts.row, always);
  const Ref across =
      builder.load(columns_.slice, dtype_, step * columns_.pitch() + parts.first_column + parts.column, always);
  const Ref zero = builder.constant(dtype_, 0);
  const Store store{sums, parts.in_registers, builder.state(0, dtype_)};

  Stage stage = builder.finish(Stage::Kind::product, {store});
  stage.initial = {zero};
  stage.next = {down, across};
  stage.resumes = always;
  stage.mapping = parts.mapping;
  stage.mapping.order.insert(stage.mapping.order.begin() + ThreadParts::row_loop, step_loop);
  stage.mapping.rows = ThreadParts::row_loop;
  stage.mapping.height = rows_.part;
  return stage;
}

Stage BlockProduct::store(int64_t sums) const {
  NestBuilder builder;
  const ThreadParts parts(builder, rows_, columns_);
  ExprCopier copier(stage_, builder);
  copier.set_digits(loops_.batch, builder.tile(0, grid()[0]));
  const auto enter = [&](const ProductSide& side, int64_t loop, const Affine& in_tile, const Affine& in_part) {
    const Affine first = side.first(builder) + in_tile;
    if (side.extent % side.tile() != 0) builder.loops[loop].limit = Affine{side.extent} - first;
    copier.set_digits(side.loops, first + in_part);
  };
  enter(rows_, ThreadParts::row_loop, parts.first_row, parts.row);
  enter(columns_, ThreadParts::column_loop, parts.first_column, parts.column);

  const Ref sum = builder.load(sums, dtype_, parts.in_registers, always);
  for (Ref ref = 0; ref < std::ssize(stage_.exprs); ++ref) {
    if (stage_.exprs[ref].kind == Expr::Kind::state) copier.replace(ref, sum);
  }
  const auto copied = [&](const Store& any) {
    return Store{any.buffer, copier.copy(any.address), copier.copy(any.value)};
  };
  Stage stage = builder.finish(Stage::Kind::map, mapped(stage_.stores, copied));
  stage.mapping = parts.mapping;
  stage.mapping.lanes = vector_lanes(stage, ThreadParts::column_loop, traits_);
  return stage;
}

}  // namespace tessera::detail
