// A product keeps a block of results in registers along the whole sum. It broadcasts the first operand from where it
// is, and loads the second from a pack that stays in the cache while all rows pass:
//
//   for each batch, and each chunk of the sum
//     pack    panel, sum, lane
//     product rows, panel, sum, lane

#include <set>

#include "cpu/mapping.hpp"
#include "kernel/rewrite.hpp"

namespace tessera::detail {
namespace {

using Kind = StageLoop::Kind;

/// A thin product walks so many rows of its second operand at a time, which keeps its reads in long runs.
constexpr int64_t thin_chunk = 16;
/// Chunks of at least `long_chunk` steps are a multiple of `chunk_unit`, so that their rows start at cache lines.
constexpr int64_t long_chunk = 64;
constexpr int64_t chunk_unit = 16;
/// A tile with so many multiply-adds repays the code of several steps in a row.
constexpr int64_t unrolled_steps = 2;
constexpr int64_t least_unrolled_volume = int64_t{1} << 18;
/// A pack reads short runs that are far apart, which the processor does not foresee. So it fetches so many runs ahead,
/// if they are more than so many panels apart.
constexpr int64_t runs_ahead = 12;
constexpr int64_t far_panels = 4;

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

class ProductMapper {
public:
  ProductMapper(Stage stage, const ProductShape& whole, int64_t depth, Kernel& kernel, const ProcessorTraits& traits)
      : stage_(std::move(stage)),
        shape_(shape_product(stage_, traits)),
        depth_(depth),
        kernel_(kernel),
        traits_(traits),
        dtype_(stage_.exprs[stage_.next[1]].dtype),
        summed_(summed_in_order(stage_)) {
    shape_.width = whole.width;
    shape_.height = std::min(whole.height, shape_.rows == no_loop ? 1 : stage_.loops[shape_.rows].extent);
    shape_.thin = whole.thin;
    shape_.packs = whole.packs;
    chunk_ = chunk_steps();
    for (const int64_t loop : stage_.loops_of(Kind::parallel)) {
      if (loop == shape_.columns || loop == shape_.rows) continue;
      if (shape_.second.has(loop)) batches_.push_back(loop);
      else rows_.push_back(loop);
    }
    if (shape_.rows != no_loop) rows_.push_back(shape_.rows);
  }

  Statements run() {
    Statements body;
    if (shape_.packs) body.emplace_back(make_pack());
    body.emplace_back(make_product());
    if (is_chunked()) body = {chunk_loop(std::move(body))};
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

  /// How many steps of the outermost summed loop one pack holds.
  int64_t chunk_steps() const {
    const int64_t columns = round_up(stage_.loops[shape_.columns].extent, shape_.width);
    const int64_t extent = stage_.loops[summed_[0]].extent;
    const int64_t step_bytes = bytes_of(dtype_, shape_.depth / extent * columns);
    int64_t most = std::max<int64_t>(most_pack_bytes(traits_) / step_bytes, 1);
    if (shape_.thin) most = columns > shape_.width ? thin_chunk : extent;
    if (most >= extent) return extent;
    const int64_t even = ceil_div(extent, ceil_div(extent, most));
    return most >= long_chunk ? round_up(even, chunk_unit) : even;
  }

  bool is_chunked() const { return chunk_ < stage_.loops[summed_[0]].extent; }
  int64_t chunks() const { return ceil_div(stage_.loops[summed_[0]].extent, chunk_); }
  Affine chunk_number(ExprBuilder& builder) const {
    return is_chunked() ? builder.trip(depth_ + std::ssize(batches_), chunks()) : Affine{};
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

  TileLoop chunk_loop(Statements body) const {
    ExprBuilder bounds;
    const StageLoop loop = major_part(ExprCopier(stage_, bounds).copy(stage_.loops[summed_[0]]), chunk_, bounds);
    return as_tile_loop(loop, bounds, std::move(body));
  }

  Dims own_result() const {
    const int64_t result = stage_.stores[0].buffer;
    return kernel_.buffers[result].space == Space::local ? Dims{result} : Dims{};
  }

  /// Gives `rewriter` the stage's loops but for `omitted`, with the columns cut into panels and the sum into chunks.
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
    cut.panel = std::ssize(builder.loops);
    const StageLoop panels = major_part(builder.loops[cut.numbers[shape_.columns]], shape_.width, builder);
    split(shape_.columns, shape_.width, builder.add_loop(panels));
    if (is_chunked()) split(summed_[0], chunk_, chunk_number(builder));

    for (int64_t loop = 0; loop < std::ssize(stage_.loops); ++loop) {
      const int64_t number = cut.numbers[loop];
      if (number != no_loop)
        rewriter.indices[loop] = rewriter.indices[loop] + builder.loop(number, builder.loops[number].extent);
    }
    return cut;
  }

  /// The loops that both stages have, in the order in which the product runs them.
  Dims block_loops(const Cut& cut) const {
    return joined(joined({cut.panel}, pick(cut.numbers, summed_)), {cut.numbers[shape_.columns]});
  }

  Affine pack_address(NestBuilder& builder, const Cut& cut) const {
    Affine address;
    for (const int64_t loop : block_loops(cut)) {
      const int64_t extent = builder.loops[loop].extent;
      address = address * extent + builder.loop(loop, extent);
    }
    return address;
  }

  Stage make_pack() {
    StageRewriter rewriter(stage_);
    const Affine address = pack_address(rewriter.builder, cut_loops(rewriter, rows_));
    pack_ = kernel_.add_buffer({dtype_, rewriter.builder.range(address).end, Space::local});
    for (StageLoop& loop : rewriter.builder.loops) loop.kind = Kind::parallel;
    const Ref value = rewriter.copy(stage_.next[1]);
    Stage pack = rewriter.builder.finish(Stage::Kind::pack, {{pack_, address, value}});
    pack.mapping = map_loops(pack, traits_);
    pack.mapping.prefetches = runs_to_prefetch(pack);
    if (depth_ == 0 && batches_.empty() && !is_chunked()) pack.mapping.renewed_along = grid_dims_of(pack);
    return pack;
  }

  /// The dimensions of the grid along which what a pack reads changes. A task's own buffers change along all.
  Dims grid_dims_of(const Stage& pack) const {
    std::set<int64_t> dims;
    for (const Expr& expr : pack.exprs) {
      if (expr.kind == Expr::Kind::load && kernel_.buffers[expr.number].space == Space::local)
        return sequence(std::ssize(kernel_.grid));
      for (const Affine::Term term : expr.affine.terms) {
        if (pack.exprs[term.atom].kind == Expr::Kind::tile) dims.insert(pack.exprs[term.atom].number);
      }
    }
    return {dims.begin(), dims.end()};
  }

  std::vector<Prefetch> runs_to_prefetch(const Stage& pack) const {
    const Dims& order = pack.mapping.order;
    std::vector<Prefetch> found;
    for (const Expr& load : pack.exprs) {
      const bool is_copied = stage_.pairs || &load == plain_load(pack, pack.stores[0].value);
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
    const Ref first = rewriter.copy(stage_.next[0]);
    if (shape_.packs) rewriter.replace(stage_.next[1], builder.load(pack_, dtype_, pack_address(builder, cut), always));

    Stage product = rewriter.finish();
    product.next[0] = first;
    product.resumes = resumes;
    product.mapping = mapping_of(product, cut);
    // Read in place, it has more rows in use than the processor can follow, so the next chunk's are fetched.
    const Expr* load = shape_.packs || !is_chunked() ? nullptr : plain_load(product, product.next[1]);
    if (load != nullptr && is_far(kernel_.buffers[load->number], traits_))
      product.mapping.prefetches = {
          {load->number, load->dtype, load->affine + load->affine.scale_of(chunk.terms[0].atom), shape_.width}};
    return product;
  }

  Mapping mapping_of(const Stage& product, const Cut& cut) const {
    const int64_t volume = product.volume() * stage_.steps(batches_) * chunks();
    const bool is_even = product.loops[cut.numbers[summed_.back()]].granule() % 2 == 0;
    return {.order = joined(pick(cut.numbers, rows_), block_loops(cut)),
            .vector = cut.numbers[shape_.columns],
            .lanes = shape_.width,
            .rows = shape_.rows == no_loop ? no_loop : cut.numbers[shape_.rows],
            .height = shape_.height,
            .sum_steps = volume >= least_unrolled_volume && is_even ? unrolled_steps : 1,
            .has_padded_rows = shape_.packs};
  }

  Stage stage_;
  ProductShape shape_;
  int64_t depth_;
  Kernel& kernel_;
  const ProcessorTraits& traits_;
  DType dtype_;
  Dims summed_;
  Dims batches_;  ///< The parallel loops, other than the columns, that the second operand changes along.
  Dims rows_;     ///< The others, with that of the block last.
  int64_t chunk_ = 0;
  int64_t pack_ = 0;
};

}  // namespace

Statements map_product(Stage stage, const ProductShape& whole, int64_t depth, Kernel& kernel,
                       const ProcessorTraits& traits) {
  const int64_t paired = whole.thin ? no_loop : paired_loop(stage, traits);
  if (paired != no_loop) stage = pair_steps(stage, paired, kernel);
  return ProductMapper(std::move(stage), whole, depth, kernel, traits).run();
}

}  // namespace tessera::detail
