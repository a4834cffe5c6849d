// A product keeps a block of results in registers along the whole sum. It broadcasts the first operand from where it
// is, and loads the second from a pack that stays in the cache while all rows pass:
//
//   for each batch, and each chunk of the sum
//     pack      panel, sum, lane
//     for each band of rows, if the first operand is computed
//       pack    rows, sum
//       product rows, panel, sum, lane

#include <set>

#include "cpu/mapping.hpp"
#include "kernel/rewrite.hpp"

namespace tessera::detail {
namespace {

using Form = StageLoop::Form;
using Kind = StageLoop::Kind;

/// A thin product walks so many rows of its second operand at a time, which keeps its reads in long runs.
constexpr int64_t thin_chunk = 16;
/// Rows that are a multiple of a page apart share one set of the nearest cache, which holds only so many.
constexpr int64_t cache_ways = 8;
/// Chunks of at least `long_chunk` steps are a multiple of `chunk_unit`, so that their rows start at cache lines.
constexpr int64_t long_chunk = 64;
constexpr int64_t chunk_unit = 16;
/// A tile with so many multiply-adds repays the code of several steps in a row.
constexpr int64_t unrolled_steps = 2;
constexpr int64_t most_unrolled_steps = 5;  ///< Of a whole loop, such as that along a filter.
constexpr int64_t least_unrolled_volume = int64_t{1} << 18;
/// A pack reads short runs that are far apart, which the processor does not foresee. So it fetches so many runs ahead,
/// if they are more than so many panels apart.
constexpr int64_t runs_ahead = 12;
constexpr int64_t far_panels = 4;
constexpr int64_t least_prefetched_bytes = int64_t{64} << 10;

/// Where a loop stops. Its limit is past its extent in all tiles but the last, which matters if a part of `size` is
/// too.
Affine end_of(const StageLoop& loop, int64_t size, ExprBuilder& builder) {
  if (!loop.limit || loop.extent % size == 0) return loop.limit.value_or(Affine{loop.extent});
  const Interval range = builder.range(*loop.limit);
  const int64_t span = std::max<int64_t>(range.size() - 1, 1);
  const Affine is_not_last = builder.quotient(*loop.limit + (span - 1 - range.begin), span);
  return is_not_last * (loop.extent - range.begin) + range.begin;
}

/// The loop over the parts of `whole` that have `size` steps.
StageLoop major_part(const StageLoop& whole, int64_t size, ExprBuilder& builder) {
  StageLoop major{ceil_div(whole.extent, size), whole.kind};
  if (whole.limit) major.limit = builder.quotient(*whole.limit + (size - 1), size);
  return major;
}

/// The loop over the steps of the part that starts at `first`.
StageLoop minor_part(const StageLoop& whole, int64_t size, const Affine& first, ExprBuilder& builder) {
  StageLoop minor{size, whole.kind};
  if (whole.granule() % size != 0) minor.limit = end_of(whole, size, builder) - first;
  return minor;
}

/// Has a mapped product fetch the weights that it will read when `atom` is so many `steps` further on. Even small ones
/// have left the cache since the last call, if a model has many.
void prefetch_second(Stage& product, Ref atom, int64_t steps, const Kernel& kernel) {
  const int64_t weights = product.exprs[leading_load(product, product.next[1])].number;
  if (kernel.buffers[weights].space != Space::global || kernel.buffers[weights].bytes() < least_prefetched_bytes)
    return;
  for (const Ref ref : parts_of(product, product.next[1])) {
    const Expr& load = product.exprs[ref];
    if (load.kind != Expr::Kind::load || load.number != weights ||
        product.stride(load.affine, product.mapping.vector) != 1)
      continue;
    const Affine ahead = load.affine + steps * load.affine.scale_of(atom);
    product.mapping.prefetches.push_back({weights, load.dtype, ahead, product.mapping.lanes});
  }
}

class ProductMapper {
public:
  ProductMapper(Stage stage, const ProductShape& whole, int64_t depth, Kernel& kernel, const ProcessorTraits& traits)
      : stage_(std::move(stage)),
        shape_(shape_product(stage_, traits)),
        depth_(depth),
        kernel_(kernel),
        traits_(traits),
        dtype_(stage_.exprs[stage_.next[1]].dtype),
        summed_(summed_in_order(stage_)),
        dependencies_(stage_.dependencies()) {
    shape_.width = whole.width;
    shape_.height = std::min(whole.height, shape_.rows == no_loop ? 1 : stage_.loops[shape_.rows].extent);
    shape_.thin = whole.thin;
    shape_.packs = whole.packs;
    shape_.packs_first = whole.packs_first && stage_.exprs[stage_.next[0]].kind != Expr::Kind::load;
    chunk_ = chunk_steps();
    for (const int64_t loop : stage_.loops_of(Kind::parallel)) {
      if (loop == shape_.columns || loop == shape_.rows || loop == shape_.beside) continue;
      if (shape_.second.has(loop)) batches_.push_back(loop);
      else rows_.push_back(loop);
    }
    if (shape_.rows != no_loop) rows_.push_back(shape_.rows);
    band_ = band_rows();
  }

  Statements run() {
    Statements body;
    if (shape_.packs) body = pack_columns();
    Statements band;
    if (shape_.packs_first) band.emplace_back(pack_first());
    band.emplace_back(make_product());
    if (is_banded()) band = {loop_over_parts(shape_.rows, band_, std::move(band))};
    body = joined(std::move(body), band);
    if (is_chunked()) body = {loop_over_parts(summed_[0], chunk_, std::move(body))};
    for (auto batch = batches_.rbegin(); batch != batches_.rend(); ++batch)
      body = {batch_loop(*batch, std::move(body))};
    return body;
  }

private:
  /// The loops of a new stage.
  struct Cut {
    Dims numbers;  ///< For each of the source's loops, or of its minor part; or `no_loop` if it runs around the stage.
    int64_t panel = no_loop;
  };

  /// A local buffer with the values of an expression.
  struct Pack {
    Ref value;
    Dims loops;  ///< From the outside in. If the columns are among them, the panels come before all.
    int64_t buffer = 0;
  };

  int64_t streamed_rows() const {
    const Ref weights = leading_load(stage_, stage_.next[1]);
    if (weights == always) return thin_chunk;
    const Expr& load = stage_.exprs[weights];
    return bytes_of(load.dtype, stage_.stride(load.affine, summed_[0])) % page_bytes == 0 ? cache_ways : thin_chunk;
  }

  /// How many steps of the outermost summed loop one pack holds.
  int64_t chunk_steps() const {
    const int64_t columns = round_up(stage_.loops[shape_.columns].extent, shape_.width);
    const int64_t extent = stage_.loops[summed_[0]].extent;
    const int64_t step_bytes = bytes_of(dtype_, shape_.depth / extent * columns);
    int64_t most = std::max<int64_t>(most_pack_bytes(traits_) / step_bytes, 1);
    const int64_t written_out = stage_.steps(without(summed_, stage_.loops_of(Form::any)));
    if (shape_.thin) most = columns > shape_.width ? ceil_div(streamed_rows(), written_out) : extent;
    if (most >= extent) return extent;
    const int64_t even = ceil_div(extent, ceil_div(extent, most));
    return most >= long_chunk ? round_up(even, chunk_unit) : even;
  }

  bool is_chunked() const { return chunk_ < stage_.loops[summed_[0]].extent; }
  int64_t chunks() const { return ceil_div(stage_.loops[summed_[0]].extent, chunk_); }
  Affine chunk_number(ExprBuilder& builder) const {
    return is_chunked() ? builder.trip(depth_ + std::ssize(batches_), chunks()) : Affine{};
  }

  /// One block, or whole vectors if the first operand is contiguous along the rows. 0 for all rows of the tile.
  int64_t band_rows() const {
    if (!shape_.packs_first || shape_.rows == no_loop) return 0;
    const StageLoop& rows = stage_.loops[shape_.rows];
    const int64_t lanes = runs_along(stage_, stage_.next[0], shape_.rows) ? lanes_of(dtype_, traits_) : 1;
    const int64_t band = std::lcm(shape_.height, lanes);
    const bool has_two_remainders = rows.limit && rows.extent % shape_.height != 0;
    return band < rows.extent && !has_two_remainders ? band : 0;
  }

  bool is_banded() const { return band_ > 0; }
  Affine band_number(ExprBuilder& builder) const {
    return builder.trip(depth_ + std::ssize(batches_) + (is_chunked() ? 1 : 0),
                        ceil_div(stage_.loops[shape_.rows].extent, band_));
  }

  TileLoop as_tile_loop(const StageLoop& loop, const ExprBuilder& bounds, Statements body) const {
    return {.extent = loop.extent,
            .exprs = bounds.exprs,
            .limit = loop.limit,
            .carried = own_result(),
            .body = std::move(body)};
  }

  TileLoop batch_loop(int64_t batch, Statements body) const {
    ExprBuilder bounds;
    const StageLoop loop = ExprCopier(stage_, bounds).copy(stage_.loops[batch]);
    return as_tile_loop(loop, bounds, std::move(body));
  }

  TileLoop loop_over_parts(int64_t whole, int64_t size, Statements body) const {
    ExprBuilder bounds;
    const StageLoop loop = major_part(ExprCopier(stage_, bounds).copy(stage_.loops[whole]), size, bounds);
    return as_tile_loop(loop, bounds, std::move(body));
  }

  Dims own_result() const {
    const int64_t result = stage_.stores[0].buffer;
    return kernel_.buffers[result].space == Space::local ? Dims{result} : Dims{};
  }

  /// Gives `rewriter` the stage's loops but for `omitted`, cut into panels, chunks and bands.
  Cut cut_loops(StageRewriter& rewriter, const Dims& omitted) const {
    NestBuilder& builder = rewriter.builder;
    Cut cut{Dims(stage_.loops.size(), no_loop)};
    for (int64_t loop = 0; loop < std::ssize(stage_.loops); ++loop) {
      const int64_t batch = index_of(batches_, loop);
      if (batch >= 0) rewriter.indices[loop] = builder.trip(depth_ + batch, stage_.loops[loop].extent);
      if (batch >= 0 || contains(omitted, loop)) continue;
      cut.numbers[loop] = std::ssize(builder.loops);
      builder.loops.push_back(rewriter.copy(stage_.loops[loop]));
    }

    const auto split = [&](int64_t loop, int64_t size, const Affine& part) {
      rewriter.indices[loop] = part * size;
      StageLoop& own = builder.loops[cut.numbers[loop]];
      own = minor_part(own, size, part * size, builder);
    };
    if (!contains(omitted, shape_.columns)) {
      cut.panel = std::ssize(builder.loops);
      const StageLoop panels = major_part(builder.loops[cut.numbers[shape_.columns]], shape_.width, builder);
      split(shape_.columns, shape_.width, builder.add_loop(panels));
    }
    if (is_banded() && !contains(omitted, shape_.rows)) split(shape_.rows, band_, band_number(builder));
    if (is_chunked()) split(summed_[0], chunk_, chunk_number(builder));

    for (int64_t loop = 0; loop < std::ssize(stage_.loops); ++loop) {
      const int64_t number = cut.numbers[loop];
      if (number != no_loop)
        rewriter.indices[loop] = rewriter.indices[loop] + builder.loop(number, builder.loops[number].extent);
    }
    return cut;
  }

  static Affine address_in(const Pack& pack, NestBuilder& builder, const Cut& cut, bool has_panels) {
    Affine address;
    for (const int64_t loop : joined(has_panels ? Dims{cut.panel} : Dims{}, pick(cut.numbers, pack.loops))) {
      const int64_t extent = builder.loops[loop].extent;
      address = address * extent + builder.loop(loop, extent);
    }
    return address;
  }

  /// Has the new stage load what is in the packs of columns, as far as it has their loops.
  void read_packs(StageRewriter& rewriter, const Cut& cut) const {
    for (const Pack& pack : packs_) {
      if (contains(pick(cut.numbers, pack.loops), no_loop)) continue;
      const Affine address = address_in(pack, rewriter.builder, cut, /*has_panels=*/true);
      rewriter.replace(pack.value, rewriter.builder.load(pack.buffer, stage_.exprs[pack.value].dtype, address, always));
    }
  }

  /// Gives the pack its buffer.
  Stage fill(Pack& pack) {
    StageRewriter rewriter(stage_);
    const Cut cut = cut_loops(rewriter, other_dims(std::ssize(stage_.loops), pack.loops));
    const bool has_panels = contains(pack.loops, shape_.columns);
    const Affine address = address_in(pack, rewriter.builder, cut, has_panels);
    pack.buffer =
        kernel_.add_buffer({stage_.exprs[pack.value].dtype, rewriter.builder.range(address).end, Space::local});
    for (StageLoop& loop : rewriter.builder.loops) loop = {loop.extent, Kind::parallel, loop.limit};
    if (has_panels) read_packs(rewriter, cut);
    const Ref value = rewriter.copy(pack.value);
    Stage filling = rewriter.builder.finish(Stage::Kind::pack, {{pack.buffer, address, value}});
    if (!stage_.loops_of(Form::written_out).empty()) filling = merge_loops(filling);
    filling.mapping = map_loops(filling, traits_);
    return filling;
  }

  Stage pack_first() {
    const Ref leading = leading_load(stage_, stage_.next[0]);
    const auto descending = [&](int64_t loop) {
      return leading == always ? 0 : -std::abs(stage_.stride(stage_.exprs[leading].affine, loop));
    };
    first_ = {stage_.next[0], sorted_by(joined(rows_, summed_), descending)};
    return fill(first_);
  }

  /// The loops of a pack of columns with that expression.
  Dims loops_for(Ref value) const {
    Dims loops = summed_;
    std::erase_if(loops, [&](int64_t loop) {
      return stage_.loops[loop].form == Form::written_out && !dependencies_[value].has(loop);
    });
    return joined(std::move(loops), {shape_.columns});
  }

  /// Adds the largest parts of an expression that change along the columns and are `wanted`.
  void find_parts(Ref ref, const std::function<bool(Ref)>& is_wanted, std::set<Ref>& found) const {
    if (!dependencies_[ref].has(shape_.columns)) return;
    if (is_wanted(ref)) found.insert(ref);
    else if (stage_.exprs[ref].kind == Expr::Kind::apply) {
      for (const Ref argument : stage_.exprs[ref].arguments) find_parts(argument, is_wanted, found);
    }
  }

  /// Words and scales that many weights share are turned to run along the columns before those are decoded.
  std::set<Ref> values_to_pack() const {
    const Ref second = stage_.next[1];
    std::set<Ref> values{second};
    const auto is_shared = [&](Ref ref) {
      return loops_for(ref) != loops_for(second) && !runs_along(stage_, ref, shape_.columns);
    };
    if (!stage_.loops_of(Form::written_out).empty()) find_parts(second, is_shared, values);
    const auto is_of_columns = [&](Ref ref) {
      return !dependencies_[ref].has(LoopSet::accumulation) &&
             without(rows_, stage_.loops_in(dependencies_[ref])) == rows_;
    };
    if (stage_.has_groups()) find_parts(stage_.next[2], is_of_columns, values);
    return values;
  }

  Statements pack_columns() {
    std::vector<Stage> stages;
    for (const Ref value : values_to_pack()) {
      Pack pack{value, loops_for(value)};
      stages.push_back(fill(pack));
      stages.back().mapping.prefetches = runs_to_prefetch(stages.back());
      packs_.push_back(std::move(pack));
    }
    const bool may_be_kept = depth_ == 0 && batches_.empty() && !is_chunked();
    for (Stage& stage : stages) {
      if (may_be_kept) stage.mapping.renewed_along = grid_dims_of(stages);
    }
    return {stages.begin(), stages.end()};
  }

  /// The dimensions of the grid along which what some packs read changes. A task's other buffers change along all.
  Dims grid_dims_of(const std::vector<Stage>& packs) const {
    std::set<int64_t> dims;
    for (const Stage& pack : packs) {
      for (const Expr& expr : pack.exprs) {
        const bool is_own = expr.kind == Expr::Kind::load && kernel_.buffers[expr.number].space == Space::local;
        if (is_own && expr.number < packs_[0].buffer) return sequence(std::ssize(kernel_.grid));
        for (const Affine::Term term : expr.affine.terms) {
          if (pack.exprs[term.atom].kind == Expr::Kind::tile) dims.insert(pack.exprs[term.atom].number);
        }
      }
    }
    return {dims.begin(), dims.end()};
  }

  std::vector<Prefetch> runs_to_prefetch(const Stage& pack) const {
    const Dims& order = pack.mapping.order;
    std::vector<Prefetch> found;
    for (const Expr& load : pack.exprs) {
      const bool is_copied = stage_.packing == Packing::pairs || &load == plain_load(pack, pack.stores[0].value);
      if (load.kind != Expr::Kind::load || !is_copied || !is_far(kernel_.buffers[load.number], traits_)) continue;
      const auto jumps = [&](int64_t loop) { return pack.stride(load.affine, loop) > far_panels * shape_.width; };
      const auto loop = std::find_if(order.rbegin(), order.rend(), jumps);
      if (loop != order.rend())
        found.push_back(
            {load.number, load.dtype, load.affine + runs_ahead * pack.stride(load.affine, *loop), pack.mapping.lanes});
    }
    return found;
  }

  /// Each chunk but the first goes on from the one before it.
  std::optional<Ref> resumption(StageRewriter& rewriter, const Affine& chunk) const {
    const std::optional<Ref> given = stage_.resumes ? std::optional(rewriter.copy(*stage_.resumes)) : std::nullopt;
    if (!is_chunked() || given == always) return given;
    const Ref is_later = rewriter.builder.non_negative(chunk + -1);
    return given ? rewriter.builder.apply(Fn::bit_or, {*given, is_later}) : is_later;
  }

  Stage make_product() const {
    StageRewriter rewriter(stage_);
    NestBuilder& builder = rewriter.builder;
    const Cut cut = cut_loops(rewriter, {});
    const Affine chunk = chunk_number(builder);
    const std::optional<Ref> resumes = resumption(rewriter, chunk);
    // Both operands may be one expression, so the first is copied before the second is replaced.
    const Ref first = shape_.packs_first ? builder.load(first_.buffer, dtype_,
                                                        address_in(first_, builder, cut, /*has_panels=*/false), always)
                                         : rewriter.copy(stage_.next[0]);
    if (shape_.packs_first) rewriter.replace(stage_.next[0], first);
    read_packs(rewriter, cut);

    Stage product = rewriter.finish();
    product.next[0] = first;
    product.resumes = resumes;
    product.mapping = mapping_of(product, cut);
    // Read in place, it has more rows in use than the processor can follow, so the next chunk's are fetched.
    if (!shape_.packs && is_chunked()) prefetch_second(product, chunk.terms[0].atom, 1, kernel_);
    return product;
  }

  Mapping mapping_of(const Stage& product, const Cut& cut) const {
    const auto number_of = [&](int64_t loop) { return loop == no_loop ? no_loop : cut.numbers[loop]; };
    const int64_t volume = product.volume() * stage_.steps(batches_) * chunks() *
                           (is_banded() ? ceil_div(stage_.loops[shape_.rows].extent, band_) : 1);
    const StageLoop& innermost = product.loops[cut.numbers[summed_.back()]];
    const int64_t steps = innermost.extent <= most_unrolled_steps ? innermost.extent : unrolled_steps;
    const bool is_unrolled =
        volume >= least_unrolled_volume && innermost.granule() % steps == 0 && innermost.form == Form::any;
    const Dims sides = shape_.beside == no_loop ? Dims{} : Dims{shape_.beside};
    const Dims in_panel = pick(cut.numbers, joined(joined(sides, summed_), {shape_.columns}));
    return {.order = joined(joined(pick(cut.numbers, rows_), {cut.panel}), in_panel),
            .vector = cut.numbers[shape_.columns],
            .lanes = shape_.width,
            .rows = number_of(shape_.rows),
            .height = shape_.height,
            .beside = number_of(shape_.beside),
            .width = shape_.sides,
            .sum_steps = is_unrolled ? steps : 1,
            .has_padded_rows = shape_.packs};
  }

  Stage stage_;
  ProductShape shape_;
  int64_t depth_;
  Kernel& kernel_;
  const ProcessorTraits& traits_;
  DType dtype_;
  Dims summed_;
  std::vector<LoopSet> dependencies_;
  Dims batches_;  ///< The parallel loops, other than the columns, that the second operand changes along.
  Dims rows_;     ///< The others, with that of the block last.
  int64_t chunk_ = 0;
  int64_t band_ = 0;
  std::vector<Pack> packs_;  ///< Of columns.
  Pack first_{};
};

/// Nothing is packed, and each block of columns fetches the next.
Stage map_along_sum(Stage stage, const Kernel& kernel, const ProcessorTraits& traits) {
  const ProductShape shape = shape_product(stage, traits);
  const auto is_inner = [&](int64_t loop) { return loop == shape.beside ? 2 : loop == shape.rows ? 1 : 0; };
  stage.mapping = {.order = joined(sorted_by(stage.loops_of(Kind::parallel), is_inner), summed_in_order(stage)),
                   .vector = stage.loops_of(Form::in_lanes)[0],
                   .lanes = shape.width,
                   .rows = shape.rows,
                   .height = shape.height,
                   .beside = shape.beside,
                   .width = shape.sides};
  prefetch_second(stage, stage.atom_of(shape.beside), shape.sides, kernel);
  return stage;
}

}  // namespace

Statements map_product(Stage stage, const ProductShape& whole, int64_t depth, Kernel& kernel,
                       const ProcessorTraits& traits) {
  if (whole.is_along_sum()) return {map_along_sum(std::move(stage), kernel, traits)};
  const int64_t paired = whole.thin ? no_loop : paired_loop(stage, traits);
  if (paired != no_loop) stage = pair_steps(stage, paired);
  return ProductMapper(std::move(stage), whole, depth, kernel, traits).run();
}

}  // namespace tessera::detail
