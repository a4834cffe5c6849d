// A block computes a tile of the result, and each of its threads keeps a part of that in registers:
//
//   sums = 0
//   for each slice of the sum, carrying the sums
//     bring that slice of both operands into shared memory
//     sums += their product
//   store the sums, or what the epilogue makes of them
//
// The elements of the operands may come from anywhere, so a convolution is a product like any other.

#include "gpu/passes.hpp"
#include "kernel/rewrite.hpp"

namespace tessera::detail {
namespace {

/// A block is a square of threads with this side, and a slice has as many steps of the sum.
constexpr int64_t block_side = 16;
static_assert(block_side * block_side == block_threads);

/// A thread has up to 8 by 8 results if they are at least so many blocks' work in all, which still fills a large GPU.
/// Otherwise it has up to 4 by 4.
constexpr int64_t least_work_for_large_parts = 2048;
constexpr int64_t large_part = 8;
constexpr int64_t small_part = 4;

/// The rows or the columns of the result, with the operand that changes along them.
struct Side {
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
struct Parts {
  static constexpr int64_t row_loop = 2;
  static constexpr int64_t column_loop = 3;

  Parts(NestBuilder& builder, const Side& rows, const Side& columns)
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

class ProductKernel {
public:
  /// The buffers of `stage` are those of `kernel`.
  ProductKernel(const Stage& stage, ProductLoops loops, Kernel& kernel, const ProcessorTraits& traits)
      : stage_(stage),
        loops_(std::move(loops)),
        kernel_(kernel),
        traits_(traits),
        dtype_(stage.exprs[stage.next[0]].dtype),
        depth_(stage.steps(loops_.summed)),
        rows_(make_side(stage.next[0], loops_.rows, 1)),
        columns_(make_side(stage.next[1], loops_.columns, 2)) {}

  void build() {
    kernel_.grid = {stage_.steps(loops_.batch), rows_.tiles(), columns_.tiles()};
    const int64_t sums = add_registers();
    const int64_t slices = ceil_div(depth_, block_side);
    const bool is_long = is_float(dtype_) && depth_ > longest_product_run;
    kernel_.body = {clear(sums), is_long ? sum_in_runs(sums, slices) : sum_slices(sums, {slices}), store(sums)};
  }

private:
  /// The trips of the loops around a slice, from the outside in.
  using Trips = Dims;

  Side make_side(Ref operand, const Dims& loops, int64_t grid_dim) const {
    const int64_t results = stage_.steps(stage_.loops_of(StageLoop::Kind::parallel));
    const int64_t most = results >= least_work_for_large_parts * traits_.task_instructions ? large_part : small_part;
    const int64_t extent = stage_.steps(loops);
    Side side{operand, loops, extent, std::min(most, next_power_of_two(ceil_div(extent, block_side))), grid_dim};
    side.slice = kernel_.add_buffer({dtype_, block_side * side.pitch(), Space::local});
    return side;
  }

  int64_t add_registers() { return kernel_.add_buffer({dtype_, rows_.part * columns_.part, Space::registers}); }

  TileLoop sum_slices(int64_t sums, const Trips& trips) const {
    return {.extent = trips.back(),
            .carried = {sums},
            .body = {fetch(rows_, trips), fetch(columns_, trips), multiply(sums)}};
  }

  /// A long sum of floats is a sum of runs that each start from zero.
  TileLoop sum_in_runs(int64_t sums, int64_t slices) {
    constexpr int64_t run = longest_product_run / block_side;
    const int64_t runs = ceil_div(slices, run);
    const int64_t recent = add_registers();
    TileLoop inner = sum_slices(recent, {runs, run});
    if (slices % run != 0) {
      ExprBuilder bounds;
      inner.limit = Affine{slices} - bounds.trip(0, runs) * run;
      inner.exprs = std::move(bounds.exprs);
    }
    return {.extent = runs, .carried = {sums}, .body = {clear(recent), std::move(inner), add(recent, sums)}};
  }

  /// The stage that sets each of some registers to `value`.
  Stage assign(int64_t registers, const std::function<Ref(ExprBuilder&, const Affine&)>& value) const {
    NestBuilder builder;
    const Parts parts(builder, rows_, columns_);
    const Store store{registers, parts.in_registers, value(builder, parts.in_registers)};
    Stage stage = builder.finish(Stage::Kind::map, {store});
    stage.mapping = parts.mapping;
    return stage;
  }

  Stage clear(int64_t registers) const {
    return assign(registers,
                  [&](ExprBuilder& builder, const Affine& /*place*/) { return builder.constant(dtype_, 0); });
  }

  Stage add(int64_t terms, int64_t sums) const {
    return assign(sums, [&](ExprBuilder& builder, const Affine& place) {
      return builder.apply(Fn::add,
                           {builder.load(sums, dtype_, place, always), builder.load(terms, dtype_, place, always)});
    });
  }

  /// Places past the end of the operand or of the sum are zero.
  Stage fetch(const Side& side, const Trips& trips) const {
    NestBuilder builder;
    const Affine step = builder.add_loop({block_side});
    const Affine place = builder.add_loop({side.tile()});
    Affine slice;
    for (std::size_t n = 0; n < trips.size(); ++n)
      slice = slice * trips[n] + builder.trip(static_cast<int64_t>(n), trips[n]);
    const Affine in_sum = slice * block_side + step;
    const Affine in_side = side.first(builder) + place;

    ExprCopier copier(stage_, builder);
    copier.set_digits(loops_.batch, builder.tile(0, kernel_.grid[0]));
    copier.set_digits(side.loops, in_side);
    copier.set_digits(loops_.summed, in_sum);
    const Ref is_in_sum = depth_ % block_side == 0 ? always : builder.within(in_sum, depth_);
    const Ref inside = builder.both(is_in_sum, builder.within(in_side, side.extent));
    copier.load_guard = inside;
    Ref value = copier.copy(side.operand);
    if (inside != always) value = builder.apply(Fn::select, {inside, value, builder.constant(dtype_, 0)});

    Stage stage = builder.finish(Stage::Kind::pack, {{side.slice, step * side.pitch() + place, value}});
    stage.mapping.order = runs_along(stage_, side.operand, loops_.summed.back()) ? Dims{1, 0} : Dims{0, 1};
    return stage;
  }

  Stage multiply(int64_t sums) const {
    NestBuilder builder;
    const Parts parts(builder, rows_, columns_);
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
    stage.mapping.order.insert(stage.mapping.order.begin() + Parts::row_loop, step_loop);
    stage.mapping.rows = Parts::row_loop;
    stage.mapping.height = rows_.part;
    return stage;
  }

  Stage store(int64_t sums) const {
    NestBuilder builder;
    const Parts parts(builder, rows_, columns_);
    ExprCopier copier(stage_, builder);
    copier.set_digits(loops_.batch, builder.tile(0, kernel_.grid[0]));
    const auto enter = [&](const Side& side, int64_t loop, const Affine& in_tile, const Affine& in_part) {
      const Affine first = side.first(builder) + in_tile;
      if (side.extent % side.tile() != 0) builder.loops[loop].limit = Affine{side.extent} - first;
      copier.set_digits(side.loops, first + in_part);
    };
    enter(rows_, Parts::row_loop, parts.first_row, parts.row);
    enter(columns_, Parts::column_loop, parts.first_column, parts.column);

    const Ref sum = builder.load(sums, dtype_, parts.in_registers, always);
    for (Ref ref = 0; ref < std::ssize(stage_.exprs); ++ref) {
      if (stage_.exprs[ref].kind == Expr::Kind::state) copier.replace(ref, sum);
    }
    const auto copied = [&](const Store& any) {
      return Store{any.buffer, copier.copy(any.address), copier.copy(any.value)};
    };
    Stage stage = builder.finish(Stage::Kind::map, mapped(stage_.stores, copied));
    stage.mapping = parts.mapping;
    stage.mapping.lanes = vector_lanes(stage, Parts::column_loop, traits_);
    return stage;
  }

  const Stage& stage_;
  ProductLoops loops_;
  Kernel& kernel_;
  const ProcessorTraits& traits_;
  DType dtype_;
  int64_t depth_;
  Side rows_;
  Side columns_;
};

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
  return loops;
}

BoundKernel make_product_kernel(const Stage& whole, const BufferSet& unshared, const std::vector<Buffer>& buffers,
                                const ProcessorTraits& traits) {
  Stage wanted = whole;
  const auto is_unused = [&](const Store& store) { return unshared.contains(store.buffer); };
  if (!std::ranges::all_of(wanted.stores, is_unused)) std::erase_if(wanted.stores, is_unused);

  BoundKernel bound;
  for (const MemoryAccess& access : accesses(wanted)) {
    if (contains(bound.arguments, access.buffer)) continue;
    bound.arguments.push_back(access.buffer);
    bound.kernel.add_buffer({access.dtype, elements_in(access.dtype, buffers[access.buffer].bytes)});
  }
  StageRewriter rewriter(wanted);
  rewriter.keep_loops();
  rewriter.readdress = [&](int64_t& buffer, Affine& /*address*/) { buffer = index_of(bound.arguments, buffer); };
  const Stage stage = rewriter.finish();
  ProductKernel(stage, product_loops(whole), bound.kernel, traits).build();
  return bound;
}

}  // namespace tessera::detail
