#pragma once

#include "kernel/kernel.hpp"

namespace tessera::detail {

bool has_wgmma(std::span<const Statement> statements);

/// The registers of the `wgmma` products with which some statements end.
Dims last_sums(const Statements& statements);

/// The trip with all the meetings that staggered groups need beside their own. Nothing unless it starts and ends with
/// products, computes between them, and touches shared memory only in branches before them that end with a meeting.
std::optional<Statements> staggerable(Statements trip, const Kernel& kernel);

/// How the products of a pipeline's trip run beside its other work.
struct Overlap {
  Statements fetch;
  Dims filled;        ///< The tiles of that.
  int64_t ahead = 1;  ///< By so many trips.
  Dims lagging;       ///< The trip's `last_sums`, if their products may go on into the next.
  bool is_staggered = false;
};

/// Requires: the trip has `wgmma`. If it is staggered, it is `staggerable` and lags, and only the first group fetches.
Statements overlap_products(Statements trip, const Overlap& overlap);

}  // namespace tessera::detail
