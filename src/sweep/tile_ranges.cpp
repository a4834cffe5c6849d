#include "sweep/tile_ranges.hpp"

#include "graph/evaluate.hpp"

namespace tessera::detail {
namespace {

/// The product of two integers up to it fits an i64.
constexpr int64_t largest_integer = int64_t{1} << 31;
/// For the roundings of an inner product, as a factor.
constexpr double rounding_margin = 1.0625;

Range unknown(const Builder& builder, DType dtype) {
  const Value no = builder.full(i1, false);
  if (dtype == i1) return {no, ~no, ~no};
  const Value zero = builder.full(is_float(dtype) ? dtype : i64, 0);
  return {zero, zero, no};
}

/// Floats are computed in their own type, whose rounding keeps the order. Minus infinity may stay: no NaN comes of it
/// unless the most is infinite or a NaN too.
Range checked(Range range, DType dtype) {
  if (dtype == i1) return range;
  if (is_float(dtype)) return {range.least, range.most, range.is_sure & (range.most < HUGE_VAL)};
  const int64_t top =
      bit_width(dtype) >= 32 ? largest_integer : int64_t{1} << (bit_width(dtype) - (is_signed(dtype) ? 1 : 0));
  const Value fits = (range.least >= (is_signed(dtype) ? -top : 0)) & (range.most < top);
  return {convert(range.least, i64), convert(range.most, i64), range.is_sure & fits};
}

Range exactly(const Value& least, const Value& most) {
  return checked({least, most, least.builder().full(i1, true)}, least.dtype());
}

/// Of a function that is monotonic in each argument.
Range by_corners(Fn fn, const Range& a, const Range& b) {
  const Values corners{apply(fn, a.least, b.least), apply(fn, a.least, b.most), apply(fn, a.most, b.least),
                       apply(fn, a.most, b.most)};
  return {minimum(minimum(corners[0], corners[1]), minimum(corners[2], corners[3])),
          maximum(maximum(corners[0], corners[1]), maximum(corners[2], corners[3])), a.is_sure & b.is_sure};
}

Range compared(Fn fn, const Range& a, const Range& b) {
  if (fn == Fn::gt || fn == Fn::ge) return compared(fn == Fn::gt ? Fn::lt : Fn::le, b, a);
  if (fn == Fn::ne) {
    const Range same = compared(Fn::eq, a, b);
    return {~same.most, ~same.least, same.is_sure};
  }
  const Value always = fn == Fn::eq ? (a.most <= b.least) & (b.most <= a.least) : apply(fn, a.most, b.least);
  const Value sometimes = fn == Fn::eq ? (a.least <= b.most) & (b.least <= a.most) : apply(fn, a.least, b.most);
  const Value is_sure = a.is_sure & b.is_sure;
  return {always & is_sure, sometimes | ~is_sure, always.builder().full(i1, true)};
}

Range selected(const Range& condition, const Range& a, const Range& b) {
  const auto either = [&](const Value& x, const Value& y, const Value& both) {
    return select(condition.least, x, select(condition.most, both, y));
  };
  return {either(a.least, b.least, minimum(a.least, b.least)), either(a.most, b.most, maximum(a.most, b.most)),
          either(a.is_sure, b.is_sure, a.is_sure & b.is_sure)};
}

Range divided(Fn fn, const Range& a, const Range& b) {
  Range quotient = by_corners(Fn::divide, a, b);
  quotient.is_sure = quotient.is_sure & (b.least > 0);
  if (fn == Fn::divide) return quotient;
  const Value rises = equal(b.least, b.most) & equal(quotient.least, quotient.most);
  return {select(rises, a.least % b.least, select(a.least < 0, 1 - b.most, 0)),
          select(rises, a.most % b.least, b.most - 1), quotient.is_sure};
}

std::optional<Range> of_logic(Fn fn, const Range& a, const Range& b) {
  if (fn == Fn::bit_not) return Range{~a.most, ~a.least, a.is_sure};
  if (fn != Fn::bit_and && fn != Fn::bit_or && fn != Fn::minimum && fn != Fn::maximum) return std::nullopt;
  return Range{apply(fn, a.least, b.least), apply(fn, a.most, b.most), a.is_sure};
}

std::optional<Range> of_arithmetic(Fn fn, DType dtype, const Range& a, const Range& b) {
  const Value is_sure = a.is_sure & b.is_sure;
  const Builder builder = is_sure.builder();
  switch (fn) {
    case Fn::add:
    case Fn::minimum:
    case Fn::maximum: return Range{apply(fn, a.least, b.least), apply(fn, a.most, b.most), is_sure};
    case Fn::subtract: return Range{a.least - b.most, a.most - b.least, is_sure};
    case Fn::multiply: return by_corners(fn, a, b);
    case Fn::divide: return divided(fn, a, b);
    case Fn::remainder: return is_float(dtype) ? std::nullopt : std::optional(divided(fn, a, b));
    case Fn::negate: return Range{-a.most, -a.least, is_sure};
    case Fn::abs: return Range{maximum(maximum(a.least, -a.most), 0), maximum(a.most, -a.least), is_sure};
    case Fn::sign:
    case Fn::floor:
    case Fn::ceil: return Range{apply(fn, a.least), apply(fn, a.most), is_sure};
    case Fn::tanh:
    case Fn::logistic: return Range{builder.full(dtype, -1), builder.full(dtype, 1), is_sure};
    default: return std::nullopt;
  }
}

std::optional<Range> of_function(const Term& term, DType from, const std::vector<Range>& arguments) {
  const Range& a = arguments.front();
  const Range& b = arguments.back();
  if (term.fn == Fn::select) return selected(a, arguments[1], b);
  if (is_comparison(term.fn)) return compared(term.fn, a, b);
  if (term.fn != Fn::convert) return from == i1 ? of_logic(term.fn, a, b) : of_arithmetic(term.fn, from, a, b);
  if (term.dtype == i1) {
    const Value zero = a.least.builder().full(a.least.dtype(), 0);
    return compared(Fn::ne, a, {zero, zero, a.is_sure});
  }
  if (is_float(from) && !is_float(term.dtype)) return std::nullopt;
  const DType to = is_float(term.dtype) ? term.dtype : i64;
  return Range{convert(a.least, to), convert(a.most, to), a.is_sure};
}

}  // namespace

TileRanges::TileRanges(const Sweep& op, const SweepTiles& tiles, const Values& operands)
    : op_(op),
      operands_(operands),
      extents_(op.extents(types_of(operands))),
      sizes_{tiles.rows, tiles.columns},
      shape_(joined(pick(extents_, op.batch()), {ceil_div(product(pick(extents_, op.rows)), tiles.rows),
                                                 ceil_div(product(pick(extents_, op.columns)), tiles.columns)})) {}

/// The greatest or the least element of each tile.
Value TileRanges::extreme(Value x, const Dims& labels, Reduction kind) const {
  const Dims batch = op_.batch();
  x = aligned(x, labels, joined(batch, joined(op_.rows, op_.columns)));
  Dims whole = pick(x.shape(), sequence(std::ssize(batch)));
  Dims flat = whole;
  IndexMap tiled = IndexMap::identity(whole);
  Dims inside;
  for (const std::size_t side : {0, 1}) {
    const Dims& own = side == 0 ? op_.rows : op_.columns;
    const bool changes = side == 0 ? op_.has_rows(labels) : op_.has_columns(labels);
    const Dims extents = changes ? pick(extents_, own) : Dims(own.size(), 1);
    const int64_t size = std::min(sizes_[side], product(extents));
    const int64_t dim = std::ssize(tiled.shape);
    whole = joined(whole, extents);
    flat.push_back(product(extents));
    tiled.shape = joined(tiled.shape, {ceil_div(product(extents), size), size});
    tiled.reads.push_back({{{dim, size}, {dim + 1, 1}}});
    inside.push_back(dim + 1);
  }
  return reduce_in_type(emit(View{tiled, identity(kind, x.dtype())}, {reshape(broadcast(x, whole), flat)}), kind,
                        inside);
}

/// Without a look at each of them, so that a long cache costs little.
Range TileRanges::of_positions(const Value& iota, int64_t side) const {
  const int64_t dim = std::ssize(shape_) - 2 + side;
  Dims shape(shape_.size(), 1);
  shape[dim] = shape_[dim];
  const Value first = iota.builder().iota({i64, shape}, dim) * sizes_[side];
  return checked({first, minimum(first + sizes_[side], iota.extent(0)) - 1, iota.builder().full(i1, true)},
                 iota.dtype());
}

Range TileRanges::of_operand(int64_t number) const {
  const Value& x = operands_[number];
  const Dims& labels = op_.labels[number];
  const bool counts = x.rank() == 1 && is_integer(x.dtype()) && x.draft().definition<Iota>(x).first != nullptr;
  if (counts && (labels == op_.rows || labels == op_.columns)) return of_positions(x, labels == op_.rows ? 0 : 1);
  return exactly(extreme(x, labels, Reduction::min), extreme(x, labels, Reduction::max));
}

/// No larger than the largest element of one vector times the sum of those of the other.
Range TileRanges::of_product(const Term& term) const {
  const Builder builder = operands_[0].builder();
  if (!is_float(term.dtype)) return unknown(builder, term.dtype);
  Value bound = builder.full(term.dtype, rounding_margin);
  for (const std::size_t side : {0, 1}) {
    const int64_t number = term.arguments[side];
    const Value sizes = abs(convert(operands_[number], term.dtype));
    const Value norms = reduce_in_type(sizes, side == 0 ? Reduction::sum : Reduction::max, {-1});
    bound = bound * extreme(norms, op_.labels[number], Reduction::max);
  }
  return exactly(-bound, bound);
}

Range TileRanges::of(int64_t root, const std::vector<std::optional<Bits>>& known) const {
  const Builder builder = operands_[0].builder();
  std::vector<std::optional<Range>> ranges(op_.terms.size());
  const std::function<Range(int64_t)> range_of = [&](int64_t n) {
    const Term& term = op_.terms[n];
    std::optional<Range>& range = ranges[n];
    const std::optional<Bits> bits = term.kind == Term::Kind::constant ? term.bits
                                     : known.empty()                   ? std::nullopt
                                                                       : known[n];
    const bool is_settled =
        term.kind == Term::Kind::apply && term.fn == Fn::select && !known.empty() && known[term.arguments[0]];
    if (range) return *range;
    if (bits) range = exactly(builder.full_of_bits(term.dtype, *bits), builder.full_of_bits(term.dtype, *bits));
    else if (is_settled) range = range_of(term.arguments[known[term.arguments[0]] != 0 ? 1 : 2]);
    else if (term.kind == Term::Kind::operand) range = of_operand(term.arguments[0]);
    else if (term.kind == Term::Kind::product) range = of_product(term);
    else
      range = checked(of_function(term, op_.terms[term.arguments.back()].dtype, mapped(term.arguments, range_of))
                          .value_or(unknown(builder, term.dtype)),
                      term.dtype);
    return *range;
  };
  return range_of(root);
}

}  // namespace tessera::detail
