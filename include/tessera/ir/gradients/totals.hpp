#pragma once

#include <tessera/ir/draft.hpp>
#include <tessera/ir/math.hpp>

namespace tessera::detail {

inline Value zeros_like(const Value& x) { return x.builder().full_of_bits(x.type(), 0); }

/// The sum of the cotangents that each value has been given so far.
class Totals {
public:
  bool has(const Value& x) const { return totals_.contains(x.id()) || pieces_.contains(x.id()); }
  Value of(const Value& x) {
    add_pieces(x);
    return has(x) ? totals_.at(x.id()) : zeros_like(x);
  }
  Values of(const Values& all) {
    return mapped(all, [&](const Value& x) { return of(x); });
  }

  void add(const Value& x, const Value& cotangent) {
    const auto [total, is_first] = totals_.try_emplace(x.id(), cotangent);
    if (!is_first) total->second = total->second + cotangent;
  }
  /// For a slice of `x` along one dimension. Those that lie side by side and cover it are joined, not padded and added.
  void add_piece(const Value& x, int64_t dim, int64_t start, const Value& cotangent) {
    const Interval place{start, start + cotangent.extent(dim)};
    if (pieces_.contains(x.id()) && !pieces_.at(x.id()).has_room(dim, place)) add_pieces(x);
    Pieces& pieces = pieces_.try_emplace(x.id(), dim).first->second;
    pieces.by_start.emplace(start, cotangent);
    pieces.covered += place.size();
    if (pieces.covered == x.extent(dim)) add_pieces(x);
  }

  void set(const Value& x, const Value& total) {
    pieces_.erase(x.id());
    totals_[x.id()] = total;
  }
  void set(const Values& all, const Values& totals) {
    for (std::size_t n = 0; n < all.size(); ++n) set(all[n], totals[n]);
  }

private:
  struct Pieces {
    explicit Pieces(int64_t dim) : dim(dim) {}

    bool has_room(int64_t along, Interval place) const {
      const auto next = by_start.lower_bound(place.end);
      if (along != dim || next == by_start.begin()) return along == dim;
      return std::prev(next)->first + std::prev(next)->second.extent(dim) <= place.begin;
    }

    int64_t dim;
    std::map<int64_t, Value> by_start;
    int64_t covered = 0;
  };

  void add_pieces(const Value& x) {
    const auto entry = pieces_.extract(x.id());
    if (!entry) return;
    const Pieces& pieces = entry.mapped();
    if (pieces.covered == x.extent(pieces.dim))
      return add(x, concatenate(mapped(pieces.by_start, [](const auto& piece) { return piece.second; }), pieces.dim));
    for (const auto& [start, piece] : pieces.by_start) {
      IndexMap padded = IndexMap::identity(x.shape());
      padded.reads[pieces.dim].offset = -start;
      add(x, emit(View{padded}, {piece}));
    }
  }

  std::unordered_map<Id, Value> totals_;
  std::unordered_map<Id, Pieces> pieces_;  ///< Not yet in those.
};

}  // namespace tessera::detail
