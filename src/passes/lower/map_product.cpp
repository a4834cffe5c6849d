// A product keeps a block of results in registers along the whole sum. It broadcasts the first operand from where it
// is, and loads the second from a pack that stays in the cache while all rows pass.

#include "passes/lower/mapping.hpp"

namespace tessera::detail {
namespace {

using Kind = StageLoop::Kind;

/// The loops of a tile of a product, as `map_product` cuts them.
struct Cut {
  int64_t panel = 0;
  int64_t chunk = -1;
  int64_t lane = 0;
};

/// Chooses the block with the most useful multiply-adds per cycle.
void choose_block(ProductShape& shape, int64_t columns, int64_t rows, int64_t lanes, const ProcessorTraits& traits) {
  constexpr double latency_cover = 10;
  double best = 0;
  for (const int64_t vectors : {1, 2, 4}) {
    const int64_t height = std::min({(traits.vector_registers - vectors - 2) / vectors, rows, int64_t{12}});
    const auto sums = static_cast<double>(height * vectors);
    const double used = static_cast<double>(columns) / static_cast<double>(round_up(columns, vectors * lanes));
    const double rate = used * sums /
                        (std::max({sums, latency_cover, static_cast<double>(height + vectors) * 1.2}) +
                         0.1 * static_cast<double>(height + vectors));
    if (rate > best) std::tie(best, shape.width, shape.height) = std::tuple(rate, vectors * lanes, height);
  }
}

/// Where a loop stops. Its limit is past its extent in all tiles but the last, which matters if a part of `size` is
/// too.
Affine end_of(const StageLoop& loop, int64_t size, ExprBuilder& builder) {
  if (!loop.limit || loop.extent % size == 0) return loop.limit.value_or(Affine{loop.extent});
  const Interval range = builder.range(*loop.limit);
  const int64_t span = std::max<int64_t>(range.size() - 1, 1);
  return builder.quotient(*loop.limit + (span - 1 - range.begin), span) * (loop.extent - range.begin) + range.begin;
}

/// Gives `rewriter` the stage's loops, with the columns cut into panels and `chunked` into parts of `chunk` steps.
Cut cut_loops(const Stage& stage, StageRewriter& rewriter, const ProductShape& shape, int64_t chunked, int64_t chunk) {
  for (std::size_t n = 0; n < stage.loops.size(); ++n) {
    StageLoop loop = stage.loops[n];
    if (loop.limit) loop.limit = rewriter.copy(*loop.limit);
    rewriter.loops.push_back(loop);
  }
  // The minor part keeps the loop's number. A limit of the major part is that of the minor one, which it stops at.
  const auto cut = [&](int64_t number, int64_t size) {
    const StageLoop whole = rewriter.loops[number];
    const Affine major = rewriter.add_loop({ceil_div(whole.extent, size), whole.kind}) * size;
    rewriter.loops[number] = {size, whole.kind};
    if (whole.limit) rewriter.loops.back().limit = rewriter.builder.quotient(*whole.limit + (size - 1), size);
    if (whole.granule() % size != 0) rewriter.loops[number].limit = end_of(whole, size, rewriter.builder) - major;
    rewriter.indices[number] = major;
    return std::ssize(rewriter.loops) - 1;
  };
  const Cut result{cut(shape.columns, shape.width), chunk < stage.loops[chunked].extent ? cut(chunked, chunk) : -1,
                   shape.columns};
  for (int64_t n = 0; n < std::ssize(stage.loops); ++n)
    rewriter.indices[n] = rewriter.indices[n] + rewriter.builder.loop(n, rewriter.loops[n].extent);
  return result;
}

/// Where an element of the second operand lies in its pack: panel by panel, in the order of the sum.
Affine pack_address(StageRewriter& rewriter, const Cut& cut, const Dims& summed) {
  Affine address;
  for (const int64_t loop : joined(joined({cut.panel}, summed), {cut.lane}))
    address = address * rewriter.loops[loop].extent + rewriter.builder.loop(loop, rewriter.loops[loop].extent);
  return address;
}

}  // namespace

const Expr* plain_load(const Stage& stage, Ref ref) {
  const Expr& expr = stage.exprs[ref];
  if (expr.kind == Expr::Kind::apply && expr.fn() == Fn::convert) return plain_load(stage, expr.arguments[0]);
  const auto is_quotient = [&](Affine::Term term) { return stage.exprs[term.atom].kind == Expr::Kind::quotient; };
  return expr.kind == Expr::Kind::load && expr.arguments.empty() &&
                 std::none_of(expr.affine.terms.begin(), expr.affine.terms.end(), is_quotient)
             ? &expr
             : nullptr;
}

Dims summed_in_order(const Stage& stage) {
  const std::vector<Access> all = accesses(stage);
  const auto reach = [&](int64_t loop) {
    int64_t total = 0;
    for (const Access& access : all) total += std::abs(stage.stride(*access.address, loop));
    return total;
  };
  Dims summed = stage.loops_of(Kind::reduced);
  std::stable_sort(summed.begin(), summed.end(), [&](int64_t a, int64_t b) { return reach(a) > reach(b); });
  return summed;
}

ProductShape shape_product(const Stage& stage, const ProcessorTraits& traits) {
  const int64_t small_operand = traits.cache_bytes / 32;
  ProductShape shape{.second = stage.dependencies()[stage.next[1]]};
  const DType dtype = stage.exprs[stage.next[1]].dtype;
  int64_t all_rows = 1;
  for (const int64_t loop : stage.loops_of(Kind::parallel)) {
    const int64_t extent = stage.loops[loop].extent;
    if (stage.stride(stage.stores[0].address, loop) == 1) {
      shape.columns = loop;
    } else if ((shape.second >> loop & 1) == 0) {
      all_rows *= extent;
      if (shape.rows < 0 || extent >= std::min<int64_t>(stage.loops[shape.rows].extent, 24)) shape.rows = loop;
    }
  }
  const Dims summed = summed_in_order(stage);
  for (const int64_t loop : summed) shape.depth *= stage.loops[loop].extent;
  const int64_t columns = stage.loops[shape.columns].extent;
  choose_block(shape, columns, shape.rows < 0 ? 1 : stage.loops[shape.rows].extent,
               traits.vector_bytes / std::max<int64_t>(element_bytes(dtype), 4), traits);
  const Expr* load = plain_load(stage, stage.next[1]);
  const bool contiguous = load != nullptr && stage.stride(load->affine, shape.columns) == 1;
  shape.thin = contiguous && all_rows <= thin_rows;
  const bool close = contiguous && load->dtype == dtype &&
                     (std::abs(stage.stride(load->affine, summed.back())) <= 2 * shape.width ||
                      shape.depth * columns * element_bytes(dtype) <= small_operand);
  shape.packs = !shape.thin && !close;
  if (!shape.thin && paired_loop(stage, traits) >= 0) shape.depth /= 2;
  return shape;
}

std::vector<Stage> map_product(Stage stage, const ProductShape& whole, const ProcessorTraits& traits, int64_t pack,
                               int64_t& pack_bytes) {
  if (const int64_t loop = whole.thin ? -1 : paired_loop(stage, traits); loop >= 0) stage = pair_steps(stage, loop);
  ProductShape shape = shape_product(stage, traits);
  std::tie(shape.width, shape.thin, shape.packs) = std::tie(whole.width, whole.thin, whole.packs);
  shape.height = std::min(whole.height, shape.rows < 0 ? 1 : stage.loops[shape.rows].extent);
  const DType dtype = stage.exprs[stage.next[1]].dtype;
  const Dims summed = summed_in_order(stage);
  const int64_t columns = round_up(stage.loops[shape.columns].extent, shape.width);
  const int64_t extent = stage.loops[summed[0]].extent;
  const int64_t step_bytes = shape.depth / extent * columns * element_bytes(dtype);
  // A thin product walks a few rows of its second operand at a time, which keeps its reads in long runs.
  int64_t chunk = shape.thin ? (columns > shape.width ? thin_chunk : extent)
                             : std::max<int64_t>(pack_budget(traits) * 5 / 4 / step_bytes, 1);
  chunk = chunk >= extent ? extent : round_up(ceil_div(extent, ceil_div(extent, chunk)), chunk >= 64 ? 16 : 1);

  StageRewriter rewriter(stage);
  const Cut cut = cut_loops(stage, rewriter, shape, summed[0], chunk);
  Mapping mapping{
      .vector = cut.lane, .lanes = shape.width, .rows = shape.rows, .height = shape.height, .chunk = cut.chunk};
  Dims row_loops;
  for (const int64_t loop : stage.loops_of(Kind::parallel)) {
    if (loop != shape.columns && loop != shape.rows)
      ((shape.second >> loop & 1) != 0 ? mapping.order : row_loops).push_back(loop);
  }
  if (cut.chunk >= 0) mapping.order.push_back(cut.chunk);
  const Dims around_pack = mapping.order;
  mapping.pack_depth = std::ssize(around_pack);
  if (shape.rows >= 0) row_loops.push_back(shape.rows);
  mapping.order = joined(joined(joined(joined(mapping.order, row_loops), {cut.panel}), summed), {cut.lane});

  std::vector<Stage> stages;
  if (shape.packs) {
    StageRewriter packer(stage);
    cut_loops(stage, packer, shape, summed[0], chunk);
    const Affine address = pack_address(packer, cut, summed);
    pack_bytes = packer.builder.range(address).end * element_bytes(dtype);
    for (int64_t n = 0; n < std::ssize(packer.loops); ++n)
      packer.loops[n].kind = contains(around_pack, n) || contains(row_loops, n) ? Kind::outer : Kind::parallel;
    const Ref value = packer.copy(stage.next[1]);
    stages.push_back(packer.finish(Stage::Kind::pack, {{pack, address, value}}));
    stages[0].mapping = map_loops(stages[0], traits);
    const Ref packed = rewriter.builder.load(pack, dtype, pack_address(rewriter, cut, summed), always);
    // Both operands may be one expression, so the first is copied before the second is replaced.
    const Ref first = rewriter.copy(stage.next[0]);
    rewriter.replace(stage.next[1], packed);
    stages.push_back(rewriter.finish());
    stages[1].next[0] = first;
  } else {
    stages.push_back(rewriter.finish());
  }
  stages.back().mapping = std::move(mapping);
  return stages;
}

}  // namespace tessera::detail
