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

/// The operands that are multiplied.
inline Dims matrices_of(const Sweep& op) {
  std::set<int64_t> found;
  for (const Term& term : op.terms) {
    if (term.kind == Term::Kind::product) found.insert(term.arguments.begin(), term.arguments.end());
  }
  for (const Sweep::Sum& sum : op.sums) {
    if (sum.values) found.insert(*sum.values);
  }
  return {found.begin(), found.end()};
}

/// Terms that may not be rounded go in as several pieces, which only bf16 has the range for.
inline std::optional<DType> matrix_type_of(const Sweep& op, const Types& operands) {
  const std::vector<DType> types = mapped(matrices_of(op), [&](int64_t n) { return operands[n].dtype(); });
  if (op.dtype() != f32 || types.empty() || !is_narrow_float(types[0])) return std::nullopt;
  const auto suits_product = [](const Term& term) { return term.kind != Term::Kind::product || term.dtype == f32; };
  const auto suits_sum = [&](const Sweep::Sum& sum) { return !sum.values || sum.is_rough || types[0] == bf16; };
  const bool suits = std::ranges::count(types, types[0]) == std::ssize(types) &&
                     std::ranges::all_of(op.terms, suits_product) && std::ranges::all_of(op.sums, suits_sum);
  return suits ? std::optional(types[0]) : std::nullopt;
}

inline SweepSizes sizes_of(const Sweep& op, const Types& operands) {
  const Dims extents = op.extents(operands);
  SweepSizes sizes{.dtype = op.dtype(),
                   .batch = product(pick(extents, op.batch())),
                   .rows = product(pick(extents, op.rows)),
                   .columns = product(pick(extents, op.columns)),
                   .is_running = op.is_running,
                   .matrix_type = matrix_type_of(op, operands)};
  for (const int64_t n : other_dims(std::ssize(op.labels), matrices_of(op))) {
    const bool has_columns = op.has_columns(op.labels[n]);
    if (has_columns != op.has_rows(op.labels[n]))
      (has_columns ? sizes.column_bytes : sizes.row_bytes) += element_bytes(operands[n].dtype());
  }
  for (const int64_t n : matrices_of(op))
    (op.has_columns(op.labels[n]) ? sizes.column_vectors : sizes.row_vectors).push_back(operands[n].shape().back());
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
