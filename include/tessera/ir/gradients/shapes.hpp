#pragma once

#include <tessera/ir/gradients/pullback.hpp>

namespace tessera::detail {

/// For each element of the view that `map` makes of `x`, its row-major place in `x`, or -1.
inline Value places_read(const IndexMap& map, const Value& x) {
  const DType counter = counter_type(x.type().elements());
  const Value places = reshape(x.builder().iota({counter, {x.type().elements()}}), x.shape());
  return emit(View{map, all_ones(counter)}, {places});
}

/// Combines each of `updates` into such a place of `table`.
inline Value scatter_to_places(const Value& table, const Value& places, const Value& updates, const Body& combine) {
  const IndexingDims flat{.collapsed_dims = {0}, .indexed_dims = {0}, .index_vector_dim = places.rank()};
  return reshape(scatter({reshape(table, {-1})}, places, {updates}, flat, combine)[0], table.shape());
}

/// Of `x`, from the cotangent `g` of the view that `map` makes of it.
inline Value view_cotangent(const IndexMap& map, const Value& x, Value g) {
  const auto slides = [](const DimRead& read) { return read.terms.size() > 1; };
  if (std::ranges::any_of(map.reads, slides))
    return scatter_to_places(zeros_like(x), places_read(map, x), g, combining(Reduction::sum));

  Dims repeated = sequence(g.rank());
  for (const DimRead& read : map.reads) repeated = without(repeated, mapped(read.terms, &DimRead::Term::dim));
  const Dims moving = other_dims(g.rank(), repeated);
  g = sum_over(g, repeated);
  IndexMap inverse{x.shape(), std::vector<DimRead>(moving.size())};
  for (int64_t d = 0; d < x.rank(); ++d) {
    const DimRead& read = map.reads[d];
    if (read.terms.empty()) {
      g = expand_dims(g, -1);
      inverse.reads.push_back({{{d, read.divisor}}, -read.offset});
    } else {
      const auto [dim, scale] = read.terms[0];
      const int64_t sign = scale < 0 ? -1 : 1;
      inverse.reads[index_of(moving, dim)] = {{{d, sign * read.divisor}}, -sign * read.offset, sign * scale};
    }
  }
  return g.shape() == x.shape() && inverse == IndexMap::identity(x.shape()) ? g : emit(View{inverse}, {g});
}

/// The dimension along which `map` takes a run of `source`, if it does no more than that.
inline std::optional<int64_t> sliced_dim(IndexMap map, const Dims& source) {
  const int64_t dim = std::ranges::mismatch(map.shape, source).in1 - map.shape.begin();
  if (map.shape.size() != source.size() || dim == std::ssize(source) || map.may_miss(source)) return std::nullopt;
  map.shape[dim] = source[dim];
  map.reads[dim].offset = 0;
  return map == IndexMap::identity(source) ? std::optional(dim) : std::nullopt;
}

inline void View::pull_back(Pullback& at) const {
  const Value x = at.operand();
  if (const std::optional<int64_t> dim = sliced_dim(map, x.shape()))
    at.totals.add_piece(x, *dim, map.reads[*dim].offset, at.cotangent());
  else at.totals.add(x, view_cotangent(map, x, at.cotangent()));
}

inline void Pad::pull_back(Pullback& at) const {
  const IndexMap map = reads(at.operand().shape());
  at.give(0, [&] { return view_cotangent(map, at.operand(), at.cotangent()); });
  at.give(1, [&] {
    const Value is_inside = emit(View{map}, {at.builder.full({i1, at.operand().shape()}, true)});
    return sum(select(is_inside, 0, at.cotangent()));
  });
}

inline void Reshape::pull_back(Pullback& at) const {
  at.give(0, [&] { return reshape(at.cotangent(), at.operand().shape()); });
}

inline void Concatenate::pull_back(Pullback& at) const {
  int64_t start = 0;
  for (const Value& piece : at.operands()) {
    at.give(piece, [&] { return slice_in_dim(at.cotangent(), dim, start, start + piece.extent(dim)); });
    start += piece.extent(dim);
  }
}

}  // namespace tessera::detail
