#pragma once

#include <tessera/core/box.hpp>

namespace tessera::detail {

/// One index of a source as a function of a view's indices: `(offset + sum of scale * index[dim]) / divisor`.
/// Where the division leaves a remainder or the result is outside the source, the view has a fill value.
struct DimRead {
  struct Term {
    int64_t dim = 0;
    int64_t scale = 1;
    bool operator==(const Term&) const = default;
  };

  std::vector<Term> terms{};
  int64_t offset = 0;
  int64_t divisor = 1;

  /// The values that the numerator takes over `shape`.
  Interval range(const Dims& shape) const {
    Interval range{offset, offset + 1};
    for (const auto& [dim, scale] : terms) (scale < 0 ? range.begin : range.end) += scale * (shape[dim] - 1);
    return range;
  }

  bool may_miss(const Dims& shape, int64_t source_extent) const {
    return divisor != 1 || range(shape).begin < 0 || range(shape).end > source_extent;
  }

  /// Whether it reads the whole source dimension as it is, along one dimension of the view.
  bool is_plain(const Dims& shape, int64_t source_extent) const {
    return terms.size() == 1 && terms[0].scale == 1 && offset == 0 && divisor == 1 &&
           shape[terms[0].dim] == source_extent;
  }

  bool operator==(const DimRead&) const = default;
};

/// How a view of `shape` reads its source. Broadcasts, transposes, slices, pads, reversals and sliding windows are all
/// of this form.
struct IndexMap {
  Dims shape;
  std::vector<DimRead> reads{};  ///< One for each dimension of the source.

  /// Source dimension `d` is dimension `dims[d]` of the view.
  static IndexMap along(Dims shape, const Dims& dims) {
    return {std::move(shape), mapped(dims, [](int64_t dim) { return DimRead{.terms = {{dim, 1}}}; })};
  }
  static IndexMap identity(const Dims& shape) { return along(shape, sequence(std::ssize(shape))); }

  bool may_miss(const Dims& source) const {
    for (std::size_t d = 0; d < reads.size(); ++d) {
      if (reads[d].may_miss(shape, source[d])) return true;
    }
    return false;
  }

  /// The source's index for `index`, or nothing where the view has its fill value.
  std::optional<Dims> apply(const Dims& index, const Dims& source) const {
    Dims result(reads.size());
    for (std::size_t d = 0; d < reads.size(); ++d) {
      int64_t at = reads[d].offset;
      for (const auto& [dim, scale] : reads[d].terms) at += scale * index[dim];
      if (at < 0 || at % reads[d].divisor != 0 || at / reads[d].divisor >= source[d]) return std::nullopt;
      result[d] = at / reads[d].divisor;
    }
    return result;
  }

  /// The same map without terms that are always zero, and with common factors cancelled.
  IndexMap normalized() && {
    for (DimRead& read : reads) {
      std::erase_if(read.terms, [&](DimRead::Term term) { return shape[term.dim] == 1; });
      std::sort(read.terms.begin(), read.terms.end(), [](DimRead::Term a, DimRead::Term b) { return a.dim < b.dim; });
      int64_t common = std::gcd(read.offset, read.divisor);
      for (const DimRead::Term term : read.terms) common = std::gcd(common, term.scale);
      for (DimRead::Term& term : read.terms) term.scale /= common;
      read.offset /= common;
      read.divisor /= common;
    }
    return std::move(*this);
  }

  bool operator==(const IndexMap&) const = default;
};

/// The map that reads `source` as `outer` reads the view that `inner` makes of it, if there is one. It has its fill
/// value wherever either of the two has.
inline std::optional<IndexMap> compose(const IndexMap& outer, const IndexMap& inner, const Dims& source) {
  IndexMap both{.shape = outer.shape};
  std::vector<bool> misses_are_kept(outer.reads.size(), false);
  for (std::size_t d = 0; d < inner.reads.size(); ++d) {
    const DimRead& read = inner.reads[d];
    if (read.is_plain(inner.shape, source[d])) {
      both.reads.push_back(outer.reads[read.terms[0].dim]);
      misses_are_kept[read.terms[0].dim] = true;
      continue;
    }
    DimRead composed{.offset = read.offset, .divisor = read.divisor};
    for (const auto& [dim, scale] : read.terms) {
      composed.offset += scale * outer.reads[dim].offset;
      for (const DimRead::Term term : outer.reads[dim].terms) composed.terms.push_back({term.dim, term.scale * scale});
    }
    both.reads.push_back(std::move(composed));
  }
  for (std::size_t d = 0; d < outer.reads.size(); ++d) {
    if (!misses_are_kept[d] && outer.reads[d].may_miss(outer.shape, inner.shape[d])) return std::nullopt;
  }
  return std::move(both).normalized();
}

/// Runs of dimensions that a reshape turns into each other. Dimensions of extent 1 belong to none.
struct ReshapeGroup {
  Dims from;
  Dims to;
};

/// Requires that both shapes have the same, positive number of elements.
inline std::vector<ReshapeGroup> reshape_groups(const Dims& from, const Dims& to) {
  std::vector<ReshapeGroup> groups;
  int64_t taken_from = 1;
  int64_t taken_to = 1;
  for (int64_t i = 0, j = 0; i < std::ssize(from) || j < std::ssize(to);) {
    if (i < std::ssize(from) && from[i] == 1) {
      ++i;
    } else if (j < std::ssize(to) && to[j] == 1) {
      ++j;
    } else if (taken_from <= taken_to) {
      if (taken_from == taken_to) groups.emplace_back();
      groups.back().from.push_back(i);
      taken_from *= from[i++];
    } else {
      groups.back().to.push_back(j);
      taken_to *= to[j++];
    }
  }
  return groups;
}

}  // namespace tessera::detail
