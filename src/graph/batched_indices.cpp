#include "graph/batched_indices.hpp"

#include <tessera/ir/shapes.hpp>

namespace tessera::detail {
namespace {

/// Whether `condition` is that `x` is negative.
bool tests_sign(const Value& condition, const Value& x) {
  Draft& draft = x.draft();
  const auto [function, sides] = draft.definition<Elementwise>(condition);
  if (function == nullptr || function->fn != Fn::lt || sides[0].id() != x.id()) return false;
  const auto [view, source] = draft.definition<View>(sides[1]);
  return view != nullptr && view->map.reads.empty() && draft.scalar(source[0].id()) == 0;
}

/// The dimension whose index `x` holds, if it does.
std::optional<int64_t> counted_dim(const Value& x) {
  Draft& draft = x.draft();
  if (const Iota* iota = draft.definition<Iota>(x).first)
    return is_value_of(x.dtype(), x.extent(iota->dim)) ? std::optional(iota->dim) : std::nullopt;
  if (const auto [view, source] = draft.definition<View>(x); view != nullptr) {
    const std::optional<int64_t> dim = view->map.may_miss(source[0].shape()) ? std::nullopt : counted_dim(source[0]);
    if (!dim || !view->map.reads[*dim].is_plain(x.shape(), source[0].extent(*dim))) return std::nullopt;
    return view->map.reads[*dim].terms[0].dim;
  }
  // JAX wraps negative indices round.
  const auto [function, operands] = draft.definition<Elementwise>(x);
  const bool wraps = function != nullptr && function->fn == Fn::select && tests_sign(operands[0], operands[2]);
  return wraps ? counted_dim(operands[2]) : std::nullopt;
}

}  // namespace

Value without_counting_entries(Addressing& addressing, const Dims& table, const Value& indices) {
  auto [joint, entries] = indices.draft().definition<Concatenate>(indices);
  const int64_t last = indices.rank() - 1;
  const auto is_single = [&](const Value& entry) { return entry.extent(last) == 1; };
  if (joint == nullptr || joint->dim != last || !std::ranges::all_of(entries, is_single)) return indices;
  for (int64_t n = std::ssize(entries) - 1; n >= 0 && entries.size() > 1; --n) {
    const int64_t dim = addressing.indexed[n];
    const std::optional<int64_t> counted = counted_dim(entries[n]);
    if (!counted || counted == last || indices.extent(*counted) != table[dim]) continue;
    if (addressing.along[dim] >= 0 || contains(addressing.along, addressing.batch[*counted])) continue;
    addressing.along[dim] = addressing.batch[*counted];
    addressing.indexed.erase(addressing.indexed.begin() + n);
    addressing.sorted = false;
    entries.erase(entries.begin() + n);
  }
  if (std::ssize(entries) == indices.extent(last)) return indices;
  return entries.size() == 1 ? entries[0] : concatenate(entries, last);
}

}  // namespace tessera::detail
