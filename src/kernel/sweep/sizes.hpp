#pragma once

#include <set>

#include "kernel/backend.hpp"
#include "sweep/formula.hpp"

namespace tessera::detail {

/// The different terms that a sweep's kernel sums, with the weight first if it is a running one.
inline Dims summed_terms(const Sweep& op) {
  Dims terms;
  if (op.is_running) terms.push_back(index_of(op.terms, Term{Term::Kind::weight, op.dtype()}));
  for (const Sweep::Sum& sum : op.sums) {
    if (!contains(terms, sum.term)) terms.push_back(sum.term);
  }
  return terms;
}

/// Whether the terms of a running sweep need its products, which its scores can then not overwrite.
inline bool keeps_products(const Sweep& op) {
  return op.is_running && std::ranges::any_of(op.sums, [&](const Sweep::Sum& sum) {
           return involves(op.terms, sum.term, Term::Kind::product);
         });
}

inline SweepSizes sizes_of(const Sweep& op, const Types& operands) {
  const Dims extents = op.extents(operands);
  SweepSizes sizes{.dtype = op.dtype(),
                   .batch = product(pick(extents, op.batch())),
                   .rows = product(pick(extents, op.rows)),
                   .columns = product(pick(extents, op.columns))};
  for (const Sweep::Sum& sum : op.sums) {
    const int64_t width = sum.values ? operands[*sum.values].shape().back() : 1;
    (op.is_crosswise(sum) ? sizes.crosswise_widths : sizes.widths).push_back(width);
  }
  int64_t reusable = 0;
  for (const Term& term : op.terms) {
    if (term.kind != Term::Kind::product) continue;
    ++sizes.planes;
    if (term.dtype == op.dtype()) ++reusable;
  }
  sizes.planes += std::max<int64_t>(std::ssize(summed_terms(op)) + (keeps_products(op) ? 1 : 0) - reusable,
                                    keeps_products(op) ? 1 : 0);
  return sizes;
}

}  // namespace tessera::detail
