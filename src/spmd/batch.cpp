#include "spmd/batch.hpp"

namespace tessera::detail {
namespace {

constexpr double least_share = 0.9;  ///< Of the work of all products, that a batch has.

/// Of two that the same products have, the batch is the one that is summed later: in the backward pass, if at all.
struct Standing {
  double work = 0;
  std::size_t first_sum = SIZE_MAX;
  auto operator<=>(const Standing&) const = default;
};

}  // namespace

Kinship::Dim Kinship::root(Dim dim) {
  Dim top = dim;
  while (parents_.contains(top)) top = parents_.at(top);
  while (dim != top) dim = std::exchange(parents_.at(dim), top);
  return top;
}

void Kinship::join(const Ids& values, const Factors& rule, double work) {
  std::map<int64_t, Dim> firsts;
  for (std::size_t n = 0; n < values.size(); ++n) {
    for (int64_t d = 0; d < std::ssize(rule.tensors[n]); ++d) {
      // Of several dimensions with one factor, the major one has its axes first.
      const int64_t factor = rule.tensors[n][d];
      if (factor == Factors::none || index_of(rule.tensors[n], factor) != d) continue;
      const Dim own = root({values[n], d});
      const Dim first = root(firsts.try_emplace(factor, own).first->second);
      if (own != first) parents_.emplace(own, first);
    }
  }
  if (work == 0) return;
  Product& product = products_.emplace_back(Product{.work = work});
  for (const auto& [factor, dim] : firsts) {
    product.dims.push_back(dim);
    if (rule.kinds[factor] == FactorKind::reduce) product.summed.push_back(dim);
  }
}

std::set<Kinship::Dim> Kinship::rivals_of_batch(const std::map<Dim, Axes>& annotated) {
  std::map<Dim, Standing> standings;
  double all_work = 0;
  for (std::size_t n = 0; n < products_.size(); ++n) {
    std::set<Dim> kins;
    for (const Dim& dim : products_[n].dims) kins.insert(root(dim));
    for (const Dim& kin : kins) standings[kin].work += products_[n].work;
    for (const Dim& dim : products_[n].summed)
      standings[root(dim)].first_sum = std::min(standings[root(dim)].first_sum, n);
    all_work += products_[n].work;
  }
  std::map<Dim, Axes> batches;
  for (const auto& [dim, axes] : annotated) {
    if (all_work > 0 && standings[root(dim)].work >= least_share * all_work)
      batches[root(dim)] = united(batches[root(dim)], axes);
  }
  std::set<Dim> rivals;
  for (const auto& [dim, axes] : annotated) {
    for (const auto& [batch, theirs] : batches) {
      if (!independent(axes, theirs) && standings[root(dim)] < standings[batch]) rivals.insert(dim);
    }
  }
  return rivals;
}

}  // namespace tessera::detail
